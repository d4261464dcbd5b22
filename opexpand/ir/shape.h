// A list of dims, or an unknown rank.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "opexpand/ir/dim.h"

namespace opexpand {

using Ints = std::vector<int64_t>;

class Shape {
 public:
  // Unknown rank.
  Shape() = default;
  // Throws above limits::kRank.
  Shape(Dims dims);
  static Shape Scalar() { return Dims{}; }
  static Shape OfRank(int64_t rank);
  static Shape OfSizes(std::span<const int64_t> sizes) { return Dims(sizes.begin(), sizes.end()); }

  bool has_rank() const { return dims_.has_value(); }
  bool is_static() const;
  // These throw if the rank is unknown.
  const Dims& dims() const;
  int64_t rank() const { return std::ssize(dims()); }
  // A negative axis counts from the end.
  const Dim& operator[](int64_t axis) const;
  // Throws unless static.
  Ints sizes() const;
  Dim element_count() const;

  bool operator==(const Shape&) const = default;

 private:
  std::optional<Dims> dims_;
};

bool ProvablyEqual(const Shape& a, const Shape& b);
Shape Either(const Shape& a, const Shape& b);
std::optional<Shape> Both(const Shape& a, const Shape& b);

// "[batch,seq,32]", or "[...]" for an unknown rank.
std::string ToString(const Shape& shape);

// Counts a negative axis from the end. Throws if it is outside the rank.
int64_t NormalizeAxis(int64_t axis, int64_t rank);
// The same for each axis, keeping their order. Throws if one comes twice.
Ints NormalizeAxes(Ints axes, int64_t rank);
// begin, begin + 1, ..., end - 1.
Ints AxisRange(int64_t begin, int64_t end);
// The product of the sizes. Throws on a negative one, and above limits::kElements.
int64_t ElementCount(std::span<const int64_t> sizes);
// The strides, in elements, of a row-major tensor.
Ints DenseStrides(std::span<const int64_t> sizes);

}  // namespace opexpand
