// The discrete Fourier transform as matrix products, at a cost well below quadratic for any length.
#pragma once

#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {

struct Complex {
  Value re;
  Value im;  // Absent for a real signal.
};

// The matrix exp(-2 pi i j k / length) for j < rows and k < columns. All three are int64 scalars.
Complex FourierMatrix(Value rows, Value columns, Value length, DType dtype);

// The first `bins` frequencies of the last axis of x, which is padded with zeros to a positive `length`.
Complex Fourier(const Complex& x, Value length, Value bins);

}  // namespace opexpand::inline internal
