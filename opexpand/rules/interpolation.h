// Reads an image between its pixels.
#pragma once

#include <vector>

#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {

// The pixels along one axis that make up a sample. Positions are whole numbers in a float type.
struct Tap {
  Value position;
  Value weight;  // Absent means 1.
};
using Taps = std::vector<Tap>;

// Keys' cubic convolution kernel, with parameter a.
Value CubicWeight(Value distance, double a);
Taps LinearTaps(Value position);
Taps CubicTaps(Value position, double a);

// For each way to take one tap from every spatial axis, that pixel times its weights; outside the image, pixels are 0.
// The image is [batch, channels, spatial...]. The batch indices and all taps broadcast to one shape, and a result has
// that shape followed by the channels.
Values WeightedPixels(Value image, Value batch, const std::vector<Taps>& axes);
// Their sum.
Value Interpolate(Value image, Value batch, const std::vector<Taps>& axes);

}  // namespace opexpand::inline internal
