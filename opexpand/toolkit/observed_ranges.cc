#include "opexpand/toolkit/observed_ranges.h"

#include "opexpand/ir/error.h"
#include "opexpand/passes/mixed_precision.h"

namespace opexpand::inline internal {
namespace {

// Adds the nodes that find it, so that no large tensor has to be kept.
ValueId AddLargestMagnitude(Graph& graph, ValueId value, const OpRegistry& ops) {
  const auto add = [&](std::string_view op, ValueIds inputs, Attributes attributes = {}) {
    const ValueId result = graph.AddValue({});
    graph.AddNode({.op = {ops.Get(op), std::move(attributes)}, .inputs = std::move(inputs), .outputs = {result}});
    return result;
  };
  const auto number = [&](double each) {
    return graph.AddConstant(Tensor::FromDoubles(graph.value(value).abstract.dtype, {}, {each}));
  };
  const ValueId size = add("Abs", {value});
  return add("ReduceMax", {add("Where", {add("Less", {size, number(1e30)}), size, number(0)})}, {{"keepdims", 0}});
}

}  // namespace

ObservedRanges ObserveRanges(const Toolkit& toolkit, Model model, const std::vector<Sample>& samples) {
  if (samples.empty()) return {};
  Graph& graph = model.graph;
  InferReachable(graph, toolkit.context());
  graph.outputs.clear();
  for (ValueId id = 0, count = graph.value_count(); id < count; ++id) {
    const GraphValue& value = graph.value(id);
    if (!IsFloat(value.abstract.dtype) || value.abstract.constant || value.name.empty()) continue;
    graph.AddOutput(AddLargestMagnitude(graph, id, toolkit.ops()), value.name);
  }
  const Executor executor = toolkit.Compile(model);
  ObservedRanges ranges;
  for (const Sample& sample : samples) {
    const auto run = [&] { return executor.Run(InputsFor(graph, sample.inputs)); };
    const std::vector<Tensor> sizes = WithContext([&] { return sample.label; }, run);
    for (size_t i = 0; i < sizes.size(); ++i) {
      double& largest = ranges[graph.outputs[i].name];
      largest = std::max(largest, sizes[i].DoubleAt(0));
    }
  }
  return ranges;
}

}  // namespace opexpand::inline internal
