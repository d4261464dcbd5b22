#include "opexpand/passes/prepare.h"

#include <algorithm>

#include "opexpand/ir/error.h"
#include "opexpand/ir/order.h"
#include "opexpand/passes/convert.h"
#include "opexpand/passes/cutting.h"
#include "opexpand/passes/mixed_precision.h"

namespace opexpand {
namespace {

ValueId TensorNamed(const Graph& graph, const std::string& name) {
  const auto output = std::ranges::find(graph.outputs, name, &GraphOutput::name);
  if (output != graph.outputs.end()) return output->value;
  Strings names;
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    if (!name.empty() && graph.value(id).name == name) return id;
    names.push_back(graph.value(id).name);
  }
  const auto node = std::ranges::find(graph.nodes(), name, &Node::name);
  if (!name.empty() && node != graph.nodes().end() && !node->outputs.empty() && node->outputs[0] != kNoValue) {
    ThrowInvalid("'{}' is a node; its output is '{}'", name, graph.value(node->outputs[0]).name);
  }
  ThrowInvalid("the main graph has no tensor '{}'{}", name, DidYouMean(name, names));
}

void MakeInput(Graph& graph, ValueId id) {
  GraphValue& value = graph.value(id);
  if (std::ranges::find(graph.inputs, id, &GraphInput::value) != graph.inputs.end()) return;
  if (value.producer != kNoNode) {
    // The producer may live on for its other outputs.
    std::ranges::replace(graph.node(value.producer).outputs, id, graph.AddValue({.producer = value.producer}));
  }
  value.abstract = InterfaceType(value);
  value.producer = kNoNode;
  value.declared = nullptr;
  graph.inputs.push_back({.value = id});
}

void DropBoundsOfLostDims(Model& model) {
  const Strings names = DimNames(model.graph);
  std::erase_if(model.bounds, [&](const auto& entry) { return std::ranges::count(names, entry.first) == 0; });
}

}  // namespace

const GraphInput& InputNamed(const Graph& graph, const std::string& name) {
  Strings names;
  for (const GraphInput& input : graph.inputs) {
    if (names.emplace_back(graph.value(input.value).name) == name) return input;
  }
  const std::string hint = DidYouMean(name, names);
  ThrowInvalid("the model has no input '{}'{}", name,
               hint.empty() && names.size() < 20 ? "; it has: " + Join(names) : hint);
}

void FixInputShape(Model& model, const std::string& input, const Ints& sizes) {
  Shape& shape = model.graph.value(InputNamed(model.graph, input).value).abstract.shape;
  ElementCount(sizes);  // Throws on a negative size, and above the limit.
  const Shape fixed = Shape::OfSizes(sizes);
  bool fits = Both(shape, fixed).has_value();
  NamedBounds named;
  for (int64_t axis = 0; fits && shape.has_rank() && axis < shape.rank(); ++axis) {
    const DimBounds size{sizes[axis], sizes[axis]};
    if (!shape[axis].symbol().empty()) fits = named.emplace(shape[axis].symbol(), size).first->second == size;
  }
  if (!fits) ThrowInvalid("input '{}' has shape {}, which can't be {}", input, shape, fixed);
  SetDims(model, named);
  shape = fixed;
}

void FreezeInput(Model& model, const std::string& input, Tensor value) {
  const GraphInput frozen = InputNamed(model.graph, input);
  if (!value) value = frozen.default_value;
  if (!value) ThrowInvalid("input '{}' has no default, so it needs a value", input);
  Abstract& abstract = model.graph.value(frozen.value).abstract;
  if (value.dtype() != abstract.dtype) ThrowInvalid("input '{}' is {}, not {}", input, abstract.dtype, value.dtype());
  FixInputShape(model, input, value.sizes());
  abstract = Abstract::Of(std::move(value));
  std::erase_if(model.graph.inputs, [&](const GraphInput& other) { return other.value == frozen.value; });
}

void CutModel(Model& model, const Strings& from, const Strings& to, const ExpanderInfer& infer) {
  Graph graph = model.graph;
  ValueIds starts;
  for (const std::string& name : from) starts.push_back(TensorNamed(graph, name));
  std::vector<GraphOutput> outputs;
  for (const std::string& name : to) {
    if (std::ranges::count(to, name) > 1) ThrowInvalid("'{}' is given twice", name);
    const auto old = std::ranges::find(graph.outputs, name, &GraphOutput::name);
    outputs.push_back(old != graph.outputs.end() ? *old : GraphOutput{TensorNamed(graph, name), name});
  }
  if (!to.empty()) graph.outputs = std::move(outputs);

  // What comes after the cut need not be inferable.
  const std::vector<bool> live = LiveNodes(graph);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (live[id]) InferNode(graph, id, infer);
  }
  for (GraphOutput& output : graph.outputs) {
    if (output.declared.dtype == DType::kUnknown) output.declared = InterfaceType(graph.value(output.value));
  }
  for (const ValueId start : starts) {
    const NodeId producer = graph.value(start).producer;
    if (producer == kNoNode || live[producer]) MakeInput(graph, start);
  }
  graph = RemoveDeadNodes(std::move(graph));
  const std::vector<int> uses = graph.UseCounts();
  std::erase_if(graph.inputs, [&](const GraphInput& input) { return uses[input.value] == 0; });
  for (const std::string& name : from) {
    const auto is_it = [&](const GraphInput& input) { return graph.value(input.value).name == name; };
    if (std::ranges::none_of(graph.inputs, is_it)) ThrowInvalid("no output depends on '{}' after the cut", name);
  }
  model.graph = RemoveDeadNodes(std::move(graph));
  DropBoundsOfLostDims(model);
}

void ConvertModel(Model& model, const TypeMap& types, const Context& context) {
  ConvertSafely(model, types, {}, context);
}

}  // namespace opexpand
