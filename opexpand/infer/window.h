// The sliding window of a convolution or pool: its attributes, checked, and the sizes and padding that follow.
#pragma once

#include <utility>

#include "opexpand/ir/operation.h"

namespace opexpand::inline internal {

enum class AutoPad { kNotSet, kValid, kSameUpper, kSameLower };

// Axes count the spatial ones only.
struct Window {
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pads;  // As the attribute: all beginnings, then all ends. Zeros unless auto_pad is kNotSet; see Padding().
  AutoPad auto_pad = AutoPad::kNotSet;
  bool ceil_mode = false;

  // Reads strides, dilations, pads, auto_pad and ceil_mode, where the op has them. `kernel` is kernel_shape for a pool,
  // and the spatial sizes of the weights for a convolution. Throws on a wrong length or value.
  static Window Of(const Operation& op, Ints kernel);

  int64_t rank() const { return std::ssize(kernel); }
  // How many input positions one window spans.
  int64_t Extent(int64_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  // The number of windows. Throws if the input is certainly too small.
  Dim OutputSize(int64_t axis, const Dim& input) const;
  // Before and after the input, with auto_pad resolved. Under ceil_mode the last window may reach beyond it.
  std::pair<Dim, Dim> Padding(int64_t axis, const Dim& input) const;
  // Padding() for all axes of a fixed input, laid out as `pads`.
  Ints PadsFor(const Ints& spatial_sizes) const;
};

}  // namespace opexpand::inline internal
