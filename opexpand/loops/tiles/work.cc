#include "opexpand/loops/tiles/work.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <utility>

#include "opexpand/ir/error.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/tiles/byte_rounding.h"

namespace opexpand::tiles {
namespace {

// A step's value in up to two forms, each made when first needed: as in a tensor, and as in a chain's lanes.
struct Value {
  DType dtype = DType::kUnknown;
  int stored = -1;
  int lanes = -1;
  // For the result of a ByteRounding, or that as a float: the integers before its zero point was added.
  int centred = -1;
  int zero = 0;
};

struct LaneForm {
  LaneOp load;
  LaneOp store;
};

// Nullopt for the types that chains lack. Those of one byte can only be cast.
std::optional<LaneForm> LaneFormOf(DType dtype) {
  using enum LaneOp::Kind;
  switch (dtype) {
    case DType::kFloat32:
    case DType::kInt32: return LaneForm{kLoad, kStore};
    case DType::kFloat16: return LaneForm{kLoadFloat16, kStoreFloat16};
    case DType::kBFloat16: return LaneForm{kLoadBFloat16, kStoreBFloat16};
    case DType::kBool: return LaneForm{kLoadBool, kStoreBool};
    case DType::kInt8: return LaneForm{kLoadInt8, kStoreByte};
    case DType::kUInt8: return LaneForm{kLoadUInt8, kStoreByte};
    default: return std::nullopt;
  }
}

// The one step that does the op on operands of this type, if there is one.
std::optional<LaneOp> LaneOpOf(RegionOp op, DType dtype) {
  if (!PrimitiveOf(op).lanes.contains(dtype)) return std::nullopt;
  return IsFloat(dtype) ? OnFloats(op) : OnInts(op);
}

class Lowering {
 public:
  Lowering(const Region& region, const Tiling& tiling)
      : region_(region), tiling_(tiling), uses_(region.steps.size()), is_sharp_(region.steps.size()) {}

  WorkGraph Run() && {
    FindUses();
    values_.resize(region_.steps.size());
    for (size_t i = 0; i < values_.size(); ++i) {
      const RegionStep& step = region_.steps[i];
      follows_sum_.push_back((step.op == RegionOp::kReduceSum && IsFloat(step.dtype)) ||
                             std::ranges::any_of(step.operands, [&](int operand) { return follows_sum_[operand]; }));
      if (uses_[i] > 0) values_[i] = Lower(static_cast<int>(i));
    }
    graph_.goals.emplace_back();
    for (const RegionOutput& output : region_.outputs) graph_.goals.back().push_back(Output(output));
    return std::move(graph_);
  }

 private:
  void FindUses() {
    for (const RegionOutput& output : region_.outputs) ++uses_[output.step];
    for (size_t i = uses_.size(); i-- > 0;) {
      const RegionStep& step = region_.steps[i];
      const bool jumps = PrimitiveOf(step.op).Has(Primitive::kJumps) || !IsFloat(step.dtype);
      for (const int operand : step.operands) {
        uses_[operand] += uses_[i] > 0 ? 1 : 0;
        is_sharp_[operand] = is_sharp_[operand] || is_sharp_[i] || jumps;
      }
    }
  }

  int Add(Work work) {
    for (const int operand : work.operands) {
      work.extent |= graph_.work[operand].result_extent();
      work.pass = std::max(work.pass, graph_.work[operand].pass);
    }
    graph_.work.push_back(std::move(work));
    return static_cast<int>(graph_.work.size()) - 1;
  }
  int AddHome(Home home) {
    graph_.homes.push_back(std::move(home));
    return static_cast<int>(graph_.homes.size()) - 1;
  }
  int AddLanes(LaneOp op, std::vector<int> operands) {
    return Add({.kind = Work::kLanes, .width = 4, .operands = std::move(operands), .op = op});
  }
  int AddLoop(Loop loop, DType result, std::vector<int> operands) {
    return Add({.kind = Work::kLoop, .width = ByteWidth(result), .operands = std::move(operands), .loop = loop});
  }
  int AddConstant(const void* bytes, size_t width) {
    Home home = {.kind = Home::kConstant, .width = width};
    std::memcpy(&home.bits, bytes, width);
    return Add({.width = width, .home = AddHome(std::move(home))});
  }
  int Int(int32_t value) { return AddConstant(&value, 4); }
  int Float(float value) { return AddConstant(&value, 4); }

