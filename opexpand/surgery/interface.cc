#include "opexpand/surgery/interface.h"

#include <algorithm>
#include <set>
#include <utility>

#include "opexpand/ir/error.h"
#include "opexpand/ir/excerpt.h"
#include "opexpand/ir/order.h"
#include "opexpand/ir/readers.h"
#include "opexpand/surgery/cutting.h"

namespace opexpand::inline internal {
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

// What the graph's results need, if the `starts` are given. Its inputs are those of these that it reads, after the old.
Graph CutAt(const Graph& graph, const ValueIds& starts) {
  std::vector<NodeId> roots;
  const auto is_start = [&](ValueId id) { return std::ranges::count(starts, id) > 0; };
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (graph.node(id).op.effect() == Effect::kOrdered) roots.push_back(id);
  }
  for (const GraphOutput& output : graph.outputs) {
    if (!is_start(output.value)) roots.push_back(graph.value(output.value).producer);
  }
  const std::vector<NodeId> nodes = NodesBehind(graph, roots, is_start);
  std::set<ValueId> read;
  for (const NodeId id : nodes) std::ranges::copy(graph.node(id).Operands(), std::inserter(read, read.end()));
  for (const GraphOutput& output : graph.outputs) read.insert(output.value);

  Excerpt cut(graph, [&](Excerpt& part, ValueId id) { return part.Adopt(id, graph.value(id)); });
  for (const GraphInput& input : graph.inputs) {
    if (read.contains(input.value)) cut.graph.inputs.push_back({cut.Read(input.value), input.default_value});
  }
  for (const ValueId start : starts) {
    const GraphValue& value = graph.value(start);
    if (!read.contains(start)) ThrowInvalid("no output depends on '{}' after the cut", value.name);
    if (cut.Has(start)) continue;
    cut.graph.inputs.push_back(
        {cut.Adopt(start, {.name = value.name, .abstract = InterfaceType(value), .extras = value.extras})});
  }
  for (const NodeId id : nodes) cut.Add(id);
  std::tie(cut.graph.name, cut.graph.outputs, cut.graph.extras) = std::tie(graph.name, graph.outputs, graph.extras);
  for (GraphOutput& output : cut.graph.outputs) output.value = cut.Read(output.value);
  return std::move(cut.graph);
}

// For sizes that the shape has but for its first.
std::string BatchAdvice(const Shape& shape, Ints sizes) {
  if (sizes.empty() || shape.rank() == 0 || !shape[0].is_static()) return "";
  const int64_t rows = std::exchange(sizes[0], shape[0].size());
  const bool is_multiple = sizes[0] > 0 && rows > sizes[0] && rows % sizes[0] == 0;
  return is_multiple && Both(shape, Shape::OfSizes(sizes)) ? Format("; --batch {} gives it more rows", rows) : "";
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
  if (!fits) {
    ThrowInvalid("input '{}' has shape {}, which can't be {}{}", input, shape, fixed, BatchAdvice(shape, sizes));
  }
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
  model.graph = CutAt(graph, starts);
  DropBoundsOfLostDims(model);
}

}  // namespace opexpand::inline internal
