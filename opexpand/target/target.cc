#include "opexpand/target/target.h"

#include <algorithm>

#include "opexpand/ir/error.h"
#include "opexpand/ir/walk.h"
#include "opexpand/ops/axis_groups.h"
#include "opexpand/ops/op_versions.h"
#include "opexpand/ops/queries.h"
#include "opexpand/target/form_text.h"
#include "opexpand/target/replaced_types.h"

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
  const bool check_rank = demands.max_rank && (fitted || !merging::CanMergeAxes(call, *demands.max_rank));
  return FirstFault(call, [&](const Abstract& value, bool input) -> std::string {
    // The length of NonZero's result is a backend's to bound.
    if (demands.static_shapes && !value.shape.is_static() && (input || call.op.name() != "NonZero")) {
      return Format("must have a fixed shape, not {}", value.shape);
    }
    if (!demands.empty_tensors && !value.constant && value.shape.element_count().Is(0)) return "must not be empty";
    if (check_rank && (!value.shape.has_rank() || value.shape.rank() > *demands.max_rank)) {
      return Format("must have a rank of at most {}, but has shape {}", *demands.max_rank, value.shape);
    }
    if (demands.min_rank && !value.constant && !call.op.Is(OpTrait::kOnlyReshapes) &&
        (!value.shape.has_rank() || (value.shape.rank() > 0 && value.shape.rank() < *demands.min_rank))) {
      return Format("must have a rank of at least {}, but has shape {}", *demands.min_rank, value.shape);
    }
    return "";
  });
}

// Whether only the indices of a lookup have a forbidden type, and the op's limits name that type for them.
bool HasOnlyListedIndices(const Call& call, const std::vector<OpLimits>& entries, const TypeMap& forbidden) {
  Call rest = call;
  for (const TableLookup& lookup : call.op.traits().lookups) {
    if (!call.Has(lookup.indices)) continue;
    const auto lists_it = [&](const OpLimits& limits) {
      const auto found = limits.tensors.find(call.op.signature().InputAt(lookup.indices)->name);
      return found != limits.tensors.end() && found->second.types &&
             found->second.types->contains(call.Input(lookup.indices).dtype);
    };
    if (std::ranges::any_of(entries, lists_it)) rest.inputs[lookup.indices] = nullptr;
  }
  return !HasReplacedTypes(rest, forbidden);
}

std::optional<DType> BoundaryTypeOf(const Call& call, DTypeSet types) {
  for (const auto* values : {&call.inputs, &call.outputs}) {
    for (const Abstract* value : *values) {
      if (value != nullptr && types.contains(value->dtype)) return value->dtype;
    }
  }
  return std::nullopt;
}

// The reason of the first of its op's refusals that the call meets.
template <class Refusals>
std::optional<std::string> RefusalOf(const Call& call, const Refusals& refusals, const std::string& target) {
  const auto found = refusals.find(call.op.name());
  if (found == refusals.end()) return std::nullopt;
  for (const OpLimits& limits : found->second) {
    if (!BrokenLimit(limits, call, {})) return Format("on {}, {}", target, limits.note);
  }
  return std::nullopt;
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
  if (expanded_.contains(op.name)) return false;
  const auto listed = ops_.find(op.name);
  return listed != ops_.end() ? !listed->second.empty() : has_standard_ops_ && op.standard && op.domain.empty();
}

const FormRuling* Target::RulingOn(const Call& call) const {
  const auto forms = forms_.find(call.op.name());
  if (forms == forms_.end() || expanded_.contains(call.op.name())) return nullptr;
  const auto form = forms->second.find(FormText(call));
  return form != forms->second.end() ? &form->second : nullptr;
}

bool Target::MayHaveAnotherFormOf(const Call& call) const {
  const FormRuling* ruling = RulingOn(call);
  return Has(call.op.signature()) && (ruling == nullptr || !ruling->last_resort);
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

std::optional<std::string> Target::WhyHopeless(const Call& call) const {
  return expanded_.contains(call.op.name()) ? std::nullopt : RefusalOf(call, hopeless_, name_);
}

std::optional<std::string> Target::WhyIllegal(const Call& call, bool fitted) const {
  const std::string& op = call.op.name();
  if (IsTrivial(call.op.signature()) || kept_.contains(op)) return std::nullopt;
  if (const FormRuling* ruling = RulingOn(call)) {
    return ruling->last_resort && tolerates_ ? std::nullopt : std::optional(Format("on {}, {}", name_, ruling->reason));
  }
  if (const std::optional<DType> type = BoundaryTypeOf(call, demands_.boundary_types)) {
    if (!call.op.Is(OpTrait::kCasts)) {
      return Format("on {}, only the graph's inputs and outputs may be {}", name_, *type);
    }
    // The pass that bypasses the type computes in float32, and casts from there.
    const DType to = call.Output(0).dtype;
    if (!fitted && (Has(call.op.signature()) || to == DType::kFloat32 || to == *type)) return std::nullopt;
  }
  if (!Has(call.op.signature())) return Format("{} lacks {}", name_, op);
  const auto listed = ops_.find(op);
  if (fitted && HasReplacedTypes(call, demands_.replaced_types) &&
      (listed == ops_.end() || !HasOnlyListedIndices(call, listed->second, demands_.replaced_types))) {
    return Format("on {}, it has a forbidden type", name_);
  }
  if (const auto broken = BrokenDemand(demands_, call, fitted)) return Format("on {}, {}", name_, *broken);
  if (auto refusal = RefusalOf(call, refused_, name_)) return refusal;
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

void Target::SetOutputOpset(int opset) {
  for (auto& [op, entries] : ops_) {
    for (OpLimits& limits : entries) {
      std::erase_if(limits.stated, [&, &name = op](const std::string& attribute) {
        const OpHistory* history = FindOpHistory(name);
        const OpVersion* version = history != nullptr ? history->At(opset) : nullptr;
        return version != nullptr && version->signature->FindAttribute(attribute) == nullptr;
      });
    }
  }
}

void Target::Expand(const std::string& op) {
  kept_.erase(op);
  expanded_.insert(op);
}

void Target::Keep(const std::string& op) { kept_.insert(op); }

}  // namespace opexpand
