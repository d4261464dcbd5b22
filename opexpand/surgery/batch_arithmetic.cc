// Batches elementwise ops, reductions and products of matrices.
#include <algorithm>

#include "opexpand/ops/queries.h"
#include "opexpand/surgery/batch_rules.h"

namespace opexpand::batching {
namespace {

using enum OpTrait;

bool IsOne(const Dim& dim) { return dim.Is(1); }

// Whether the operand, aligned to the right of that rank, has only sizes of 1 before the axis.
bool IsFlatBefore(const Rows& x, int64_t axis, int64_t rank) {
  const Dims& dims = x.row.dims();
  return std::all_of(dims.begin(), dims.begin() + std::max<int64_t>(axis - rank + x.rank(), 0), IsOne);
}

// Runs an op whose inputs `indices` broadcast with each other, but for their last `own_axes`. The batch can stay merged
// with an axis along which all that varies has the result's size, and all that is shared has a size of 1.
RowsList Broadcasting(const Step& step, const std::vector<size_t>& indices, int64_t own_axes) {
  const Shape& result = step.OutputRow();
  const int64_t rank = result.rank();
  RowsList operands;
  for (const size_t index : indices) {
    const Rows& x = step.inputs[index];
    operands.push_back(x.varies() ? step.batch.Raised(x, rank) : x);
  }
  const bool varies_alone = std::ranges::count_if(operands, &Rows::varies) == 1;
  Frame frame = Frame::Before(Largest(operands), rank - own_axes);
  for (const Rows& x : operands) {
    const int64_t axis = frame.place - rank + x.rank();
    frame.apart = frame.apart || (x.varies() ? !varies_alone && !ProvablyEqual(x.row[axis], result[axis])
                                             : axis >= 0 && !x.row[axis].Is(1));
  }
  std::map<size_t, Value> changed;
  for (size_t i = 0; i < indices.size(); ++i) {
    const Rows& x = operands[i];
    const bool needs_gap = frame.apart && !IsFlatBefore(x, frame.place, rank);
    changed[indices[i]] = x.varies()  ? frame.Of(step.batch, x)
                          : needs_gap ? step.e.Unsqueeze(x.value, {frame.place - rank + x.rank()})
                                      : x.value;
  }
  return step.Results(frame, step.Again(changed));
}

bool IsOneNumber(const Step& step, size_t index) {
  return !step.Has(index) || (step.inputs[index].row.element_count().Is(1) && step.inputs[index].rank() <= 1);
}

RowsList Elementwise(const Step& step) {
  std::vector<size_t> data;
  bool is_per_axis = false;
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (i < DataInputCount(step.call)) {
      data.push_back(i);
    } else if (step.Shared(i).present() && !IsOneNumber(step, i)) {
      if (step.inputs[i].rank() != 1 || step.op.IntOr("block_size", 0) != 0) Decline("its parameters are for blocks");
      is_per_axis = true;
    }
  }
  return is_per_axis ? AlongAxis(step) : Broadcasting(step, data, 0);
}

// Only its second input broadcasts.
RowsList PRelu(const Step& step) {
  if (!step.inputs[0].varies()) Decline("only its slope differs from row to row");
  return Elementwise(step);
}

// Each row draws numbers of its own, even from a shared input.
RowsList RandomLike(const Step& step) {
  const Frame frame = Frame::Avoiding(step.inputs[0], {});
  return step.Results(frame, step.Again({{0, frame.Of(step.batch, step.inputs[0])}}));
}

RowsList AlongLastAxes(const Step& step) {
  for (size_t i = 1; i < step.inputs.size(); ++i) {
    if (step.Has(i) && !IsFlatBefore(step.inputs[i], step.Axis(step.op.Int("axis")), step.inputs[0].rank())) {
      Decline("its parameters differ along the first axes");
    }
  }
  return AlongAxis(step);
}

RowsList Reduce(const Step& step) {
  const Rows& x = step.inputs[0];
  Ints axes = step.Has(1) ? NormalizeAxes(step.FixedInts(1), x.rank()) : Ints();
  if (axes.empty() && !step.op.Flag("noop_with_empty_axes")) axes = AxisRange(0, x.rank());
  const Frame frame = Frame::Avoiding(x, axes);
  const bool keeps_axes = step.op.Flag("keepdims");
  const Value reduced = step.e.Reduce(step.op.name(), frame.Of(step.batch, x), frame.Axes(axes), keeps_axes);
  return step.Results(keeps_axes ? frame : frame.Without(axes), reduced);
}

// Its axis is input 1.
RowsList Cumulative(const Step& step) {
  const int64_t axis = step.Axis(step.FixedInts(1).at(0));
  const Frame frame = Frame::Avoiding(step.inputs[0], {axis});
  const Value moved = step.e.Cast(frame.Axis(axis), DType::kInt64);
  return step.Results(frame, step.Again({{0, frame.Of(step.batch, step.inputs[0])}, {1, moved}}));
}

// For an op that acts on the last axes of input 0, and treats all before them alike.
template <int64_t Count>
RowsList OnLastAxes(const Step& step) {
  const Frame frame = Frame::Before(step.inputs[0], step.inputs[0].rank() - Count);
  return step.Results(frame, step.Again({{0, frame.Of(step.batch, step.inputs[0])}}));
}

// The first factor is input 0. Any other inputs are scales and zero points, which for weights may be per column.
RowsList Product(const Step& step) {
  const std::vector<ByteWeights>& bytes = step.op.traits().byte_weights;
  const size_t second = bytes.empty() ? 1 : bytes[0].codes;
  const Rows& a = step.inputs[0];
  const Rows& b = step.inputs[second];
  const bool has_weights = !b.varies() && b.rank() <= 2;
  for (size_t i = 1; i < step.inputs.size(); ++i) {
    if (i == second || !step.Shared(i).present() || IsOneNumber(step, i)) continue;
    const bool is_of_second = i == bytes.at(0).zero_point || (i == second + 1 && !step.op.Is(kSumsBytes));
    if (!has_weights || !is_of_second) Decline("it has several scales or zero points");
  }
  if (has_weights) return OnLastAxes<1>(step);
  if (a.rank() > 1 && b.rank() > 1) return Broadcasting(step, {0, second}, 2);
  return step.through([&](Emitter& e, const Op& op) {
    Values inputs = op.Inputs();
    if (a.rank() == 1) inputs[0] = e.Unsqueeze(inputs[0], {0});
    if (b.rank() == 1) inputs[second] = e.Unsqueeze(inputs[second], {1});
    const Value product = e.Emit(op.name(), inputs, op.attributes());
    return e.Squeeze(product, a.rank() > 1 ? Ints{-1} : b.rank() > 1 ? Ints{-2} : Ints{-2, -1});
  });
}

RowsList Gemm(const Step& step) {
  const Rows& a = step.inputs[0];
  if (step.op.Flag("transA") || a.rank() != 2 || (step.Has(2) && !IsFlatBefore(step.inputs[2], 1, 2))) {
    Decline("the rows of its first factor are not treated alike");
  }
  const Shape& result = step.OutputRow();
  if (a.place != 1 || !a.row.is_static() || !result.is_static()) {
    return step.Results({}, step.Again({{0, step.batch.Merged(a, 0)}}));
  }
  // Each of a row's vectors is followed by those of the other rows. Their order does not matter to a product.
  const Value vectors = step.batch.Viewed(a.value, a.row, 0).value;
  return {step.batch.Viewed(step.Again({{0, vectors}})[0], result, 1)};
}

}  // namespace

