// The emitter's methods for sizes, reductions and data movement.
#include <algorithm>
#include <tuple>
#include <utility>

#include "opexpand/emitter/emitter.h"
#include "opexpand/infer/collectives.h"

namespace opexpand {
namespace {

// A range of axes as Python slices it.
std::pair<int64_t, int64_t> ClampRange(int64_t begin, int64_t end, int64_t rank) {
  const auto clamp = [rank](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  return {clamp(begin), std::max(clamp(begin), clamp(end))};
}

}  // namespace

Value Emitter::List(const IntList& list) {
  Values parts;
  Ints run;  // Known integers since the last part.
  const auto end_run = [&] {
    if (!run.empty()) parts.push_back(Constant(Tensor::FromInts(std::exchange(run, {}))));
  };
  for (const Operand& item : list.items) {
    if (item.kind == Operand::Kind::kFloat) Decline("a list of integers can't hold {}", item.real);
    if (item.kind != Operand::Kind::kValue) {
      run.push_back(item.integer);
    } else if (const std::optional<Ints> known = item.value.abstract().ints()) {
      run.insert(run.end(), known->begin(), known->end());
    } else {
      end_run();
      const Value part = Cast(item, DType::kInt64);
      parts.push_back(part.shape() == Shape::Scalar() ? Reshape(part, {1}) : part);
    }
  }
  end_run();
  return parts.empty() ? Constant(Tensor::FromInts({})) : Concat(parts, 0);
}

Value Emitter::ShapeOf(Value x, int64_t begin, int64_t end) {
  if (x.shape().has_rank()) {
    std::tie(begin, end) = ClampRange(begin, end, x.rank());
    const Shape part = Dims(x.shape().dims().begin() + begin, x.shape().dims().begin() + end);
    if (part.is_static()) return List(part.sizes());
  }
  const Value shape = Emit("Shape", {x});
  return begin == 0 && end == kEnd ? shape : Slice(shape, 0, begin, end);
}

Value Emitter::SizeOf(Value x, int64_t begin, int64_t end) {
  if (!x.shape().has_rank()) return ReduceProd(ShapeOf(x, begin, end), {0}, false);
  std::tie(begin, end) = ClampRange(begin, end, x.rank());
  Value fixed = Cast(1, DType::kInt64);
  Value dynamic = fixed;
  for (int64_t axis = begin; axis < end; ++axis) {
    Value& product = x.dim(axis).is_static() ? fixed : dynamic;
    product = product * x.size(axis);
  }
  return dynamic * fixed;
}

Value Emitter::Softmax(Value x, int64_t axis) { return Emit("Softmax", {x}, {{"axis", axis}}); }

Value Emitter::Reduce(std::string_view op, Value x, const Ints& axes, bool keepdims) {
  if (axes.empty()) {
    return ops_.Get(op)->traits.contains(OpTrait::kKeepsSoleOperand) ? x : Emit(op, {x}, {{"noop_with_empty_axes", 1}});
  }
  // ONNX Runtime ignores a negative axis when the input is empty.
  const Value listed = List(x.shape().has_rank() ? NormalizeAxes(axes, x.rank()) : axes);
  return Emit(op, {x, listed}, keepdims ? Attributes() : Attributes{{"keepdims", 0}});
}

Value Emitter::ArgMax(Value x, int64_t axis, bool keepdims) {
  return Emit("ArgMax", {x}, {{"axis", axis}, {"keepdims", keepdims}});
}

Value Emitter::CumSum(Value x, int64_t axis, bool exclusive, bool reverse) {
  return Emit("CumSum", {x, Cast(axis, DType::kInt64)}, {{"exclusive", exclusive}, {"reverse", reverse}});
}

Value Emitter::Reshape(Value x, const IntList& shape) {
  const Value sizes = List(shape);
  const std::optional<Dims>& known = sizes.abstract().elements;
  const bool never_zero = known && std::ranges::none_of(*known, [](const Dim& size) { return size.MayBe(0); });
  return Emit("Reshape", {x, sizes}, never_zero ? Attributes() : Attributes{{"allowzero", 1}});
}

Value Emitter::ReshapeAxes(Value x, int64_t begin, int64_t end, const IntList& sizes) {
  if (x.shape().has_rank()) std::tie(begin, end) = ClampRange(begin, end, x.rank());
  return Reshape(x, IntList(ShapeOf(x, 0, begin)) + sizes + (end == kEnd ? IntList() : ShapeOf(x, end)));
}

Value Emitter::MergeAxes(Value x, int64_t begin, int64_t end) {
  if (x.shape().has_rank()) {
    std::tie(begin, end) = ClampRange(begin, end, x.rank());
    if (end - begin == 1) return x;
  }
  return ReshapeAxes(x, begin, end, {SizeOf(x, begin, end)});
}

Value Emitter::Squeeze(Value x, const Ints& axes) { return axes.empty() ? x : Emit("Squeeze", {x, List(axes)}); }
Value Emitter::Unsqueeze(Value x, const Ints& axes) { return axes.empty() ? x : Emit("Unsqueeze", {x, List(axes)}); }

Value Emitter::Transpose(Value x, const Ints& permutation) {
  if (permutation.empty()) return x;
  return Emit("Transpose", {x}, {{"perm", NormalizeAxes(permutation, std::ssize(permutation))}});
}

Value Emitter::SwapAxes(Value x, int64_t a, int64_t b) {
  Ints permutation = AxisRange(0, x.rank());
  std::swap(permutation[NormalizeAxis(a, x.rank())], permutation[NormalizeAxis(b, x.rank())]);
  return Transpose(x, permutation);
}

Value Emitter::MoveAxis(Value x, int64_t from, int64_t to) {
  Ints permutation = AxisRange(0, x.rank());
  from = NormalizeAxis(from, x.rank());
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + NormalizeAxis(to, x.rank()), from);
  return Transpose(x, permutation);
}

Value Emitter::Slice(Value x, int64_t axis, Operand begin, Operand end, int64_t step) {
  if (x.shape().has_rank()) axis = NormalizeAxis(axis, x.rank());
  return Emit("Slice", {x, List({begin}), List({end}), List({axis}), step == 1 ? Value() : List({step})});
}

Value Emitter::Concat(const Values& parts, int64_t axis) { return Emit("Concat", parts, {{"axis", axis}}); }

Value Emitter::Pad(Value x, int64_t axis, Operand before, Operand after, Operand fill) {
  IntList pads = Ints(2 * x.rank(), 0);
  axis = NormalizeAxis(axis, x.rank());
  pads.items[axis] = before;
  pads.items[x.rank() + axis] = after;
  const bool zero = fill.kind != Operand::Kind::kValue && fill.integer == 0 && fill.real == 0;
  return Emit("Pad", {x, List(pads), zero ? Value() : CastLike(fill, x)});
}

Value Emitter::Gather(Value x, Operand indices, int64_t axis) {
  const Value typed = indices.kind == Operand::Kind::kValue ? indices.value : Cast(indices, DType::kInt64);
  return Emit("Gather", {x, typed}, axis == 0 ? Attributes() : Attributes{{"axis", axis}});
}

Value Emitter::GatherElements(Value x, Value indices, int64_t axis) {
  return Emit("GatherElements", {x, indices}, {{"axis", x.shape().has_rank() ? NormalizeAxis(axis, x.rank()) : axis}});
}

Values Emitter::Broadcast(const Values& tensors, int64_t root_rank, const std::string& group) {
  const BroadcastOp op = {root_rank, group};
  return EmitMany(BroadcastOp::kName, tensors, op.attributes(), tensors.size());
}

}  // namespace opexpand
