#include "opexpand/passes/selection_counts.h"

#include <algorithm>
#include <charconv>

#include "opexpand/ir/error.h"
#include "opexpand/passes/lazy_patch.h"

namespace opexpand::inline internal::passes {
namespace {

constexpr std::string_view kSymbolStem = "opexpand_selected_";

bool HasCount(const Dim& dim) { return dim.formula().find(kSymbolStem) != std::string::npos; }

bool HasCount(const Abstract& value) {
  const auto any = [](const Dims& dims) {
    return std::ranges::any_of(dims, [](const Dim& dim) { return HasCount(dim); });
  };
  return (value.shape.has_rank() && any(value.shape.dims())) || (value.elements && any(*value.elements));
}

Abstract WithSize(const Abstract& value, int64_t axis, Dim size) {
  Dims dims = value.shape.dims();
  dims[NormalizeAxis(axis, std::ssize(dims))] = std::move(size);
  return {.dtype = value.dtype, .shape = std::move(dims)};
}

}  // namespace

ValueId MaskInput(const Node& node) {
  const std::optional<size_t> mask = node.op.traits().mask_input;
  return mask ? node.inputs[*mask] : kNoValue;
}

SelectionCounts::SelectionCounts(const Graph& graph, const ExpanderInfer& infer) : graph_(graph) {
  for (const Node& node : graph.nodes()) {
    if (MaskInput(node) == kNoValue) continue;
    const ValueId source = MaskOf(MaskInput(node)).source;
    symbols_.try_emplace(source, Dim::Symbol(Format("{}{}", kSymbolStem, source)));
  }
  for (const Node& node : graph.nodes()) {
    if (std::optional<Abstract> seed = Seed(node)) {
      counted_[node.outputs[0]] = *std::move(seed);
    } else if (std::ranges::any_of(node.inputs, [&](ValueId input) { return counted_.contains(input); })) {
      const Abstracts results = Follow(node, infer);
      for (size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
        if (node.outputs[i] != kNoValue && HasCount(results[i])) counted_[node.outputs[i]] = results[i];
      }
    }
  }
}

int64_t SelectionCounts::RepeatsOf(const Node& node) const {
  if (node.op.Is(OpTrait::kIdentity) || node.op.Is(OpTrait::kOnlyReshapes)) return 1;
  if (!node.op.Is(OpTrait::kCasts) && !node.op.Is(OpTrait::kOnlyExpands)) return 0;
  const Abstract& from = graph_.value(node.inputs[0]).abstract;
  const Abstract& to = graph_.value(node.outputs[0]).abstract;
  if (node.op.Is(OpTrait::kCasts)) return from.dtype == DType::kBool || to.dtype == DType::kBool ? 1 : 0;
  if (!from.shape.has_rank() || !to.shape.has_rank()) return 0;
  const auto before = [&](int64_t from_end) { return -from_end <= from.shape.rank() ? from.shape[from_end] : Dim(1); };
  Dim repeats = 1;
  int64_t axis = -1;
  for (; -axis <= to.shape.rank() && before(axis).Is(1) && to.shape[axis].is_static(); --axis) {
    repeats = repeats * to.shape[axis];
  }
  for (; -axis <= to.shape.rank(); --axis) {
    if (!ProvablyEqual(before(axis), to.shape[axis])) return 0;
  }
  return repeats.is_static() ? repeats.size() : 0;
}

Mask SelectionCounts::MaskOf(ValueId value) const {
  Mask mask = {value};
  for (NodeId id = graph_.value(value).producer; id != kNoNode; id = graph_.value(mask.source).producer) {
    const Dim repeats = Dim(mask.repeats) * RepeatsOf(graph_.node(id));
    if (!repeats.is_static() || repeats.Is(0)) break;
    mask = {graph_.node(id).inputs[0], repeats.size()};
  }
  return mask;
}

Dim SelectionCounts::CountOf(ValueId mask) const {
  const auto [source, repeats] = MaskOf(mask);
  return symbols_.at(source) * repeats;
}

// PyTorch counts a mask so, beside the NonZero that lists it.
bool SelectionCounts::CountsTruths(const Node& node) const {
  if (node.op.name() != "ReduceSum") return false;
  const Abstract& sum = graph_.value(node.outputs[0]).abstract;
  const ValueId source = MaskOf(node.inputs[0]).source;
  return sum.CanCarryElements() && sum.shape.element_count().Is(1) && symbols_.contains(source) &&
         graph_.value(source).abstract.dtype == DType::kBool;
}

std::optional<Abstract> SelectionCounts::Seed(const Node& node) const {
  if (node.outputs.empty() || node.outputs[0] == kNoValue) return std::nullopt;
  Abstract result = graph_.value(node.outputs[0]).abstract.type();
  if (CountsTruths(node)) {
    result.elements = Dims{CountOf(node.inputs[0])};
    return result;
  }
  if (MaskInput(node) == kNoValue || !result.shape.has_rank()) return std::nullopt;
  return WithSize(result, node.op.IntOr("axis", -1), CountOf(MaskInput(node)));
}

Abstracts SelectionCounts::Follow(const Node& node, const ExpanderInfer& infer) const {
  if (node.op.HasSubgraphs()) return {};
  if (const auto cut = AxisAndEndOf(node);
      cut && ProvablyEqual(TypeOf(node.inputs[0]).shape[cut->first], cut->second)) {
    return {TypeOf(node.inputs[0]).type()};
  }
  Call call = graph_.CallOf(node);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (call.Has(i)) call.inputs[i] = &TypeOf(node.inputs[i]);
  }
  try {
    return infer.Infer(call);
  } catch (const Error&) {
    return {};  // If the node is invalid, the legaliser tells.
  }
}

