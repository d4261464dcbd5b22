// Convolutions and pools in parts, for a backend that takes fewer axes, shorter ones, or no such op.
#include <algorithm>

#include "opexpand/emitter/helpers.h"
#include "opexpand/rules/families.h"
#include "opexpand/rules/operands.h"
#include "opexpand/rules/windows.h"

namespace opexpand::inline internal {
namespace {

constexpr int64_t kMostSlices = 1024;

// The op's attributes for a window over the spatial axes [begin, end), and then `idle` axes that it leaves as they are.
Attributes ForAxes(const Op& op, const Window& window, int64_t begin, int64_t end, size_t idle = 0) {
  const auto part = [&](const Ints& list, int64_t offset, int64_t neutral) {
    Ints values(list.begin() + offset + begin, list.begin() + offset + end);
    values.insert(values.end(), idle, neutral);
    return values;
  };
  Attributes attributes = op.attributes();
  attributes.Set("kernel_shape", part(window.kernel, 0, 1)).Set("strides", part(window.strides, 0, 1));
  if (op.HasAttr("dilations")) attributes.Set("dilations", part(window.dilations, 0, 1));
  if (window.auto_pad != AutoPad::kNotSet) return attributes.Erase("pads");
  Ints pads = part(window.pads, 0, 0);
  std::ranges::copy(part(window.pads, window.rank(), 0), std::back_inserter(pads));
  return attributes.Set("pads", pads);
}

// For each tap of the window's axis, what it reads in all windows. The elements lie along the axis `along` of x.
Values TapSlices(Value x, int64_t along, const Window& window, int64_t axis) {
  Emitter& e = x.emitter();
  if (window.kernel[axis] > kMostSlices) Decline("it would take more than {} slices", kMostSlices);
  const auto [before, after] = window.Padding(axis, x.dim(along));
  if (!before.is_static() || !after.is_static()) Decline("its padding depends on a size that is not fixed");
  const Value padded = e.Pad(x, along, before.size(), after.size());
  Values slices;
  for (int64_t begin = 0; begin < window.Extent(axis); begin += window.dilations[axis]) {
    const int64_t later = window.Extent(axis) - 1 - begin;
    slices.push_back(e.Slice(padded, along, begin, later == 0 ? Emitter::kEnd : -later, window.strides[axis]));
  }
  return slices;
}

// The planes of the result join the batch, and the planes that each of them reads join the channels.
Value ConvolvePlanes(Emitter& e, const Op& op) {
  const Window window = WindowOf(op);
  if (window.rank() < 3) Decline("it has no third spatial axis");
  const Value x = op.Input(0);
  const Values taps = TapSlices(e.MergeAxes(x, 3), 2, window, 0);
  const Value depth = taps[0].size(2);
  const Value channels = x.size(1) * window.kernel[0];
  const Value stacked = e.Reshape(e.Concat(taps, 2), {x.size(0), channels, depth, taps[0].size(3)});
  const Value planes = e.Reshape(e.SwapAxes(stacked, 1, 2), {x.size(0) * depth, channels, e.ShapeOf(x, 3)});
  const Value y =
      e.Emit("Conv", {planes, e.MergeAxes(op.Input(1), 1, 3), op.Input(2)}, ForAxes(op, window, 1, window.rank()));
  const Value apart = e.Reshape(y, {x.size(0), depth, y.size(1), e.SizeOf(y, 2)});
  return e.Reshape(e.SwapAxes(apart, 1, 2), {x.size(0), y.size(1), depth, e.ShapeOf(y, 2)});
}

// A maximum, a mean or a norm over a box is that over its planes of those within each plane.
Value PoolPlanes(Emitter& e, const Op& op) {
  const Window window = WindowOf(op);
  if (window.rank() < 3 || op.Wants(1)) Decline("it has no third spatial axis, or gives indices");
  const Value x = op.Input(0);
  const Value within = e.Emit(op.name(), {e.MergeAxes(x, 1, 3)}, ForAxes(op, window, 1, window.rank()));
  const Value columns = e.Reshape(within, {e.ShapeOf(x, 0, 3), e.SizeOf(within, 2)});
  const bool is_flat =
      window.kernel[0] == 1 && window.strides[0] == 1 && window.pads[0] + window.pads[window.rank()] == 0;
  const Value across = is_flat ? columns : e.Emit(op.name(), {columns}, ForAxes(op, window, 0, 1, 1));
  return e.ReshapeAxes(across, 3, 4, e.ShapeOf(within, 2));
}

// The taps of one axis after the other are stacked, which takes as many slices as the kernel's sizes add up to.
Value ConvolveByMultiplying(Emitter& e, const Op& op) {
  const Window window = WindowOf(op);
  const Value x = op.Input(0);
  const Value weights = op.Input(1);
  const int64_t groups = Positive(op, "group");
  Value columns = e.ReshapeAxes(x, 0, 2, {e.SizeOf(x, 0, 2), 1});
  for (int64_t axis = window.rank() - 1; axis >= 0; --axis) {
    columns = e.Concat(TapSlices(columns, axis + 2, window, axis), 1);
  }
  const IntList each_group = groups > 1 ? IntList{groups} : IntList();
  const Value depth = e.SizeOf(weights, 1);
  const Value product =
      e.MatMul(e.Reshape(weights, each_group + IntList{weights.size(0) / groups, depth}),
               e.Reshape(columns, IntList{x.size(0)} + each_group + IntList{depth, e.SizeOf(columns, 2)}));
  const Value y = e.Reshape(product, {x.size(0), weights.size(0), e.ShapeOf(columns, 2)});
  return op.Has(2) ? y + PerChannel(op.Input(2), y) : y;
}

Value ConvolveEverywhere(Emitter& e, const Op& op) {
  const Window window = WindowOf(op);
  if (std::ranges::max(window.strides) == 1) Decline("its strides are 1 already");
  Value y = e.Emit("Conv", op.Inputs(),
                   WithPads(op, window, PadsOf(window, op.Input(0))).Set("strides", Ints(window.rank(), 1)));
  for (int64_t axis = 0; axis < window.rank(); ++axis) y = e.Slice(y, axis + 2, 0, Emitter::kEnd, window.strides[axis]);
  return y;
}

// Emits the op on pieces of its operands, none of which has an axis that is too long.
class Pieces {
 public:
  Pieces(Emitter& e, const Op& op, int64_t longest) : e_(e), op_(op), window_(WindowOf(op)), longest_(longest) {}

