#include "opexpand/executor/stage.h"

#include <algorithm>
#include <map>

#include "opexpand/executor/fusion.h"
#include "opexpand/expander/fold.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

// A larger result of constants is computed in each run, rather than kept with each plan.
constexpr int64_t kMaxFoldedBytes = int64_t{256} * 1024;

// Whether the inputs that decide shapes are known. A static result does not imply it: a reduction of a
// [1,1] tensor has the same shape whatever its axes.
bool KnowsItsParameters(const Call& call) {
  return std::ranges::all_of(call.op.traits().shape_inputs,
                             [&](size_t i) { return !call.Has(i) || call.Input(i).constant; });
}

// Copies nodes into a graph of static shapes, and folds those that have become constant.
class Specialiser {
 public:
  Specialiser(const PreparedGraph& source, const Frame& frame, const Services& services)
      : source_(source), frame_(frame), services_(services) {}

  // False, and adds no node, if the node's shapes depend on data that the stage computes or does not assume.
  bool Add(NodeId id) {
    const PreparedKernel& kernel = source_.kernels[id].kernel;
    if (!source_.kernels[id].is_ready()) return false;
    const Node& original = source_.graph.node(id);
    const size_t assumed = assumptions_.size();
    Node node = original;
    for (ValueId& input : node.inputs) input = input == kNoValue ? kNoValue : Import(input);

    Call call = source_.graph.CallOf(original);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (call.Has(i)) call.inputs[i] = &graph().value(node.inputs[i]).abstract;
    }
    std::optional<Abstracts> results = kernel ? Infer(call) : InferPacked(call);
    if (!results) {
      assumptions_.erase(assumptions_.begin() + assumed, assumptions_.end());
      return false;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == kNoValue) continue;
      const GraphValue result{.name = source_.graph.value(node.outputs[i]).name, .abstract = std::move((*results)[i])};
      node.outputs[i] = local_[node.outputs[i]] = graph().AddValue(result);
    }
    if (kernel && Fold(node, kernel)) return true;
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) graph().value(output).abstract = graph().value(output).abstract.type();
    }
    graph().AddNode(std::move(node));
    static_.kernels.push_back(&source_.kernels[id]);
    return true;
  }

  Stage Finish(NodeId begin, NodeId end) && {
    ValueIds inputs;
    for (const Assumption& assumption : assumptions_) {
      const ValueId local = local_.at(assumption.value());
      if (graph().value(local).abstract.constant) continue;
      inputs.push_back(assumption.value());
      graph().inputs.push_back({local});
    }
    ValueIds outputs;
    std::vector<std::pair<ValueId, Tensor>> folded;
    std::vector<std::pair<DType, Ints>> types;
    for (const auto [value, local] : local_) {
      if (source_.graph.value(value).producer < begin || source_.last_use[value] < end) continue;
      const Abstract& abstract = graph().value(local).abstract;
      if (abstract.constant) {
        folded.emplace_back(value, abstract.constant);
      } else {
        outputs.push_back(value);
        types.emplace_back(abstract.dtype, abstract.shape.sizes());
        graph().AddOutput(local);
      }
    }
    SkipDeadNodes();
    Steps steps = MakeSteps(static_, services_.options.fuse);
    return {.end = end,
            .assumptions = std::move(assumptions_),
            .schedule = Schedule(std::move(graph()), std::move(steps), services_.options.threads > 1),
            .inputs = std::move(inputs),
            .outputs = std::move(outputs),
            .folded_outputs = std::move(folded),
            .output_types = std::move(types)};
  }

 private:
  Graph& graph() { return static_.graph; }

  ValueId Import(ValueId value) {
    if (const auto known = local_.find(value); known != local_.end()) return known->second;
    Abstract abstract = source_.graph.value(value).abstract;
    if (!abstract.constant && !source_.packed.contains(value)) {
      abstract = assumptions_.emplace_back(value, frame_[value], source_.IsShapeLike(value, frame_[value])).abstract();
    }
    return local_[value] = graph().AddValue({.abstract = std::move(abstract)});
  }

  std::optional<Abstracts> Infer(const Call& call) const {
    if (!KnowsItsParameters(call)) return std::nullopt;
    Abstracts results = services_.context.infer.Infer(call);
    for (size_t i = 0; i < results.size(); ++i) {
      if (call.HasOutput(i) && !results[i].shape.is_static()) return std::nullopt;
    }
    return results;
  }

  // The left factor may be bytes, which the op itself does not take.
  std::optional<Abstracts> InferPacked(Call call) const {
    const Abstract left = {.dtype = call.Input(1).dtype, .shape = call.Input(0).shape};
    call.inputs[0] = &left;
    call.inputs.resize(call.Has(2) ? 3 : 2);
    std::optional<Abstracts> results = Infer(call);
    if (results) results->front().dtype = call.Output(0).dtype;
    return results;
  }

  bool Fold(const Node& node, const PreparedKernel& kernel) {
    const Call call = graph().CallOf(node);
    auto results = FoldCall(call, [&](const Call& known) { return EvaluatePrepared(known, kernel); }, kMaxFoldedBytes);
    for (size_t i = 0; results && i < results->size(); ++i) {
      if (call.HasOutput(i)) graph().value(node.outputs[i]).abstract = Abstract::Of(std::move((*results)[i]));
    }
    return results.has_value();
  }

  // Folding a Shape may leave its operand unused.
  void SkipDeadNodes() {
    std::vector<bool> needed(graph().value_count());
    for (const GraphOutput& output : graph().outputs) needed[output.value] = true;
    for (NodeId id = graph().node_count() - 1; id >= 0; --id) {
      const Node& node = graph().node(id);
      if (node.op.effect() == Effect::kOrdered ||
          std::ranges::any_of(node.outputs, [&](ValueId output) { return output != kNoValue && needed[output]; })) {
        for (const ValueId operand : node.Operands()) needed[operand] = true;
      } else {
        static_.kernels[id] = nullptr;
      }
    }
  }

  const PreparedGraph& source_;
  const Frame& frame_;
  const Services& services_;
  StaticGraph static_;
  std::map<ValueId, ValueId> local_;  // Not a table of all values: a long graph may have many short stages.
  std::vector<Assumption> assumptions_;
};

}  // namespace