const Abstract& SelectionCounts::TypeOf(ValueId value) const {
  const auto found = counted_.find(value);
  return found != counted_.end() ? found->second : graph_.value(value).abstract;
}

std::optional<SelectedAxis> SelectionCounts::AxisOf(ValueId value) const {
  if (!counted_.contains(value) || !TypeOf(value).shape.has_rank()) return std::nullopt;
  const Dims& dims = TypeOf(value).shape.dims();
  const auto has_count = [](const Dim& dim) { return HasCount(dim); };
  if (std::ranges::count_if(dims, has_count) != 1) return std::nullopt;
  const auto size = std::ranges::find_if(dims, has_count);
  // Its symbol's name ends with the mask's source.
  const std::string formula = size->formula();
  ValueId source = kNoValue;
  std::from_chars(&formula[formula.find(kSymbolStem) + kSymbolStem.size()], formula.data() + formula.size(), source);
  if (!symbols_.contains(source)) return std::nullopt;
  const Dim& symbol = symbols_.at(source);
  const Dim repeats = ExactDiv(*size, symbol);
  if (!repeats.is_static() || !ProvablyEqual(symbol * repeats, *size)) return std::nullopt;
  return SelectedAxis{{source, repeats.size()}, size - dims.begin()};
}

std::optional<std::pair<int64_t, Dim>> SelectionCounts::AxisAndEndOf(const Node& slice) const {
  if (!slice.op.Is(OpTrait::kSlices)) return std::nullopt;
  const auto given = [&](size_t input, int64_t otherwise) {
    return InputOr(slice, input) != kNoValue ? TypeOf(slice.inputs[input]).ints() : std::optional(Ints{otherwise});
  };
  const Shape& shape = TypeOf(slice.inputs[0]).shape;
  const std::optional<Ints> axes = given(3, 0);
  if (given(1, 0) != Ints{0} || given(4, 1) != Ints{1} || !axes || axes->size() != 1 || !shape.has_rank()) {
    return std::nullopt;
  }
  const std::optional<Dims>& ends = TypeOf(slice.inputs[2]).elements;
  return std::pair(NormalizeAxis(axes->front(), shape.rank()),
                   ends && ends->size() == 1 ? ends->front() : Dim::AnyInteger());
}

}  // namespace opexpand::inline internal::passes
