#include "opexpand/surgery/splitting.h"

#include <algorithm>

#include "opexpand/ir/error.h"
#include "opexpand/ir/walk.h"
#include "opexpand/surgery/cutting.h"

namespace opexpand::inline internal {
namespace {

// A backend may fail in many places, and each costs a search.
constexpr int kMostRounds = 64;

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
  Split Run() {
    for (const Node& node : source_.graph.nodes()) {
      if (node.op.effect() == Effect::kOrdered) {
        ThrowUnsupported("can't split a model with {}, whose order counts", source_.graph.Describe(node));
      }
    }
    const Rewritten whole = Rewrite(source_, target_, context_, options_);
    Block(BlockedSources(whole));
    for (int round = 0; round < kMostRounds; ++round) {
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
  // Returns whether any node is blocked that was not.
  bool Block(const Labels& labels) {
    bool any = false;
    for (NodeId id = 0; id < source_.graph.node_count(); ++id) {
      if (blocked_[id] || LabelsWithin(source_.graph, source_.graph.node(id), labels).empty()) continue;
      blocked_[id] = any = true;
    }
    return any;
  }

  // A backend with fixed shapes pads such a result, and the next part would take the padding for data.
  Labels MakersOfDynamicOutputs(const Graph& part) const {
    Labels labels;
    for (const GraphOutput& output : target_.demands().static_shapes ? part.outputs : std::vector<GraphOutput>()) {
      const GraphValue& value = part.value(output.value);
      if (!value.abstract.shape.is_static() && value.producer != kNoNode) {
        labels.insert(part.Label(part.node(value.producer)));
      }
    }
    return labels;
  }

  // Returns false if more nodes had to be blocked.
  bool FitTargetParts(const std::vector<Leg>& legs, Split& split) {
    const Chain sources = split.chain;
    for (size_t index = 0; index < legs.size(); ++index) {
      if (!legs[index].on_target) continue;
      Rewritten part = Rewrite(sources.parts[index].model, target_, context_, options_);
      Labels failing = BlockedSources(part);
      failing.merge(MakersOfDynamicOutputs(sources.parts[index].model.graph));
      bool fits = failing.empty();
      if (fits && fit_) {
        FittedPart fitted = fit_(source_, sources, index);
        fits = !fitted.fault;
        backend_fault_ = fitted.fault.value_or(backend_fault_);
        failing = std::move(fitted.failing);
        part = std::move(fitted.rewritten);
      }
      if (!fits) {
        if (Block(failing)) return false;
        for (const NodeId id : legs[index].nodes) blocked_[id] = true;
        return false;
      }
      Append(split.joined.decisions, part.decisions);
      Append(split.joined.warnings, part.warnings);
      Append(split.joined.fusions, part.fusions);
      split.chain.parts[index].model = std::move(part.model);
    }
    return true;
  }

  // A part for the CPU keeps its ops, unless no opset that is written has them.
  Split Finish(Split split) const {
    Target cpu = Target::Builtin("onnx");
    ForEachNode(source_.graph, [&](const Graph&, const Node& node) { cpu.Keep(node.op.name()); });
    for (ModelPart& part : split.chain.parts) {
      if (!part.on_target) part.model = Rewrite(part.model, cpu, context_, {.simplify = options_.simplify}).model;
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
};

}  // namespace

Split SplitModel(const Model& model, const Target& target, const Context& context, RewriteOptions options,
                 const PartFitter& fit) {
  RequireFixedInputs(model.graph, target);
  options.partial = true;
  return Splitter(model, target, context, options, fit).Run();
}

}  // namespace opexpand::inline internal
