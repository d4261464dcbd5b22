#include "opexpand/rules/coordinates.h"

namespace opexpand::inline internal {

Value AlongAxis(Value vector, int64_t axis, int64_t rank) {
  return AppendAxes(vector, rank - 1 - NormalizeAxis(axis, rank));
}

Value IsInside(Value position, Value size) { return position > -1 && position < size; }

void CheckKnownIndices(Value indices, Value data, int64_t axis, bool may_count_from_end) {
  const std::optional<Ints> known = indices.abstract().ints();
  if (!known) return;
  const int64_t size = data.shape().has_rank() ? data.dim(axis).max() : Dim::kUnbounded;
  for (const int64_t index : *known) {
    if (index < (may_count_from_end ? -size : 0) || index >= size) {
      ThrowInvalid("index {} is out of range for axis {} of {}", index, axis, data.shape());
    }
  }
}

Value NeverFromEnd(Value indices, Value data, int64_t axis) {
  Emitter& e = data.emitter();
  CheckKnownIndices(indices, data, axis, /*may_count_from_end=*/false);
  if (indices.is_constant()) return indices;
  return e.Where(indices < 0, e.CastLike(data.size(axis), indices), indices);
}

}  // namespace opexpand::inline internal
