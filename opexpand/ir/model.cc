#include "opexpand/ir/model.h"

#include <algorithm>
#include <set>

#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

void Bind(Abstract& type, const NamedBounds& bounds) {
  if (!type.shape.has_rank()) return;
  Dims dims = type.shape.dims();
  Ints fixed;
  for (Dim& dim : dims) {
    const auto found = bounds.find(dim.symbol());
    if (found != bounds.end()) dim = Dim::Symbol(found->first, found->second.min, found->second.max);
    if (dim.is_static()) fixed.push_back(dim.size());
  }
  ElementCount(fixed);  // Throws above the limit.
  type.shape = std::move(dims);
}

void BindPlaceholders(GraphValue& input, const NamedBounds& bounds) {
  if (!input.abstract.shape.has_rank()) return;
  Dims dims = input.abstract.shape.dims();
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    const auto found = bounds.find(DimLabel(input, axis));
    if (found != bounds.end() && dims[axis] == Dim()) dims[axis] = Dim::Between(found->second.min, found->second.max);
  }
  input.abstract.shape = std::move(dims);
}

// Each once, in order of first use.
Strings DimLabels(const Graph& graph, std::string (*label_of)(const GraphValue& input, int64_t axis)) {
  Strings labels;
  std::set<std::string> seen = {""};
  for (const GraphInput& input : graph.inputs) {
    const GraphValue& value = graph.value(input.value);
    for (int64_t axis = 0; value.abstract.shape.has_rank() && axis < value.abstract.shape.rank(); ++axis) {
      if (std::string label = label_of(value, axis); seen.insert(label).second) labels.push_back(std::move(label));
    }
  }
  return labels;
}

void Bind(Graph& graph, const NamedBounds& bounds) {
  if (bounds.empty()) return;
  for (const GraphInput& input : graph.inputs) {
    BindPlaceholders(graph.value(input.value), bounds);
    Bind(graph.value(input.value).abstract, bounds);
  }
  for (GraphOutput& output : graph.outputs) Bind(output.declared, bounds);
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    auto& declared = graph.value(id).declared;
    if (!declared) continue;
    Abstract bound = *declared;
    Bind(bound, bounds);
    declared = std::make_shared<const Abstract>(std::move(bound));
  }
}

}  // namespace

Strings DimNames(const Graph& graph) {
  return DimLabels(graph, [](const GraphValue& input, int64_t axis) { return input.abstract.shape[axis].symbol(); });
}

std::string DimLabel(const GraphValue& input, int64_t axis) {
  const Shape& shape = input.abstract.shape;
  if (shape[axis].is_static() || !shape[axis].symbol().empty() || !input.declared) return shape[axis].symbol();
  const Shape& declared = input.declared->shape;
  return declared.has_rank() && declared.rank() == shape.rank() ? declared[axis].symbol() : "";
}

void SetDims(Model& model, const NamedBounds& dims) {
  const Strings names = DimLabels(model.graph, DimLabel);
  NamedBounds fixed;
  for (const auto& [name, bounds] : dims) {
    if (std::ranges::find(names, name) == names.end()) {
      ThrowInvalid("no input has a dim named '{}'; the model's are: {}", name, names.empty() ? "none" : Join(names));
    }
    if (bounds.min < 0 || bounds.min > bounds.max) {
      ThrowInvalid("dim '{}' can't be between {} and {}", name, bounds.min, bounds.max);
    }
    const DimBounds recorded = model.bounds[name];
    if (bounds.min < recorded.min || bounds.max > recorded.max) {
      ThrowInvalid("{} is outside the model's bounds, {}", Dim::Symbol(name, bounds.min, bounds.max),
                   Dim::Symbol(name, recorded.min, recorded.max));
    }
    model.bounds[name] = bounds;
    if (bounds.min == bounds.max) fixed.insert(model.bounds.extract(name));
  }
  Bind(model.graph, fixed);
  for (const GraphInput& input : model.graph.inputs) {
    const GraphValue& value = model.graph.value(input.value);
    if (input.default_value && !Both(value.abstract.shape, Shape::OfSizes(input.default_value.sizes()))) {
      ThrowInvalid("input '{}' would be {}, but its initializer has shape [{}]", value.name, value.abstract,
                   Join(input.default_value.sizes(), ","));
    }
  }
}

Graph GraphWithBounds(const Model& model) {
  Graph graph = model.graph;
  Bind(graph, model.bounds);
  return graph;
}

}  // namespace opexpand
