#include "opexpand/loops/region.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>
#include <string_view>

#include "opexpand/ir/error.h"
#include "opexpand/loops/memo.h"

namespace opexpand::inline internal {
namespace {

// Attributes are not looked at.
std::optional<RegionOp> OpNamed(std::string_view name) {
  const auto found = std::ranges::find(Primitives(), name, &Primitive::onnx_op);
  return found == Primitives().end() ? std::nullopt : std::optional(found->op);
}

RegionOp OpOf(const Operation& operation) {
  const std::optional<RegionOp> op = OpNamed(operation.name());
  if (!op) ThrowUnsupported("{} can't be part of a fused region", operation.name());
  if (op == RegionOp::kMod && operation.Flag("fmod")) return RegionOp::kFmod;
  if (op == RegionOp::kShiftLeft) {
    const std::string& direction = operation.String("direction");
    if (direction == "RIGHT") return RegionOp::kShiftRight;
    if (direction != "LEFT") ThrowInvalid("BitShift: the direction must be LEFT or RIGHT, got '{}'", direction);
  }
  return *op;
}

bool Broadcasts(const Call& call) { return call.op.Is(OpTrait::kOnlyExpands); }
bool Reduces(const Call& call) { return IsReduction(OpNamed(call.op.name()).value_or(RegionOp::kInput)); }

}  // namespace

RegionStep RegionStep::Constant(const Tensor& scalar) {
  RegionStep step = {.op = RegionOp::kConstant, .dtype = scalar.dtype()};
  std::memcpy(&step.bits, scalar.data(), ByteWidth(step.dtype));
  return step;
}

double RegionStep::ConstantValue() const {
  return Tensor(dtype, {}, nullptr, std::as_bytes(std::span(&bits, 1)).first(ByteWidth(dtype))).DoubleAt(0);
}

struct RegionSteps::Shared {
  std::vector<RegionStep> list;
  bool has_reduction = false;
  std::atomic<uint64_t> id;  // 0 until it is asked for.
};

const std::vector<RegionStep>& RegionSteps::list() const {
  static const std::vector<RegionStep> kNone;
  return shared_ ? shared_->list : kNone;
}

int RegionSteps::Add(RegionStep step) {
  if (shared_.use_count() != 1) shared_ = std::make_shared<Shared>(list(), has_reduction());
  shared_->has_reduction |= IsReduction(step.op);
  shared_->id = 0;
  shared_->list.push_back(std::move(step));
  return static_cast<int>(size()) - 1;
}

bool RegionSteps::has_reduction() const { return shared_ && shared_->has_reduction; }

uint64_t RegionSteps::id() const {
  static auto& ids = *new Memo<uint64_t>;
  static std::atomic<uint64_t> last_id;
  if (!shared_) return 0;
  if (shared_->id != 0) return shared_->id;
  std::string key;
  for (const RegionStep& step : list()) {
    AppendToKey(key, step.op, step.dtype, step.operands, step.input, step.bits);
  }
  return shared_->id = ids.Get(key, [] { return ++last_id; });
}

int Region::AddInput(DType dtype, RegionView view) {
  inputs.push_back({dtype, std::move(view)});
  return steps.Add({.op = RegionOp::kInput, .dtype = dtype, .input = static_cast<int>(inputs.size()) - 1});
}

int Region::AddConstant(const Tensor& scalar) { return steps.Add(RegionStep::Constant(scalar)); }

int Region::AddStep(RegionOp op, DType dtype, RegionStep::Operands operands) {
  return steps.Add({.op = op, .dtype = dtype, .operands = std::move(operands)});
}

int Region::AddCall(const Call& call, std::span<const int> operands) {
  if (Broadcasts(call)) return operands[0];
  const RegionOp op = OpOf(call.op);
  const DType dtype = call.Output(0).dtype;
  if (op != RegionOp::kMax && op != RegionOp::kMin) return AddStep(op, dtype, {operands.begin(), operands.end()});
  int result = operands[0];
  for (const int operand : operands.subspan(1)) result = AddStep(op, dtype, {result, operand});
  return result;
}

std::optional<Ints> ReducedAxes(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  const bool has_axes = call.Has(1) && !call.Input(1).shape.element_count().Is(0);
  std::optional<Ints> axes = has_axes ? call.Input(1).ints() : Ints();
  if (!axes || !shape.has_rank()) return std::nullopt;
  if (axes->empty()) return call.op.Flag("noop_with_empty_axes") ? Ints() : AxisRange(0, shape.rank());
  for (int64_t& axis : *axes) axis = NormalizeAxis(axis, shape.rank());
  std::ranges::sort(*axes);
  axes->erase(std::unique(axes->begin(), axes->end()), axes->end());
  return axes;
}

bool CanJoinRegion(const Call& call) {
  if (!Broadcasts(call) && !OpNamed(call.op.name())) return false;
  for (size_t i = 0; i < RegionOperandCount(call); ++i) {
    if (!call.Has(i) || !IsCompute(call.Input(i).dtype)) return false;
  }
  if (!call.HasOutput(0) || !IsCompute(call.Output(0).dtype)) return false;
  if (!Reduces(call)) return true;
  const std::optional<Ints> axes = ReducedAxes(call);
  return axes && !axes->empty() && axes->front() + std::ssize(*axes) == call.Input(0).shape.rank();
}

int ReducedRank(const Call& call) { return Reduces(call) ? static_cast<int>(ReducedAxes(call).value().size()) : 0; }

size_t RegionOperandCount(const Call& call) { return Broadcasts(call) || Reduces(call) ? 1 : call.inputs.size(); }

AxisInts BroadcastStrides(std::span<const int64_t> sizes, size_t rank) {
  AxisInts strides(rank);
  // Unsigned, since the other sizes of an empty tensor may have any product.
  uint64_t stride = 1;
  for (size_t i = 1; i <= sizes.size(); ++i) {
    const int64_t size = sizes[sizes.size() - i];
    strides[rank - i] = size == 1 ? 0 : static_cast<int64_t>(stride);
    stride = size == 0 ? 1 : stride * size;
  }
  return strides;
}

std::string KeyOf(const Region& region) {
  std::string key;
  key.reserve((2 + region.inputs.size() + region.outputs.size()) * (3 + region.sizes.size()) * sizeof(int64_t));
  const auto add_view = [&](const RegionView& view) { AppendToKey(key, view.buffer, view.strides, view.offset); };
  AppendToKey(key, region.steps.id(), region.sizes, region.row_rank);
  for (const RegionInput& input : region.inputs) add_view(input.view);
  for (const RegionOutput& output : region.outputs) {
    AppendToKey(key, output.step);
    add_view(output.view);
  }
  return key;
}

}  // namespace opexpand::inline internal
