// Chooses a value's grid by the error that it leaves in what is made of the value.
#pragma once

#include "opexpand/quantize/stepper.h"

namespace opexpand::inline internal {

class RangeSearch {
 public:
  // It borrows both. One that `is_bold` gives up outliers wherever that serves the rest, as seen through a
  // normalisation too.
  RangeSearch(const Model& model, const Lab& lab, bool is_bold = false);

  // With `heeds_readers`, the range ends where the activation function, softmax or normalisation after it stops caring.
  Grid Choose(ValueId id, const Batch& batch, DType dtype, bool symmetric, bool heeds_readers) const;

 private:
  // The nodes that compute from the value and constants alone, and what others read of them.
  struct Sequel {
    std::vector<NodeId> nodes;
    ValueIds exits;
    bool is_pointwise = true;  // It is one function of a number.
  };

  Sequel SequelOf(ValueId id) const;
  Tensor Tabulate(ValueId id, const Sequel& sequel, const Tensor& points) const;
  Grid DrawInByRuns(const Sequel& sequel, const Batch& batch, const Grid& start) const;

  const Model& model_;
  const Graph& graph_;
  const Lab& lab_;
  bool is_bold_;
  std::vector<std::vector<NodeId>> readers_;
};

}  // namespace opexpand::inline internal
