#include "opexpand/executor/inputs.h"

#include <algorithm>

#include "opexpand/ir/error.h"
#include "opexpand/ir/file_storage.h"

namespace opexpand::inline internal {
namespace {

bool Fits(const Tensor& tensor, const Abstract& type) {
  if (tensor.dtype() != type.dtype) return false;
  return !type.shape.has_rank() || std::ranges::equal(type.shape.dims(), tensor.sizes(), &Dim::MayBe);
}

}  // namespace

InputBinder::InputBinder(const Model& model) {
  std::map<std::string, size_t> first_use;
  for (const GraphInput& input : model.graph.inputs) {
    const GraphValue& value = model.graph.value(input.value);
    if (value.abstract.other_type) {
      ThrowUnsupported("input '{}' is not a tensor; opexpand runs tensors only", value.name);
    }
    const Shape& shape = value.abstract.shape;
    for (int64_t axis = 0; shape.has_rank() && axis < shape.rank(); ++axis) {
      const std::string symbol = shape[axis].symbol();
      if (symbol.empty()) continue;
      const auto bounds = model.bounds.find(symbol);
      symbol_uses_.push_back({.symbol = symbol,
                              .input = inputs_.size(),
                              .axis = static_cast<size_t>(axis),
                              .first_use = first_use.try_emplace(symbol, symbol_uses_.size()).first->second,
                              .bounds = bounds == model.bounds.end() ? DimBounds() : bounds->second});
    }
    inputs_.push_back({value.name, value.abstract.type(), Kept(input.default_value)});
  }
}

void InputBinder::Bind(const Feeds& feeds, const Graph& graph, Frame& frame) const {
  if (std::ranges::count_if(inputs_, [&](const Input& input) { return feeds.contains(input.name); }) <
      std::ssize(feeds)) {
    ThrowUnknownName(feeds);
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Input& input = inputs_[i];
    const auto given = feeds.find(input.name);
    const Tensor& tensor = given != feeds.end() ? given->second : input.default_value;
    if (!tensor) ThrowInvalid("input '{}' ({}) is missing", input.name, input.type);
    if (!Fits(tensor, input.type)) {
      ThrowInvalid("input '{}' must be {}, but is {}[{}]", input.name, input.type, tensor.dtype(),
                   Join(tensor.sizes(), ","));
    }
    frame[graph.inputs[i].value] = tensor;
  }
  CheckSymbols(graph, frame);
}

void InputBinder::ThrowUnknownName(const Feeds& feeds) const {
  Strings names(inputs_.size());
  std::ranges::transform(inputs_, names.begin(), &Input::name);
  const auto is_unknown = [&](const auto& feed) { return std::ranges::find(names, feed.first) == names.end(); };
  const std::string& name = std::ranges::find_if(feeds, is_unknown)->first;
  ThrowInvalid("the model has no input '{}'; its inputs are: {}{}", name, Join(names), DidYouMean(name, names));
}

void InputBinder::CheckSymbols(const Graph& graph, const Frame& frame) const {
  const auto size_at = [&](const SymbolUse& use) { return frame[graph.inputs[use.input].value].sizes()[use.axis]; };
  for (const SymbolUse& use : symbol_uses_) {
    const SymbolUse& first = symbol_uses_[use.first_use];
    const int64_t size = size_at(use);
    if (size != size_at(first)) {
      ThrowInvalid("dim '{}' is {} on axis {} of input '{}', but {} on axis {} of input '{}'", use.symbol,
                   size_at(first), first.axis, inputs_[first.input].name, size, use.axis, inputs_[use.input].name);
    }
    if (size < use.bounds.min || size > use.bounds.max) {
      ThrowInvalid("dim '{}' is {} on axis {} of input '{}', outside the model's bounds {}", use.symbol, size, use.axis,
                   inputs_[use.input].name, Dim::Symbol(use.symbol, use.bounds.min, use.bounds.max));
    }
  }
}

}  // namespace opexpand::inline internal
