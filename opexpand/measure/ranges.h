// How large a result's data is: as a whole, and in each part that has a range of its own.
#pragma once

#include <vector>

#include "opexpand/ir/tensor.h"

namespace opexpand::inline internal {

// Of the magnitudes below the limit.
double LargestBelow(const Tensor& tensor, double limit);
// The same, without a mask's fills, which stand far above all else and say nothing of it.
double LargestOfData(const Tensor& tensor, double limit);

// A slice along any axis that is far smaller than the whole, as a detector's scores are beside its boxes, has not
// inherited the errors of the large elements.
class OwnRanges {
 public:
  OwnRanges() = default;
  OwnRanges(const Tensor& tensor, double largest);

  // The share of the whole's absolute tolerance that is due to the element; 1 outside of such slices.
  double ShareAt(int64_t index) const;

 private:
  struct Axis {
    int64_t stride;
    std::vector<double> shares;
  };
  std::vector<Axis> axes_;
};

}  // namespace opexpand::inline internal
