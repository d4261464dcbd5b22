#include "opexpand/surgery/splitting.h"

#include <algorithm>
#include <map>

#include "opexpand/ir/error.h"
#include "opexpand/ir/walk.h"
#include "opexpand/surgery/cutting.h"

namespace opexpand::inline internal {
namespace {

// Each round in which a backend fails some parts costs a search for every part.
constexpr int kMostBackendRounds = 64;

template <class List>
void Append(List& to, const List& more) {
  to.insert(to.end(), more.begin(), more.end());
}

class Splitter {
 public:
  Splitter(const Model& model, const Target& target, const Context& context, const RewriteOptions& options,
           const PartFitter& fit)
      : context_(context), source_(model), target_(target), options_(options), fit_(fit) {
    LowerOptions folding = {.legality = [](const Call&) { return std::nullopt; },
                            .implicit_casts = options.lowering.implicit_casts};
    source_.graph = Lower(model.graph, context, folding).graph;
    NameValuesApart(source_.graph);
    blocked_.resize(source_.graph.node_count());
  }

  // A part may be blocked where the whole was not, since it knows less of its inputs.
  Split Run(Labels failing) {
    for (const Node& node : source_.graph.nodes()) {
      if (node.op.effect() == Effect::kOrdered) {
        ThrowUnsupported("can't split a model with {}, whose order counts", source_.graph.Describe(node));
      }
    }
    const Rewritten whole = Rewrite(source_, target_, context_, options_);
    failing.merge(BlockedSources(whole));
    for (NodeId id = 0; id < source_.graph.node_count(); ++id) Block(id, failing);
    // Each round blocks more nodes.
    while (backend_rounds_ < kMostBackendRounds) {
      const std::vector<Leg> legs = Partition(source_.graph, blocked_);
      if (std::ranges::none_of(legs, &Leg::on_target)) break;
      Split split = {CutIntoParts(source_, legs)};
      if (FitTargetParts(legs, split)) return Finish(std::move(split));
    }
    if (!backend_fault_.empty()) {
      ThrowUnsupported("no part of the model was found that the backend computes right: {}", backend_fault_);
    }
    WithContext([&] { return "no part of the model fits target " + target_.name(); },
                [&] { Lowered{.decisions = whole.decisions}.RequireComplete(); });
    ThrowUnsupported("no part of the model fits target {}", target_.name());
  }

 private:
  // Returns whether the node is blocked now, and was not.
  bool Block(NodeId id, const Labels& labels) {
    if (blocked_[id] || LabelsWithin(source_.graph, source_.graph.node(id), labels).empty()) return false;
    blocked_[id] = true;
    return true;
  }

  // Those of its nodes that fail, or else all.
  void Block(const Leg& leg, const Labels& failing) {
    if (std::ranges::count_if(leg.nodes, [&](NodeId id) { return Block(id, failing); }) > 0) return;
    for (const NodeId id : leg.nodes) blocked_[id] = true;
  }

  // A backend with fixed shapes pads such a result, and the next part would take the padding for data. Once its maker
  // has left the part, the same holds for what that reads.
  Labels MakersOfDynamicOutputs(const Graph& part) const {
    Labels labels;
    if (!target_.demands().static_shapes) return labels;
    std::vector<bool> leaves(part.value_count());
    for (const GraphOutput& output : part.outputs) leaves[output.value] = true;
    const auto leaves_padded = [&](ValueId id) {
      return id != kNoValue && leaves[id] && !part.value(id).abstract.shape.is_static();
    };
    for (NodeId id = part.node_count() - 1; id >= 0; --id) {
      if (std::ranges::none_of(part.node(id).outputs, leaves_padded)) continue;
      labels.insert(part.Label(part.node(id)));
      for (const ValueId operand : part.node(id).Operands()) leaves[operand] = true;
    }
    return labels;
  }

  // Returns false if more nodes had to be blocked. All parts are tried, so that many places take few rounds.
  bool FitTargetParts(const std::vector<Leg>& legs, Split& split) {
    const Chain& sources = split.chain;
    std::map<size_t, Rewritten> parts;
    bool all_fit = true;
    for (size_t index = 0; index < legs.size(); ++index) {
      if (!legs[index].on_target) continue;
      parts[index] = Rewrite(sources.parts[index].model, target_, context_, options_);
      Labels failing = BlockedSources(parts[index]);
      failing.merge(MakersOfDynamicOutputs(sources.parts[index].model.graph));
      if (!failing.empty()) Block(legs[index], failing);
      all_fit &= failing.empty();
    }
    if (!all_fit || (fit_ && !BackendTakes(legs, sources, parts))) return false;
    for (auto& [index, part] : parts) {
      Append(split.joined.decisions, part.decisions);
      Append(split.joined.warnings, part.warnings);
      Append(split.joined.fusions, part.fusions);
      split.chain.parts[index].model = std::move(part.model);
    }
    return true;
  }

  bool BackendTakes(const std::vector<Leg>& legs, const Chain& sources, std::map<size_t, Rewritten>& parts) {
    bool takes_all = true;
    for (auto& [index, part] : parts) {
      FittedPart fitted = fit_(source_, sources, index);
      if (fitted.fault) {
        takes_all = false;
        backend_fault_ = *fitted.fault;
        Block(legs[index], fitted.failing);
      }
      part = std::move(fitted.rewritten);
    }
    backend_rounds_ += takes_all ? 0 : 1;
    return takes_all;
  }

  // A part for the CPU keeps its ops, unless no opset that is written has them.
  Split Finish(Split split) const {
    Target cpu = Target::Builtin("onnx");
    ForEachNode(source_.graph, [&](const Graph&, const Node& node) { cpu.Keep(node.op.name()); });
    for (ModelPart& part : split.chain.parts) {
      if (!part.on_target) part.model = Rewrite(part.model, cpu, context_, {.simplify = options_.simplify}).model;
    }
    for (const std::string& op : CustomOpsOnCpu(split.chain)) {
      split.joined.warnings.push_back(
          Format("what runs the CPU's parts needs a kernel for {}, which is no op of ONNX's", op));
    }
    split.joined.model = JoinParts(split.chain);
    return split;
  }

  const Context& context_;
  Model source_;
  const Target& target_;
  const RewriteOptions& options_;
  const PartFitter& fit_;
  std::vector<bool> blocked_;  // By node of the source.
  std::string backend_fault_;
  int backend_rounds_ = 0;
};

}  // namespace

std::set<std::string> CustomOpsOnCpu(const Chain& chain) {
  std::set<std::string> ops;
  for (const ModelPart& part : chain.parts) {
    ForEachNode(part.model.graph, [&](const Graph&, const Node& node) {
      if (!part.on_target && !node.op.signature().standard) ops.insert(node.op.name());
    });
  }
  return ops;
}

Split SplitModel(const Model& model, const Target& target, const Context& context, RewriteOptions options,
                 const Labels& for_cpu, const PartFitter& fit) {
  RequireFixedInputs(model.graph, target);
  options.partial = true;
  return Splitter(model, target, context, options, fit).Run(for_cpu);
}

}  // namespace opexpand::inline internal