  static Value InLanes(DType dtype, int work) { return {dtype, ByteWidth(dtype) == 4 ? work : -1, work}; }
  static Value InMemory(DType dtype, int work) { return {dtype, work, ByteWidth(dtype) == 4 ? work : -1}; }

  int Lanes(Value& value) {
    if (value.lanes < 0) value.lanes = AddLanes(LaneFormOf(value.dtype)->load, {value.stored});
    return value.lanes;
  }
  int Narrow(Value& value, Extent extent) {
    return Add({.kind = Work::kLanes,
                .extent = extent,
                .width = ByteWidth(value.dtype),
                .operands = {Lanes(value)},
                .op = LaneFormOf(value.dtype)->store});
  }
  int Stored(Value& value) {
    if (value.stored < 0) value.stored = Narrow(value, kOne);
    return value.stored;
  }
  // Loops take 16-bit floats as float32.
  int ForLoop(Value& value) { return IsHalf(value.dtype) ? Lanes(value) : Stored(value); }
  static Value FromLoop(DType dtype, int work) { return IsHalf(dtype) ? InLanes(dtype, work) : InMemory(dtype, work); }

  static Loop RequireLoop(RegionOp op, DType dtype) {
    const Loop loop = FindScalarLoop(op, dtype);
    if (loop == nullptr) ThrowUnsupported("no kernel runs {} on {}", op, dtype);
    return loop;
  }

  Value Lower(int index) {
    const RegionStep& step = region_.steps[index];
    if (step.op == RegionOp::kInput) return Input(step);
    if (step.op == RegionOp::kConstant) return Constant(step);
    if (step.op == RegionOp::kCast) {
      const std::optional<ByteRounding> rounding = FindByteRounding(region_, step);
      return rounding ? Rounded(*rounding, step.dtype) : Cast(values_[step.operands[0]], step.dtype);
    }
    if (step.op == RegionOp::kPow) return Pow(step);
    if (IsReduction(step.op)) return Reduce(step);

    const DType dtype = ComputeType(values_[step.operands.back()].dtype);
    if (const std::optional<int> combined = Combined(index, dtype)) return InLanes(step.dtype, *combined);
    const std::optional<LaneOp> op = LaneOpOf(step.op, dtype);
    std::vector<int> operands;
    operands.reserve(step.operands.size());
    for (const int operand : step.operands) {
      operands.push_back(op ? Lanes(values_[operand]) : ForLoop(values_[operand]));
    }
    if (op) return InLanes(step.dtype, AddLanes(*op, std::move(operands)));
    return FromLoop(step.dtype, AddLoop(RequireLoop(step.op, dtype), ComputeType(step.dtype), std::move(operands)));
  }

  Value Input(const RegionStep& step) {
    const RegionView& view = region_.inputs[step.input].view;
    Work work = {.extent = tiling_.ExtentOf(view.strides), .width = ByteWidth(step.dtype)};
    const int home = AddHome({.kind = Home::kInput, .width = work.width, .view = view});
    if (tiling_.DirectRowStride(view.strides)) {
      work.home = home;
    } else {
      work.kind = Work::kGather;
      work.strided = home;
    }
    return InMemory(step.dtype, Add(std::move(work)));
  }

  Value Constant(const RegionStep& step) {
    Value value = InMemory(step.dtype, AddConstant(&step.bits, ByteWidth(step.dtype)));
    if (IsHalf(step.dtype)) value.lanes = Float(static_cast<float>(step.ConstantValue()));
    return value;
  }

  std::optional<double> ConstantOf(int index) const {
    const RegionStep& step = region_.steps[index];
    return step.op == RegionOp::kConstant ? std::optional(step.ConstantValue()) : std::nullopt;
  }

  // The work behind a float32 step, if it is this op and nothing else uses it.
  std::optional<Work> Absorbable(int index, LaneOp op) {
    const Work& work = graph_.work[Lanes(values_[index])];
    if (uses_[index] != 1 || work.op != op || region_.steps[index].op == RegionOp::kCast) return std::nullopt;
    return work;
  }

