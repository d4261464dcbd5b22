#include "opexpand/executor/factors.h"

#include <utility>

namespace opexpand::inline internal {
namespace {

// The cuts of a layout that lie outside its `inner` elements.
IndexSpace OuterCuts(const Layout& layout, int64_t count, int64_t inner) {
  IndexSpace space(count);
  for (const Layout::Axis axis : layout.axes()) {
    count /= axis.size;
    if (count > inner) space.Cut(count);
  }
  return space;
}

}  // namespace

std::optional<Factors> Factors::Of(const Call& call, const Layout& left, const std::optional<Layout>& right) {
  const MatMulWork dense = DenseMatMul(call);
  const int64_t columns = dense.sizes.back();
  Factors factors(ElementCount(dense.sizes) / columns);
  factors.depth_ = dense.depth;
  factors.columns_ = columns;
  factors.matrix_rows_ = dense.sizes[dense.sizes.size() - 2];
  const int64_t rows = factors.rows_.count();

  Ints sizes = dense.sizes;
  sizes.back() = dense.depth;
  const std::optional<Layout> all_left = left.Broadcast(call.Input(0).shape.sizes(), sizes);
  if (!all_left || !factors.rows_.AddOuterCuts(OuterCuts(*all_left, rows * dense.depth, dense.depth), dense.depth)) {
    return std::nullopt;
  }
  factors.left_ = *all_left;
  if (right) {
    Ints own = call.Input(1).shape.sizes();
    if (own.size() == 1) own.push_back(1);
    sizes[sizes.size() - 2] = dense.depth;
    sizes.back() = columns;
    factors.right_ = right->Broadcast(own, sizes);
    const int64_t matrix = dense.depth * columns;
    factors.rows_.Cut(factors.matrix_rows_);
    if (!factors.right_ || !factors.rows_.AddOuterCuts(OuterCuts(*factors.right_, ElementCount(sizes), matrix), matrix,
                                                       factors.matrix_rows_)) {
      return std::nullopt;
    }
  }
  MatMulWork work;
  factors.Describe(factors.rows_, work);
  return work.a.strides.empty() || (right && work.b.strides.empty()) ? std::nullopt : std::optional(factors);
}

Ints Factors::SizesFor(const IndexSpace& rows) const {
  Ints sizes = rows.count() > 1 ? rows.sizes() : Ints{1};
  sizes.push_back(columns_);
  return sizes;
}

// A view is left without strides if there are none.
void Factors::Describe(const IndexSpace& rows, MatMulWork& work) const {
  work.sizes = SizesFor(rows);
  work.depth = depth_;
  Ints sizes = work.sizes;
  sizes.back() = depth_;
  work.a = {0, left_.Strides(sizes).value_or(Ints()), left_.offset()};
  if (!right_) return;
  // It has one matrix for all of a matrix's rows.
  for (int64_t axis = std::ssize(sizes) - 2, left = matrix_rows_; left > 1; --axis) {
    left /= std::exchange(sizes[axis], 1);
  }
  sizes.push_back(columns_);
  work.b = {1, right_->Strides(sizes).value_or(Ints()), right_->offset()};
}

}  // namespace opexpand::inline internal
