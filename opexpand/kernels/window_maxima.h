// The maxima of one row of windows, over an image that lies channels last.
#pragma once

#include <span>

#include "opexpand/ir/dtype.h"

namespace opexpand::pooling {

// The taps of one result's window that see the input, as positions from `first` to before `end`. There is at least one.
struct TapSpan {
  int64_t first;
  int64_t end;
};

struct WindowRow {
  const void* image;
  int64_t width;
  int64_t channels;
  TapSpan down;
  std::span<const TapSpan> across;
  void* maxima;
};

// For float32, int8 and uint8. A NaN in a window wins.
void FindMaxima(DType dtype, const WindowRow& row);

}  // namespace opexpand::pooling
