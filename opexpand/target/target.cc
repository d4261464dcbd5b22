#include "opexpand/target/target.h"

#include <algorithm>

#include "opexpand/ir/error.h"
#include "opexpand/ir/walk.h"
#include "opexpand/ops/axis_groups.h"
#include "opexpand/ops/queries.h"
#include "opexpand/target/replaced_types.h"
#include "opexpand/target/form_text.h"

namespace opexpand {
namespace {

// "input 1 has the dynamic shape [batch,8]", for the first input or output that `fault` finds something wrong with.
template <class Fault>
std::optional<std::string> FirstFault(const Call& call, const Fault& fault) {
  for (const bool input : {true, false}) {
    const auto& values = input ? call.inputs : call.outputs;
    for (size_t i = 0; i < values.size(); ++i) {
      const std::string found = values[i] != nullptr ? fault(*values[i], input) : "";
      if (!found.empty()) return Format("{} {} {}", input ? "input" : "output", i, found);
    }
  }
  return std::nullopt;
}

std::optional<std::string> BrokenDemand(const GraphDemands& demands, const Call& call, bool fitted) {
  if (fitted && demands.explicit_broadcasts && BroadcastsImplicitly(call)) return "broadcasts must be explicit";
  if (fitted && HasReplacedTypes(call, demands.replaced_types)) return "it has a forbidden type";
  const bool check_rank = demands.max_rank && (fitted || !merging::CanMergeAxes(call, *demands.max_rank));
  return FirstFault(call, [&](const Abstract& value, bool input) -> std::string {
    // The length of NonZero's result is a backend's to bound.
    if (demands.static_shapes && !value.shape.is_static() && (input || call.op.name() != "NonZero")) {
      return Format("must have a fixed shape, not {}", value.shape);
    }
    if (check_rank && (!value.shape.has_rank() || value.shape.rank() > *demands.max_rank)) {
      return Format("must have a rank of at most {}, but has shape {}", *demands.max_rank, value.shape);
    }
    return "";
  });
}

bool IsWeights(const Graph& graph, ValueId id) {
  for (const OpTrait step : {OpTrait::kDequantizes, OpTrait::kQuantizes}) {
    const NodeId producer = graph.value(id).producer;
    if (producer == kNoNode || !graph.node(producer).op.Is(step)) break;
    id = graph.node(producer).inputs[0];
  }
  return static_cast<bool>(graph.value(id).abstract.constant);
}

bool AlwaysTakesWeights(const Graph& graph, const std::string& op, const std::string& input) {
  bool any = false;
  bool all = true;
  ForEachNode(graph, [&](const Graph& owner, const Node& node) {
    for (size_t i = 0; i < node.inputs.size() && node.op.name() == op; ++i) {
      const Parameter* parameter = node.op.signature().InputAt(i);
      if (node.inputs[i] == kNoValue || parameter == nullptr || parameter->name != input) continue;
      any = true;
      all &= IsWeights(owner, node.inputs[i]);
    }
  });
  return any && all;
}

}  // namespace

bool Target::Has(const OpSignature& op) const {
  if (IsTrivial(op) || kept_.contains(op.name)) return true;
  const auto listed = ops_.find(op.name);
  return listed != ops_.end() ? !listed->second.empty() : has_standard_ops_ && op.standard && op.domain.empty();
}

Strings Target::NotesFor(const Graph& graph) const {
  std::set<std::string> ops;
  ForEachNode(graph, [&](const Graph&, const Node& node) { ops.insert(node.op.name()); });
  Strings notes = notes_;
  for (const auto& [op, entries] : ops_) {
    for (const OpLimits& limits : entries) {
      if (!limits.note.empty() && ops.contains(op)) notes.push_back(Format("{}: {}", op, limits.note));
    }
  }
  return notes;
}

std::optional<std::string> Target::WhyIllegal(const Call& call) const { return WhyIllegal(call, true); }
std::optional<std::string> Target::WhyIllegalBeforeFitting(const Call& call) const { return WhyIllegal(call, false); }

std::optional<std::string> Target::WhyIllegal(const Call& call, bool fitted) const {
  const std::string& op = call.op.name();
  if (IsTrivial(call.op.signature()) || kept_.contains(op)) return std::nullopt;
  if (const auto forms = forms_.find(op); forms != forms_.end() && !expanded_.contains(op)) {
    if (const auto form = forms->second.find(FormText(call)); form != forms->second.end()) {
      if (form->second.last_resort && tolerates_) return std::nullopt;
      return Format("on {}, {}", name_, form->second.reason);
    }
  }
  if (!Has(call.op.signature())) return Format("{} lacks {}", name_, op);
  if (const auto broken = BrokenDemand(demands_, call, fitted)) return Format("on {}, {}", name_, *broken);
  if (const auto refused = refused_.find(op); refused != refused_.end()) {
    for (const OpLimits& limits : refused->second) {
      if (!BrokenLimit(limits, call, {})) return Format("on {}, {}", name_, limits.note);
    }
  }
  const auto listed = ops_.find(op);
  if (listed == ops_.end()) return std::nullopt;
  TypeMap narrowed = narrowed_types_;
  narrowed.insert(demands_.replaced_types.begin(), demands_.replaced_types.end());
  Strings faults;
  for (const OpLimits& limits : listed->second) {
    std::optional<std::string> fault = BrokenLimit(limits, call, narrowed);
    if (!fault) return std::nullopt;
    if (std::ranges::find(faults, *fault) == faults.end()) faults.push_back(*std::move(fault));
  }
  return Format("on {}, {}", name_, Join(faults, ", or else "));
}

Target Target::ForQuantized(const Graph& graph) const {
  Target relaxed = *this;
  for (auto& [op, entries] : relaxed.ops_) {
    for (OpLimits& limits : entries) {
      for (auto& [name, tensor] : limits.tensors) {
        if (tensor.or_dequantized && AlwaysTakesWeights(graph, op, name)) tensor.constant = false;
      }
    }
  }
  return relaxed;
}

void Target::Expand(const std::string& op) {
  kept_.erase(op);
  expanded_.insert(op);
  ops_[op].clear();
}

void Target::Keep(const std::string& op) { kept_.insert(op); }

}  // namespace opexpand