Stage PlanStage(const PreparedGraph& source, NodeId begin, NodeId limit, const Frame& frame, const Services& services) {
  Specialiser specialiser(source, frame, services);
  NodeId end = begin;
  WithContext([&] { return DescribeSource(source.graph, source.graph.node(end)); },
              [&] {
                while (end < limit && specialiser.Add(end)) ++end;
              });
  return std::move(specialiser).Finish(begin, end);
}

Tensor* DestinationOf(ValueId value, std::span<const Destination> destinations) {
  const auto found = std::ranges::lower_bound(destinations, value, {}, &Destination::value);
  return found != destinations.end() && found->value == value ? found->tensor : nullptr;
}

void Stage::Run(Frame& frame, std::span<const Destination> destinations, Workspace& workspace) const {
  for (const auto& [value, tensor] : folded_outputs) frame[value] = tensor;
  workspace.bases.clear();
  for (const ValueId input : inputs) workspace.bases.push_back(frame[input].mutable_data());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto& [dtype, sizes] = output_types[i];
    const Tensor* wanted = DestinationOf(outputs[i], destinations);
    if (wanted != nullptr && wanted->dtype() == dtype && wanted->sizes() == sizes) {
      frame[outputs[i]] = *wanted;
    } else {
      frame[outputs[i]] = Tensor::Allocate(dtype, sizes);
    }
    workspace.bases.push_back(frame[outputs[i]].mutable_data());
  }
  schedule.Run(workspace);
}

}  // namespace opexpand::inline internal