  // The steps that become another op with a constant, or take in the step before them.
  std::optional<int> Combined(int index, DType dtype) {
    using enum RegionOp;
    const RegionStep& step = region_.steps[index];
    const auto lanes = [&](size_t operand) { return Lanes(values_[step.operands[operand]]); };
    if (step.op == kNot) return AddLanes(OnInts(kBitwiseXor), {lanes(0), Int(-1)});
    if (step.op == kNeg && dtype == DType::kInt32) return AddLanes(OnInts(kSub), {Int(0), lanes(0)});
    if (dtype != DType::kFloat32) return std::nullopt;
    if (step.op == kNeg) return AddLanes(OnInts(kBitwiseXor), {lanes(0), Float(-0.0F)});
    if (const Value& from = values_[step.operands[0]];
        step.op == kSub && from.centred >= 0 && ConstantOf(step.operands[1]) == from.zero) {
      return AddLanes(LaneOp::kIntToFloat, {from.centred});
    }
    if (step.op == kAbs) return AddLanes(OnInts(kBitwiseAnd), {lanes(0), Int(0x7FFFFFFF)});
    for (const int side : {0, 1}) {
      if (step.op == kMul && ConstantOf(step.operands[side]) == 1) return lanes(1 - side);
      if ((step.op == kMax || step.op == kMin) && !std::isnan(ConstantOf(step.operands[side]).value_or(NAN))) {
        return AddLanes(step.op == kMax ? LaneOp::kAtLeast : LaneOp::kAtMost, {lanes(1 - side), lanes(side)});
      }
    }
    if (step.op == kMul && lanes(0) == lanes(1)) return AddLanes(LaneOp::kSquare, {lanes(0)});
    if (step.op == kDiv) {
      int exponent = 0;
      const double divisor = ConstantOf(step.operands[1]).value_or(0);
      if (std::frexp(divisor, &exponent) == 0.5 && std::abs(exponent) < 100) {
        return AddLanes(OnFloats(kMul), {lanes(0), Float(static_cast<float>(1 / divisor))});
      }
      // A sum is rounded in an order of our choosing, so nobody can count on the last bit of a division by it.
      const bool is_per_row =
          (graph_.work[lanes(0)].result_extent() & ~graph_.work[lanes(1)].result_extent() & kColumns) != 0;
      if (is_per_row && follows_sum_[step.operands[1]] && !is_sharp_[index]) {
        return AddLanes(LaneOp::kDivByReciprocal, {lanes(0), lanes(1), AddLanes(OnFloats(kDiv), {Float(1), lanes(1)})});
      }
    }
    if (step.op != kAdd || is_sharp_[index]) return std::nullopt;
    for (const int side : {0, 1}) {
      const int addend = lanes(1 - side);
      const std::optional<Work> product = Absorbable(step.operands[side], OnFloats(kMul));
      // A product of smaller extent is cheaper on its own.
      if (!product || (graph_.work[addend].result_extent() & ~product->extent) != 0) continue;
      return AddLanes(LaneOp::kMulAdd, {product->operands[0], product->operands[1], addend});
    }
    return std::nullopt;
  }

  Value Rounded(const ByteRounding& rounding, DType to) {
    const auto bound = [&](int code) { return Float(static_cast<float>(code - rounding.zero)); };
    const int raised = AddLanes(LaneOp::kRaiseTo, {Lanes(values_[rounding.value]), bound(rounding.low)});
    const int centred = AddLanes(LaneOp::kFloatToNearest, {AddLanes(LaneOp::kAtMost, {raised, bound(rounding.high)})});
    const int codes = rounding.zero == 0 ? centred : AddLanes(OnInts(RegionOp::kAdd), {centred, Int(rounding.zero)});
    return {.dtype = to, .lanes = codes, .centred = centred, .zero = rounding.zero};
  }

  Value Cast(Value& from, DType to) {
    if (from.dtype == to) return from;
    if (IsHalf(to)) {
      Value unrounded = InLanes(to, CastToPlain(from, DType::kFloat32).lanes);
      return InMemory(to, Stored(unrounded));
    }
    return CastToPlain(from, to);
  }

  // Floats within the range of the type, or NaN. A quantiser has clipped them already.
  int Clamped(int lanes, DType type) {
    const auto low = static_cast<float>(LowestValue(type));
    const auto high = static_cast<float>(LargestValue(type));
    bool has_low = false;
    bool has_high = false;
    for (const Work* work = &graph_.work[lanes];
         work->kind == Work::kLanes && (work->op == LaneOp::kAtLeast || work->op == LaneOp::kAtMost);
         work = &graph_.work[work->operands[0]]) {
      float bound = 0;
      std::memcpy(&bound, &graph_.homes[graph_.work[work->operands[1]].home].bits, sizeof(bound));
      if (bound < low || bound > high) break;
      (work->op == LaneOp::kAtLeast ? has_low : has_high) = true;
    }
    if (!has_low) lanes = AddLanes(LaneOp::kAtLeast, {lanes, Float(low)});
    return has_high ? lanes : AddLanes(LaneOp::kAtMost, {lanes, Float(high)});
  }

