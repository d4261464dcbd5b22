#include "opexpand/infer/reshape.h"

namespace opexpand::inline internal {

bool CopiesOnlyZero(const Dim& size, const Shape& input, int64_t axis) {
  if (!size.MayBe(0)) return true;
  if (!input.has_rank() || axis >= input.rank()) return false;
  const Dim& copied = input[axis];
  if (copied.Is(0) || ProvablyEqual(copied, size)) return true;
  // Either `copied` is a multiple of `size`, or the reverse by a factor that is never 0.
  const Dim factor = ExactDiv(size, copied);
  return ProvablyEqual(size * ExactDiv(copied, size), copied) ||
         (factor.min() > 0 && ProvablyEqual(copied * factor, size));
}

}  // namespace opexpand::inline internal
