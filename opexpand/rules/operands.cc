#include "opexpand/rules/operands.h"

#include <algorithm>

namespace opexpand::inline internal {

std::string_view Choice(const Op& op, std::string_view attribute, std::initializer_list<std::string_view> choices) {
  const std::string& value = op.String(attribute);
  if (std::ranges::find(choices, value) == choices.end()) {
    ThrowInvalid("{} is '{}', not one of {}", attribute, value, Join(choices));
  }
  return value;
}

int64_t Positive(const Op& op, std::string_view attribute, int64_t most) {
  const int64_t value = op.Int(attribute);
  if (value < 1) ThrowInvalid("{} is {}, but must be positive", attribute, value);
  if (value > most) ThrowInvalid("{} is {}, but must be at most {}", attribute, value, most);
  return value;
}

Value InputOfRank(const Op& op, size_t index, int64_t rank) {
  const Value input = op.Input(index);
  if (input.rank() != rank) {
    ThrowInvalid("{} has shape {}, but needs rank {}", op.signature().InputAt(index)->name, input.shape(), rank);
  }
  return input;
}

int64_t SpatialRank(Value image) {
  if (image.rank() < 3) ThrowInvalid("shape {} has no axis after batch and channels", image.shape());
  return image.rank() - 2;
}

Value AtLeast(Value integers, int64_t least, std::string_view what) {
  for (const Dim& element : integers.abstract().elements.value_or(Dims())) {
    if (element.max() < least) ThrowInvalid("{} is {}, but must be at least {}", what, element, least);
  }
  return integers;
}

Value AsScalar(Value x, DType dtype) { return x.emitter().Reshape(x.emitter().Cast(x, dtype), Ints{}); }

Value Plus(Value a, Value b) { return !a.present() ? b : !b.present() ? a : a + b; }

}  // namespace opexpand::inline internal
