// Where the elements of a view lie in the tensor that it views.
#pragma once

#include <optional>
#include <vector>

#include <boost/container/flat_set.hpp>

#include "opexpand/executor/size.h"

namespace opexpand::inline internal {

// A map from the row-major position of an element to its place in memory. It says nothing of the view's shape, so a
// Reshape leaves it as it is. Equal maps compare equal, since axes of size 1 are dropped and adjacent ones merged.
class Layout {
 public:
  struct Axis {
    Size size;
    Size stride;
    bool operator==(const Axis&) const = default;
  };

  struct Range {
    int64_t start;
    int64_t step;
    Size count;
  };

  static Layout Dense(const Size& count);

  const std::vector<Axis>& axes() const { return axes_; }
  const SizeSum& offset() const { return offset_; }
  bool contiguous() const { return axes_.empty() || (axes_.size() == 1 && axes_[0].stride == 1); }
  // Whether adjacent elements lie apart.
  bool IsScattered() const { return !axes_.empty() && axes_.back().stride.factor() > 0 && axes_.back().stride != 1; }
  // Whether it is broadcast along an axis.
  bool Repeats() const;
  // Whether it only reorders the elements of a dense tensor.
  bool IsPermutation() const;
  bool operator==(const Layout&) const = default;

  // These take the view's sizes, none of which is 0. Nullopt where strides can't express the result.
  std::optional<Layout> Transposed(const Sizes& sizes, const Ints& permutation) const;
  std::optional<Layout> Sliced(const Sizes& sizes, const std::vector<Range>& ranges) const;
  std::optional<Layout> Broadcast(const Sizes& sizes, const Sizes& new_sizes) const;
  // Each element `times` times in a row.
  Layout Repeated(const Size& times) const;

  // One stride for each of `sizes`. Nullopt if one of those axes is not evenly spaced in memory.
  std::optional<Sizes> Strides(const Sizes& sizes) const;

 private:
  using Axes = std::vector<Axis>;

  void Append(const Axis& inner);
  // For each of `sizes`, the axes that make it up, outermost first.
  std::optional<std::vector<Axes>> Split(const Sizes& sizes) const;

  Axes axes_;
  SizeSum offset_;
};

// The coarsest shape in which each of several layouts of one element count has plain strides.
class IndexSpace {
 public:
  explicit IndexSpace(const Size& count) : cuts_{1, count} {}

  const Size& count() const { return *cuts_.rbegin(); }
  // Makes the innermost `count` elements whole axes.
  void Cut(const Size& count) { cuts_.insert(count); }
  void Add(const Layout& layout);

  // For the rows of a product: takes the cuts of a space that has `inner` elements for each `repeats` of this one's.
  // Returns false if one lies within those, or no shape is left.
  bool AddOuterCuts(const IndexSpace& other, const Size& inner, const Size& repeats = 1);

  // False if no shape serves them all, as for 2 x 3 with 3 x 2.
  bool exists() const;
  // Whether its shape serves all the layouts that the other's does.
  bool Refines(const IndexSpace& other) const;
  Sizes sizes() const;
  // How many axes the innermost `count` elements span.
  int RankOf(const Size& count) const;

 private:
  boost::container::flat_set<Size> cuts_;  // The products of the trailing sizes.
};

}  // namespace opexpand::inline internal
