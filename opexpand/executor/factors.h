// Where the factors of a MatMul lie, in a way that leaves open how its rows and its batch are cut into axes.
#pragma once

#include "opexpand/executor/layout.h"
#include "opexpand/executor/step.h"

namespace opexpand::inline internal {

class Factors {
 public:
  // The layouts are those of the call's operands; the second is absent if that is packed. Nullopt if strides can't
  // express them, which they always can for contiguous ones.
  static std::optional<Factors> Of(const Call& call, const Layout& left, const std::optional<Layout>& right);

  // Of the result, with the cuts that the factors need.
  const IndexSpace& rows() const { return rows_; }
  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  bool IsLeftDense() const { return left_ == Layout::Dense(rows_.count() * depth_); }

  // The result's sizes, for rows that have at least those cuts.
  Ints SizesFor(const IndexSpace& rows) const;
  // Sets the sizes, the depth and the views.
  void Describe(const IndexSpace& rows, MatMulWork& work) const;

 private:
  explicit Factors(int64_t rows) : rows_(rows) {}

  IndexSpace rows_;
  int64_t matrix_rows_ = 0;
  int64_t depth_ = 0;
  int64_t columns_ = 0;
  Layout left_;                  // Broadcast to all the rows.
  std::optional<Layout> right_;  // Broadcast to the whole batch.
};

}  // namespace opexpand::inline internal
