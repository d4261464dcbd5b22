#include "opexpand/infer/operands.h"

#include <algorithm>

#include "opexpand/ir/error.h"
#include "opexpand/ir/limits.h"

namespace opexpand::inline internal {
namespace {

bool IsUnbounded(int64_t bound) { return bound == Dim::kUnbounded || bound <= -Dim::kUnbounded; }

// An unbounded element without a formula may be any data, such as a hash, and so may overflow. One with a formula is
// made of sizes, which fit the type that the model holds them in.
bool MayOverflow(const Dim& element) {
  return !element.is_static() && (IsUnbounded(element.min()) || IsUnbounded(element.max())) &&
         element.formula().empty();
}

std::string InputName(const Call& call, size_t index) {
  const Parameter* parameter = call.op.signature().InputAt(index);
  return parameter != nullptr ? Format("input '{}'", parameter->name) : Format("input {}", index);
}

}  // namespace

std::optional<Dims> ElementsOf(const Abstract& value) {
  if (value.elements) return value.elements;
  if (const std::optional<Ints> fixed = value.ints()) return Dims(fixed->begin(), fixed->end());
  // The longest list that sizes or axes make is that of Pad.
  if (!value.shape.is_static() || value.shape.element_count().max() > 2 * limits::kRank) return std::nullopt;
  return Dims(value.shape.element_count().size(), value.dtype == DType::kBool ? Dim::Between(0, 1) : Dim::AnyInteger());
}

std::optional<Dims> ListInput(const Call& call, size_t index) {
  const Abstract& input = call.Input(index);
  if (input.shape.has_rank() && input.shape.rank() > 1) {
    ThrowInvalid("{} must be a vector, but has shape {}", InputName(call, index), input.shape);
  }
  const int64_t longest = std::max<int64_t>(2 * limits::kRank, std::ssize(call.outputs));
  if (input.shape.element_count().min() > longest) {
    ThrowInvalid("{} has {} elements, but at most {} make sense", InputName(call, index), input.shape[0], longest);
  }
  return ElementsOf(input);
}

std::optional<Ints> FixedListInput(const Call& call, size_t index) {
  return Abstract{.elements = ListInput(call, index)}.ints();
}

Dim ScalarInput(const Call& call, size_t index) {
  const Abstract& input = call.Input(index);
  if (!input.shape.element_count().MayBe(1)) {
    ThrowInvalid("{} must have one element, but has shape {}", InputName(call, index), input.shape);
  }
  const std::optional<Dims> elements = ElementsOf(input);
  return elements ? elements->front() : Dim::AnyInteger();
}

Dim AsSize(const Dim& element, std::string_view what) {
  if (element.max() < 0) ThrowInvalid("{} is {}, but can't be negative", what, element);
  return element.Clamped(0, Dim::kUnbounded);
}

Dim SameDim(const Dim& a, const Dim& b, std::string_view what) {
  const std::optional<Dim> both = Both(a, b);
  if (!both) ThrowInvalid("{} differ: {} and {}", what, a, b);
  return *both;
}

void RequireRank(const Call& call, size_t index, int64_t least) {
  const Shape& shape = call.Input(index).shape;
  if (shape.has_rank() && shape.rank() < least) {
    ThrowInvalid("{} needs at least {} axes, but has shape {}", InputName(call, index), least, shape);
  }
}

void RequireOneOf(const Operation& op, std::string_view attribute, std::initializer_list<std::string_view> choices) {
  if (op.HasAttr(attribute) && std::ranges::find(choices, op.String(attribute)) == choices.end()) {
    ThrowInvalid("{} is '{}', not one of: {}", attribute, op.String(attribute), Join(choices));
  }
}

bool Loosen(Shape& carried, const Shape& wider) {
  if (wider == carried) return false;
  Dims dims;
  for (int64_t axis = 0; wider.has_rank() && axis < wider.rank(); ++axis) {
    dims.push_back(wider[axis] == carried[axis] ? wider[axis] : Dim());
  }
  carried = wider.has_rank() ? Shape(std::move(dims)) : Shape();
  return true;
}

bool IsSmall(const Shape& shape) { return shape.is_static() && ElementCount(shape.sizes()) <= Abstract::kMaxElements; }

Dims StridedElements(const Dims& elements, const Ints& sizes, const Ints& strides, int64_t offset) {
  Dims result(ElementCount(sizes));
  for (int64_t flat = 0; flat < std::ssize(result); ++flat) {
    int64_t position = offset;
    for (int64_t axis = std::ssize(sizes) - 1, rest = flat; axis >= 0; rest /= sizes[axis--]) {
      position += rest % sizes[axis] * strides[axis];
    }
    result[flat] = elements[position];
  }
  return result;
}

std::optional<Dims> BroadcastElements(const Abstract& value, const Shape& shape) {
  if (!IsSmall(shape) || !IsSmall(value.shape)) return std::nullopt;
  Ints sizes = value.shape.sizes();
  sizes.insert(sizes.begin(), shape.rank() - value.shape.rank(), 1);
  Ints strides = DenseStrides(sizes);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) strides[axis] = 0;
  }
  return StridedElements(*ElementsOf(value), shape.sizes(), strides);
}

Dim AddElements(const Dim& a, const Dim& b, DType dtype) {
  if (a.Is(0) || b.Is(0)) return a + b;
  return MayOverflow(a) || MayOverflow(b) ? Dim::AnyInteger() : CastElement(a + b, dtype);
}

Dim MultiplyElements(const Dim& a, const Dim& b, DType dtype) {
  if (a.Is(1) || b.Is(1) || (a.is_static() && b.is_static())) return CastElement(a * b, dtype);
  // A factor that takes up half of the type's bits is no size: it is there to overflow.
  const int64_t large = int64_t{1} << (BitWidth(dtype) / 2);
  const auto risky = [&](const Dim& factor) {
    return MayOverflow(factor) || factor.min() > large || factor.max() < -large;
  };
  return risky(a) || risky(b) ? Dim::AnyInteger() : CastElement(a * b, dtype);
}

Dim CastElement(const Dim& element, DType dtype) {
  if (dtype == DType::kBool) return element.Is(0) ? 0 : Dim::Between(element.MayBe(0) ? 0 : 1, 1);
  if (dtype != DType::kInt32) return element;
  if (element.is_static()) return static_cast<int32_t>(element.min());
  const auto fits = [](int64_t bound) { return IsUnbounded(bound) || bound == static_cast<int32_t>(bound); };
  return !MayOverflow(element) && fits(element.min()) && fits(element.max()) ? element : Dim::AnyInteger();
}

void RegisterSimple(CppInfer& infer, std::initializer_list<std::string_view> ops,
                    const std::function<Abstract(const Call& call)>& function) {
  for (const std::string_view op : ops) {
    infer.Register(op, [function](const Call& call, const ExpanderInfer&) { return Abstracts{function(call)}; });
  }
}

}  // namespace opexpand::inline internal