BatchRule ArithmeticRule(const Operation& op) {
  static const std::map<std::string_view, BatchRule> kRules = {
      {"ArgMax", AlongAxis},
      {"ArgMin", AlongAxis},
      {"Bernoulli", RandomLike},
      {"CumProd", Cumulative},
      {"CumSum", Cumulative},
      {"Det", OnLastAxes<2>},
      {"Gemm", Gemm},
      {"Hardmax", AlongAxis},
      {"LpNormalization", AlongAxis},
      {"MatMul", Product},
      {"MatMulInteger", Product},
      {"PRelu", PRelu},
      {"QLinearMatMul", Product},
      {"RandomNormalLike", RandomLike},
      {"RandomUniformLike", RandomLike},
      {"TopK", AlongAxis},
      {"Trilu", OnLastAxes<2>},
      {"com.microsoft.MatMulBnb4", OnLastAxes<1>},
      {"com.microsoft.MatMulNBits", OnLastAxes<1>},
  };
  if (const auto found = kRules.find(op.name()); found != kRules.end()) return found->second;
  if (op.effect() != Effect::kPure) return nullptr;
  if (op.Is(kElementwise) || op.Is(kReinterpretsBits)) return Elementwise;
  if (op.Is(kAlongAxis)) return AlongAxis;
  if (op.Is(kAlongLastAxes)) return AlongLastAxes;
  return op.Is(kReduces) && op.signature().standard ? Reduce : nullptr;
}

}  // namespace opexpand::batching