  // To a type that is not a 16-bit float.
  Value CastToPlain(Value& from, DType to) {
    const DType source = ComputeType(from.dtype);
    if (source == to) return InMemory(to, ForLoop(from));
    if (!LaneFormOf(source) || !LaneFormOf(to)) {
      return InMemory(to, AddLoop(FindCastLoop(source, to), to, {ForLoop(from)}));
    }
    using enum RegionOp;
    int lanes = Lanes(from);
    if (source == DType::kBool) {
      return InLanes(to, AddLanes(OnInts(kBitwiseAnd), {lanes, IsFloat(to) ? Float(1) : Int(1)}));
    }
    if (to == DType::kBool) {
      return InLanes(
          to, AddLanes(OnInts(kBitwiseXor),
                       {AddLanes(IsFloat(source) ? OnFloats(kEqual) : OnInts(kEqual), {lanes, Int(0)}), Int(-1)}));
    }
    if (IsFloat(to)) {
      const int floats = AddLanes(LaneOp::kIntToFloat, {lanes});
      return {to, floats, floats, from.centred, from.zero};
    }
    if (to == DType::kInt32) return InLanes(to, IsFloat(source) ? AddLanes(LaneOp::kFloatToInt, {lanes}) : lanes);
    if (IsFloat(source)) {
      lanes = AddLanes(LaneOp::kFloatToByte, {Clamped(lanes, to)});
      if (to == DType::kUInt8) return InLanes(to, AddLanes(OnInts(kBitwiseAnd), {lanes, Int(0xFF)}));
    }
    Value unwrapped = InLanes(to, lanes);
    return InMemory(to, Stored(unwrapped));
  }

  Value Pow(const RegionStep& step) {
    Value& base = values_[step.operands[0]];
    Value& exponent = values_[step.operands[1]];
    const double power = ConstantOf(step.operands[1]).value_or(0);
    if (ComputeType(base.dtype) == DType::kFloat32 && (power == 2 || power == 3 || power == 4)) {
      const int square = AddLanes(LaneOp::kSquare, {Lanes(base)});
      if (power == 3) return InLanes(step.dtype, AddLanes(OnFloats(RegionOp::kMul), {square, Lanes(base)}));
      return InLanes(step.dtype, power == 2 ? square : AddLanes(LaneOp::kSquare, {square}));
    }
    DType common = ComputeType(base.dtype);
    if (common != ComputeType(exponent.dtype)) {
      common = IsFloat(base.dtype) || IsFloat(exponent.dtype) ? DType::kFloat64 : DType::kInt64;
    }
    Value a = CastToPlain(base, common);
    Value b = CastToPlain(exponent, common);
    Value result = InMemory(common, AddLoop(RequireLoop(RegionOp::kPow, common), common, {Stored(a), Stored(b)}));
    return AsResult(result, step.dtype);
  }

  // A cast that leaves a 16-bit float unrounded.
  Value AsResult(Value& value, DType dtype) {
    const Value cast = CastToPlain(value, ComputeType(dtype));
    return IsHalf(dtype) ? InLanes(dtype, cast.lanes) : cast;
  }

  Value Reduce(const RegionStep& step) {
    const DType dtype = ComputeType(step.dtype);
    Work work = {.kind = Work::kLanes, .extent = kColumns, .width = ByteWidth(dtype), .reduces = true};
    work.operands = {ForLoop(values_[step.operands[0]])};
    if (dtype != DType::kFloat32 || step.op == RegionOp::kReduceProd) {
      work.kind = Work::kLoop;
      work.loop = RequireLoop(step.op, dtype);
    } else if (step.op == RegionOp::kReduceMax) {
      work.op = LaneOp::kMaximum;
    } else if (const std::optional<Work> square = Absorbable(step.operands[0], LaneOp::kSquare)) {
      work.op = LaneOp::kSumSquares;
      work.operands = square->operands;
    } else {
      work.op = LaneOp::kSum;
    }
    Value result = InMemory(dtype, Add(std::move(work)));
    if (tiling_.tiles_per_row > 1) result = Total(result, step.op);
    return AsResult(result, step.dtype);
  }