  Value Emit() {
    if (op_.Wants(1) || (window_.ceil_mode && window_.auto_pad != AutoPad::kNotSet)) {
      Decline("it gives indices, or has ceil_mode beside auto_pad");
    }
    const Value y = Of({op_.Input(0), op_.Input(1), op_.Input(2), PadsOf(window_, op_.Input(0))});
    if (count_ == 1) Decline("no axis is known to be longer than {}", longest_);
    return y;
  }

 private:
  struct Piece {
    Value x;
    Value weights;  // Absent for a pool.
    Value bias;
    Ints pads;
  };
  using Cut = std::function<Piece(int64_t begin, int64_t end)>;

  bool IsLong(const Dim& size) const { return size.is_static() && size.size() > longest_; }

  Value Of(const Piece& whole) {
    const Value x = whole.x;
    for (int64_t axis = 0; axis < window_.rank(); ++axis) {
      const Dim padded = x.dim(axis + 2) + (whole.pads[axis] + whole.pads[axis + window_.rank()]);
      if (IsLong(padded)) return OfWindows(whole, axis);
    }
    if (IsLong(x.dim(0))) return OfIndependent(whole, 0);
    if (!whole.weights.present() && IsLong(x.dim(1))) return OfIndependent(whole, 1);
    if (whole.weights.present() && IsLong(whole.weights.dim(0))) return OfFilters(whole);
    if (whole.weights.present() && IsLong(x.dim(1))) return OfChannels(whole);
    if (++count_ > kMostSlices) Decline("it would take more than {} pieces", kMostSlices);
    return e_.Emit(op_.name(), {x, whole.weights, whole.bias}, WithPads(op_, window_, whole.pads));
  }

  // Cuts [0, size) into nearly equal runs of at most `most`.
  Values OfRuns(int64_t size, int64_t most, const Cut& cut) {
    const int64_t count = (size + most - 1) / most;
    if (count > kMostSlices) Decline("it would take more than {} pieces", kMostSlices);
    Values results;
    for (int64_t i = 0; i < count; ++i) results.push_back(Of(cut(i * size / count, (i + 1) * size / count)));
    return results;
  }

