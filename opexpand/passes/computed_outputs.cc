// The pass for a backend that fails on an output which no node computes. An input is negated twice, which is exact,
// and what owes nothing to the inputs is looked up by an index that does.
#include "opexpand/analysis/sources.h"
#include "opexpand/ir/readers.h"
#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {
namespace {

// Adds nodes on the way to one output.
class Steps {
 public:
  Steps(Rewriter& rewriter, const std::string& output)
      : rewriter_(rewriter), origin_(std::make_shared<const Origin>(output, "Identity", "Identity/computed")) {}

  ValueId Add(const char* op, ValueIds inputs, Attributes attributes = {}) {
    const ValueId result = rewriter_.AddValue({});
    rewriter_.Infer(rewriter_.Insert({.op = Operation(rewriter_.context().ops.Get(op), std::move(attributes)),
                                      .inputs = std::move(inputs),
                                      .outputs = {result},
                                      .name = Format("{}/computed/{}_{}", origin_->node, op, count_++),
                                      .origin = origin_}));
    return result;
  }

  ValueId List(const Ints& values) { return rewriter_.AddConstant(Tensor::FromInts(values)); }

  ValueId Cast(ValueId value, DType to) {
    return rewriter_.graph().value(value).abstract.dtype == to ? value : Add("Cast", {value}, {{"to", to}});
  }

 private:
  Rewriter& rewriter_;
  std::shared_ptr<const Origin> origin_;
  int count_ = 0;
};

// kNoValue if no input has numbers.
ValueId SmallestInput(const Graph& graph) {
  const auto size = [&](ValueId id) { return graph.value(id).abstract.shape.element_count().max(); };
  ValueId smallest = kNoValue;
  for (const GraphInput& input : graph.inputs) {
    if (!kNumericTypes.contains(graph.value(input.value).abstract.dtype) || size(input.value) == 0) continue;
    if (smallest == kNoValue || size(input.value) < size(smallest)) smallest = input.value;
  }
  return smallest;
}

// The index is 0, since nothing is less than itself. Backends see through a sum with 0, but not through this.
ValueId Depending(Steps& steps, ValueId constant, ValueId input) {
  const ValueId scalar = steps.Add("ReduceMax", {steps.Cast(input, DType::kFloat32)}, {{"keepdims", 0}});
  const ValueId index = steps.Cast(steps.Add("Less", {scalar, scalar}), DType::kInt64);
  return steps.Add("Gather", {steps.Add("Unsqueeze", {constant, steps.List({0})}), index});
}

}  // namespace

bool ComputeOutputs(RewriteState& state) {
  if (!state.target.demands().computed_outputs) return false;
  Rewriter rewriter(state.TakeGraph(), state.context);
  const Graph& graph = rewriter.graph();
  const ValueId input = SmallestInput(graph);
  const GraphFacts<Sources> sources = TraceSources(graph);
  std::vector<GraphOutput> outputs = graph.outputs;
  for (GraphOutput& output : outputs) {
    const ValueId id = PastIdentities(graph, output.value);
    const GraphValue& source = graph.value(id);
    const DType dtype = source.abstract.dtype;
    Steps steps(rewriter, output.name);
    if (sources[id] == 0) {
      if (input != kNoValue && IsCompute(dtype)) output.value = Depending(steps, id, input);
    } else if (source.producer == kNoNode && IsFloat(dtype) && source.name != output.name) {
      output.value = steps.Add("Neg", {steps.Add("Neg", {id})});
    }
  }
  const bool changed = rewriter.changed();
  if (changed) rewriter.SetInterface(graph.inputs, graph.captures, std::move(outputs));
  state.SetGraph(std::move(rewriter).Finish());
  state.fitted |= changed;
  return changed;
}

}  // namespace opexpand::inline internal::passes
