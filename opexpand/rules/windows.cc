#include "opexpand/rules/windows.h"

namespace opexpand::inline internal {

Window WindowOf(const Op& op) {
  Ints kernel = op.IntListOr("kernel_shape", {});
  for (int64_t axis = 2; !op.HasAttr("kernel_shape") && axis < op.Input(1).rank(); ++axis) {
    kernel.push_back(op.Input(1).static_size(axis));
  }
  const Window window = Window::Of(op, kernel);
  if (op.Input(0).rank() != window.rank() + 2) Decline("the window does not fit the input's rank");
  return window;
}

Ints PadsOf(const Window& window, Value x) {
  Ints pads(window.pads.size());
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const auto [before, after] = window.Padding(axis, x.dim(axis + 2));
    if (!before.is_static() || !after.is_static()) Decline("its padding depends on a size that is not fixed");
    pads[axis] = before.size();
    pads[axis + window.rank()] = after.size();
  }
  return pads;
}

Attributes WithPads(const Op& op, const Window& window, const Ints& pads) {
  Attributes attributes = op.attributes();
  return attributes.Erase("auto_pad")
      .Set("kernel_shape", window.kernel)
      .Set("strides", window.strides)
      .Set("pads", pads);
}

}  // namespace opexpand::inline internal