  // Neighbours overlap by what their windows share, and only the outer ones keep the padding.
  Value OfWindows(const Piece& whole, int64_t axis) {
    const int64_t size = whole.x.static_size(axis + 2);
    const int64_t stride = window_.strides[axis];
    const int64_t extent = window_.Extent(axis);
    if (extent > longest_) Decline("a window spans more than {} elements", longest_);
    const Cut cut = [&](int64_t first, int64_t past) {
      const int64_t begin = first * stride - whole.pads[axis];
      const int64_t end = (past - 1) * stride + extent - whole.pads[axis];
      if (end <= 0 || begin >= size) Decline("a piece would be only padding");
      Piece piece = whole;
      piece.x = e_.Slice(whole.x, axis + 2, std::max<int64_t>(begin, 0), std::min(end, size));
      piece.pads[axis] = std::max<int64_t>(-begin, 0);
      piece.pads[axis + window_.rank()] = std::clamp<int64_t>(end - size, 0, whole.pads[axis + window_.rank()]);
      return piece;
    };
    return e_.Concat(OfRuns(window_.OutputSize(axis, size).size(), (longest_ - extent) / stride + 1, cut), axis + 2);
  }

  Value OfIndependent(const Piece& whole, int64_t axis) {
    const Cut cut = [&](int64_t begin, int64_t end) {
      return Piece{e_.Slice(whole.x, axis, begin, end), whole.weights, whole.bias, whole.pads};
    };
    return e_.Concat(OfRuns(whole.x.static_size(axis), longest_, cut), axis);
  }

  void RequireOneGroup() const {
    if (op_.Int("group") != 1) Decline("its channels are in groups");
  }

  Value OfFilters(const Piece& whole) {
    RequireOneGroup();
    const Cut cut = [&](int64_t begin, int64_t end) {
      const Value bias = whole.bias.present() ? e_.Slice(whole.bias, 0, begin, end) : Value();
      return Piece{whole.x, e_.Slice(whole.weights, 0, begin, end), bias, whole.pads};
    };
    return e_.Concat(OfRuns(whole.weights.static_size(0), longest_, cut), 1);
  }

  Value OfChannels(const Piece& whole) {
    RequireOneGroup();
    const Cut cut = [&](int64_t begin, int64_t end) {
      const Value bias = begin == 0 ? whole.bias : Value();
      return Piece{e_.Slice(whole.x, 1, begin, end), e_.Slice(whole.weights, 1, begin, end), bias, whole.pads};
    };
    Value sum;
    for (const Value term : OfRuns(whole.x.static_size(1), longest_, cut)) sum = Plus(sum, term);
    return sum;
  }

  Emitter& e_;
  const Op& op_;
  const Window window_;
  const int64_t longest_;
  int64_t count_ = 0;
};

}  // namespace

void AddWindowPartRules(RuleRegistry& rules) {
  // A rule does not see the target's limit. Of these, the first whose pieces are legal is used.
  for (const int64_t longest : {16384, 2048, 256}) {
    for (const char* op : {"AveragePool", "Conv", "MaxPool"}) {
      const auto body = [longest](Emitter& e, const Op& node) { return Pieces(e, node, longest).Emit(); };
      rules.Add(op, Format("pieces-of-{}", longest), body).KeepsOp();
    }
  }
  rules.AddSample("Conv", R"((T[1,1,16400] x, T[2,1,3] w, T[2] b) => (y) {
        y = Conv<strides = [3], dilations = [2], pads = [3,2]>(x, w, b) })");
  rules.AddSample("Conv", "(T[1,258,2] x, T[257,258,1] w, T[257] b) => (y) { y = Conv(x, w, b) }");
  for (const char* op : {"AveragePool", "MaxPool"}) {
    rules.AddSample(op, Format(R"((T[1,1,2,16401] x) => (y) {{
        y = {}<kernel_shape = [2,4], strides = [1,3], pads = [0,1,0,0], ceil_mode = 1>(x) }})",
                               op));
  }

  for (const char* op : {"AveragePool", "LpPool", "MaxPool"}) {
    Rule& planes = rules.Add(op, "planes", PoolPlanes);
    planes.Sample(Format(R"((T[n,2,5,4,3] x) => (y) {{
        y = {}<kernel_shape = [3,2,2], strides = [2,2,1], pads = [1,0,1,1,1,0]>(x) }})",
                         op));
    // Where the others can't stay pools, one Conv is better than two.
    planes.keeps_op = planes.op != "MaxPool";
  }
  rules.Add("Conv", "unit-strides", ConvolveEverywhere).KeepsOp();
  rules.Add("Conv", "planes", ConvolvePlanes).Sample(R"((T[n,4,6,4,3] x, T[6,2,2,3,2] w, T[6] b) => (y) {
        y = Conv<group = 2, strides = [2,1,1], dilations = [2,1,2], pads = [1,1,0,2,0,1]>(x, w, b) })");
  rules.Add("Conv", "matmul", ConvolveByMultiplying).Priority(-1);
}

}  // namespace opexpand::inline internal
