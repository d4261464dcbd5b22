#include "opexpand/kernels/window_walk.h"

#include <algorithm>

#include "opexpand/loops/layout.h"

namespace opexpand::inline internal {

WindowWalk::WindowWalk(const Window& window, const Ints& input_sizes, const Ints& output_sizes) {
  const Ints inputs(input_sizes.begin() + 2, input_sizes.end());
  const Ints outputs(output_sizes.begin() + 2, output_sizes.end());
  input_size_ = ElementCount(inputs);
  output_size_ = ElementCount(outputs);
  const Ints pads = window.PadsFor(inputs);
  for (int64_t i = 0; i < window.rank(); ++i) {
    axes_.push_back({inputs[i], outputs[i], window.kernel[i], window.strides[i], window.dilations[i], pads[i]});
  }

  // From the last output to the first, the taps that reach the input only rise. Taps that see nothing but padding,
  // of which an attribute can ask for any number, are never visited.
  const Axis& row = axes_.back();
  int64_t tap = 0;
  for (int64_t output = row.output - 1; output >= 0; --output) {
    const auto [first_tap, last_tap] = StepsInside(output * row.stride - row.pad, row.dilation, row.kernel, row.input);
    for (tap = std::max(tap, first_tap); tap < last_tap; ++tap) {
      const int64_t start = tap * row.dilation - row.pad;
      const auto [first, last] = StepsInside(start, row.stride, row.output, row.input);
      row_runs_.push_back({tap, start + first * row.stride, first, last - first});
    }
  }
}

std::pair<int64_t, int64_t> WindowWalk::StepsInside(int64_t start, int64_t step, int64_t count, int64_t size) {
  return {start >= 0 ? 0 : DivideUp(-start, step), start >= size ? 0 : std::min(count, DivideUp(size - start, step))};
}

}  // namespace opexpand::inline internal
