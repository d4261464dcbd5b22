// The sizes in a plan, which are numbers times unknowns. A run's inputs give each unknown a value of 2 or more.
#pragma once

#include <compare>
#include <optional>
#include <span>
#include <vector>

#include <boost/container/small_vector.hpp>

#include "opexpand/ir/shape.h"

namespace opexpand::inline internal {

// The value of each unknown.
using Unknowns = Ints;

// What holds of two sizes holds for all values of the unknowns. Their order agrees with Divides().
class Size {
 public:
  using Indices = boost::container::small_vector<int, 4>;

  Size(int64_t number = 0) : factor_(number) {}
  Size(int64_t factor, Indices unknowns);

  int64_t factor() const { return factor_; }
  const Indices& unknowns() const { return unknowns_; }
  bool is_fixed() const { return unknowns_.empty(); }
  bool is_unknown() const { return factor_ == 1 && unknowns_.size() == 1; }

  // Throws on overflow.
  int64_t At(const Unknowns& values) const;
  Dim ToDim() const;
  bool Divides(const Size& multiple) const;

  friend Size operator*(const Size& a, const Size& b);
  // `b` divides `a`.
  friend Size operator/(const Size& a, const Size& b);
  friend std::strong_ordering operator<=>(const Size& a, const Size& b);
  bool operator==(const Size&) const = default;

 private:
  int64_t factor_;
  Indices unknowns_;  // Sorted.
};

using Sizes = std::vector<Size>;

// For a shape that was made of sizes.
Sizes SizesOf(const Shape& shape);
Shape ShapeOf(const Sizes& sizes);
Size ProductOf(std::span<const Size> sizes);
Ints ValuesOf(const Sizes& sizes, const Unknowns& values);

class SizeSum {
 public:
  SizeSum() = default;
  explicit SizeSum(const Size& term) { *this += term; }
  // Nullopt unless the dim is fixed, or has a formula with no fraction. Its symbols come from Size::ToDim().
  static std::optional<SizeSum> Of(const Dim& dim);

  const Sizes& terms() const { return terms_; }
  int64_t At(const Unknowns& values) const;
  SizeSum& operator+=(const Size& term);
  SizeSum Times(int64_t factor) const;
  auto operator<=>(const SizeSum&) const = default;

 private:
  Sizes terms_;  // By their unknowns. None is 0.
};

}  // namespace opexpand::inline internal
