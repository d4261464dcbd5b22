#include "opexpand/ops/scaling.h"

#include <algorithm>

#include "opexpand/ir/shape.h"

namespace opexpand::inline internal {

namespace {

using enum OpTrait;

constexpr Interval kAnyCount = {0, Interval::kEndless};

Interval SizesOf(const Dim& dim) {
  return {static_cast<double>(dim.min()),
          dim.max() == Dim::kUnbounded ? Interval::kEndless : static_cast<double>(dim.max())};
}

Interval ReducedCount(const Call& call, const Shape& shape) {
  const std::optional<Ints> axes = call.Has(1) ? call.Input(1).ints() : Ints();
  if (!axes) return {0, std::max(1.0, SizesOf(shape.element_count()).high)};
  if (axes->empty()) return call.op.Flag("noop_with_empty_axes") ? Interval::Of(1) : SizesOf(shape.element_count());
  Interval count = Interval::Of(1);
  for (const int64_t axis : *axes) {
    count = count * (axis >= -shape.rank() && axis < shape.rank() ? SizesOf(shape[axis]) : kAnyCount);
  }
  return count;
}

}  // namespace

bool HandsOn(const Operation& op) { return op.Is(kMovesData) || op.Is(kCasts) || op.Is(kSelects); }

bool IsSquare(const Call& call) {
  return call.op.Is(kMultiplies) && call.inputs.size() == 2 && call.inputs[0] == call.inputs[1];
}

std::optional<double> DegreeOf(const Call& call) {
  const Operation& op = call.op;
  if (op.Is(kMovesData) || (op.Is(kCasts) && call.Input(0).dtype == call.Output(0).dtype)) return 1;
  if (IsSquare(call)) return 2;
  // A scatter that multiplies.
  if (const Attribute* reduction = op.Find("reduction"); reduction != nullptr && *reduction == Attribute("mul"))
    return std::nullopt;
  if (!op.Is(kGrowsFast) || !op.Is(kBroadcasts) || !call.Has(1)) return op.traits().degree;
  const Tensor& exponent = call.Input(1).constant;
  return exponent && exponent.element_count() == 1 ? std::optional(exponent.DoubleAt(0)) : std::nullopt;
}

Interval TermsOf(const Call& call) {
  const Operation& op = call.op;
  if (!call.Has(0)) return kAnyCount;
  const Shape& shape = call.Input(op.Is(kAppliesWeights) && !op.Is(kMultipliesMatrices) ? 1 : 0).shape;
  if (!shape.has_rank()) return kAnyCount;
  if (op.Is(kReduces)) return ReducedCount(call, shape);
  if (op.Is(kMultipliesMatrices) && shape.rank() > 0) {
    return SizesOf(shape[op.IntOr("transA", 0) != 0 && shape.rank() > 1 ? -2 : -1]);
  }
  Dim most = shape.element_count();
  if (op.Is(kConvolves) && shape.rank() > 0)
    most = Shape(Dims(shape.dims().begin() + 1, shape.dims().end())).element_count();
  return {0, SizesOf(most).high};
}

bool IsHeavy(const Call& call) {
  constexpr int64_t kFewTerms = 8;
  constexpr int64_t kSmallTable = 1024;
  if (call.op.Is(kAppliesWeights)) return TermsOf(call).high > kFewTerms;
  const auto is_large = [](const Abstract* input) {
    return input != nullptr && input->constant && input->constant.element_count() > kSmallTable;
  };
  return !call.op.Is(kElementwise) && !HandsOn(call.op) && std::ranges::any_of(call.inputs, is_large);
}

}  // namespace opexpand::inline internal
