// Rounds a product's weights to codes.
#pragma once

#include "opexpand/arithmetic/lab.h"
#include "opexpand/quantize/weighted_product.h"

namespace opexpand::inline internal {

// The scale of each channel, and the code of largest magnitude.
struct WeightGrid {
  std::vector<float> scales;
  float largest_code;
};

// Both give float32 weights that are on the grid.
Tensor RoundToNearest(const WeightedProduct& product, const WeightGrid& grid);

// Chooses the codes one after another, so that each makes up for the roundings before it, and for how the inputs that
// the product will get differ from the exact ones. What is left on the mean is for a bias to correct, if it takes one.
class FeedbackRounder {
 public:
  explicit FeedbackRounder(const Lab& lab);

  Tensor Round(const WeightedProduct& product, const WeightGrid& grid, const Batch& inputs,
               const Batch& exact_inputs) const;

 private:
  // Of matrices for each group.
  Tensor Multiply(const Tensor& a, const Tensor& b, bool transposes_b) const;

  Runner plain_;
  Runner transposing_;
};

}  // namespace opexpand::inline internal