  // Combines the results of a row's tiles, in their order. It is there from the next pass on.
  Value Total(Value& of_tile, RegionOp reduction) {
    using enum RegionOp;
    const DType dtype = IsFloat(of_tile.dtype) ? DType::kFloat64 : of_tile.dtype;
    Home home = {.kind = Home::kTotal, .width = ByteWidth(dtype)};
    std::memcpy(&home.bits, EmptyReduction(reduction, dtype).data(), home.width);
    Work total = {.width = home.width, .home = AddHome(home)};
    const Loop combine = RequireLoop(reduction == kReduceSum ? kAdd : reduction == kReduceProd ? kMul : kMax, dtype);
    const int update = AddLoop(combine, dtype, {Add(total), CastToPlain(of_tile, dtype).stored});
    graph_.work[update].home = total.home;
    total.pass = graph_.work[update].pass + 1;
    graph_.goals.resize(std::max<size_t>(graph_.goals.size(), total.pass));
    graph_.goals[total.pass - 1].push_back(update);
    return InMemory(dtype, Add(total));
  }

  // Whether several tiles would write the same elements. All but the first skip a scatter.
  bool IsSharedByTiles(const AxisInts& strides) const {
    for (int axis = 0; axis < tiling_.rank(); ++axis) {
      if (strides[axis] == 0 && tiling_.TilesAlong(axis) > 1) return true;
    }
    return false;
  }

  bool IsKeptBetweenTiles(const Work& work) const {
    return work.kind == Work::kGather && tiling_.RepeatsInNextTile(graph_.homes[work.strided].view.strides);
  }

  // The value as in a tensor, over the whole extent, from work that nothing else refers to.
  int Materialize(Value& value, Extent extent, bool dense, bool streams = false) {
    if (value.stored < 0) return Narrow(value, extent);
    Work work = graph_.work[value.stored];
    if (work.kind == Work::kAtHome && !streams && graph_.homes[work.home].kind == Home::kInput) {
      work.kind = Work::kGather;
      work.strided = std::exchange(work.home, -1);
    }
    if (work.kind == Work::kGather && dense && !streams && !IsKeptBetweenTiles(graph_.work[value.stored])) {
      work.extent = extent;
      return Add(std::move(work));
    }
    if (work.width == 4 && (streams || work.kind != Work::kGather)) {
      return Add(
          {.kind = Work::kLanes, .extent = extent, .width = 4, .operands = {value.stored}, .op = LaneOp::kStore});
    }
    if (work.kind == Work::kLanes) return Narrow(value, extent);
    return Add({.kind = Work::kLoop,
                .extent = extent,
                .width = work.width,
                .operands = {value.stored},
                .loop = FindCopyLoop(work.width)});
  }

  int Output(const RegionOutput& output) {
    Value& value = values_[output.step];
    const AxisInts& strides = output.view.strides;
    const size_t width = ByteWidth(value.dtype);
    const Extent extent = tiling_.ExtentOf(strides);
    const int home = AddHome({.kind = Home::kOutput, .width = width, .view = output.view});
    if (!tiling_.DirectRowStride(strides) || IsSharedByTiles(strides)) {
      const bool fits = graph_.work[Stored(value)].result_extent() == extent && graph_.work[value.stored].home < 0;
      const int source = fits ? value.stored : Materialize(value, extent, true);
      return Add({.kind = Work::kScatter, .width = width, .operands = {source}, .strided = home});
    }
    // Work can write straight to the output if that lies as a scatter from it would expect.
    const bool dense = tiling_.IsDense(strides, extent);
    if (value.stored >= 0 && dense) {
      Work& last = graph_.work[value.stored];
      const bool narrows = last.kind == Work::kLanes && last.width < 4;
      const bool runs_once = tiling_.tiles_per_row == 1;
      if ((narrows || last.kind == Work::kLoop) && last.home < 0 && last.result_extent() == extent && runs_once) {
        last.home = home;
        return value.stored;
      }
    }
    const int writer = Materialize(value, extent, dense, width == 4 && tiling_.Streams(strides, width));
    graph_.work[writer].home = home;
    return writer;
  }

  const Region& region_;
  const Tiling& tiling_;
  std::vector<int> uses_;
  // Whether a step leads to a comparison, a floor or the like, where the last bit can matter.
  std::vector<bool> is_sharp_;
  std::vector<bool> follows_sum_;
  std::vector<Value> values_;
  WorkGraph graph_;
};

}  // namespace

WorkGraph LowerRegion(const Region& region, const Tiling& tiling) { return Lowering(region, tiling).Run(); }

}  // namespace opexpand::tiles
