#include "opexpand/executor/views.h"

#include <algorithm>

namespace opexpand::inline internal {

bool IsViewOp(const Operation& op) {
  return op.Is(OpTrait::kOnlyReshapes) || op.Is(OpTrait::kOnlyExpands) || op.name() == "Transpose" ||
         op.name() == "Slice";
}

std::optional<Layout> LayoutAfter(const Call& call, const Layout& layout) {
  if (call.op.Is(OpTrait::kOnlyReshapes)) return layout;
  const Ints sizes = call.Input(0).shape.sizes();
  if (call.op.name() == "Transpose") {
    Ints reversed = AxisRange(0, std::ssize(sizes));
    std::ranges::reverse(reversed);
    return layout.Transposed(sizes, NormalizeAxes(call.op.IntListOr("perm", reversed), std::ssize(sizes)));
  }
  if (call.op.name() == "Slice") {
    const auto ints = [&](size_t input) { return call.Has(input) ? call.Input(input).ints().value() : Ints(); };
    return layout.Sliced(sizes, ResolveSlices(sizes, ints(1), ints(2), ints(3), ints(4)));
  }
  return layout.Broadcast(sizes, call.Output(0).shape.sizes());
}

}  // namespace opexpand::inline internal
