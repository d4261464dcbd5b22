#include "opexpand/infer/collectives.h"

#include <limits>

#include "opexpand/infer/operands.h"
#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

// MPI counts ranks in an int.
constexpr int64_t kMaxRanks = std::numeric_limits<int>::max();

int64_t RankAttribute(const Operation& op, std::string_view attribute) {
  const int64_t value = op.Int(attribute);
  if (value < 0 || value > kMaxRanks) ThrowInvalid("{} is {}, not in [0, {}]", attribute, value, kMaxRanks);
  return value;
}

Reduction ReductionOf(const Operation& op) {
  RequireOneOf(op, "reduction", {"sum", "max", "min"});
  const std::string& name = op.String("reduction");
  return name == "sum" ? Reduction::kSum : name == "max" ? Reduction::kMax : Reduction::kMin;
}

Abstracts InferBroadcast(const Call& call, const ExpanderInfer& /*infer*/) {
  BroadcastOp::Of(call.op);
  if (call.inputs.empty() || call.inputs.size() != call.outputs.size()) {
    ThrowInvalid("has {} inputs and {} outputs, but takes one or more of each, in pairs", call.inputs.size(),
                 call.outputs.size());
  }
  Abstracts results;
  // What is known of this rank's contents says nothing of the root's.
  for (size_t i = 0; i < call.inputs.size(); ++i) results.push_back(call.Input(i).type());
  return results;
}

Abstract InferAllReduce(const Call& call) {
  AllReduceOp::Of(call.op);
  return call.Input(0).type();
}

// The input's type, with another size along one axis.
Abstract Resized(const Call& call, int64_t axis, const std::function<Dim(const Dim&)>& resize) {
  Abstract result = call.Input(0).type();
  if (!result.shape.has_rank()) return result;
  Dims dims = result.shape.dims();
  Dim& dim = dims[NormalizeAxis(axis, std::ssize(dims))];
  dim = resize(dim);
  result.shape = std::move(dims);
  return result;
}

Abstract InferAllGather(const Call& call) {
  const AllGatherOp op = AllGatherOp::Of(call.op);
  return Resized(call, op.axis, [&](const Dim& dim) {
    return dim * (op.group_size != 0 ? op.group_size : Dim::Between(1, Dim::kUnbounded));
  });
}

Abstract InferReduceScatter(const Call& call) {
  const ReduceScatterOp op = ReduceScatterOp::Of(call.op);
  return Resized(call, op.axis, [&](const Dim& dim) {
    if (op.group_size == 0) return Dim::Between(dim.min() > 0 ? 1 : 0, dim.max());
    if (dim.is_static() && dim.size() % op.group_size != 0) {
      ThrowInvalid("axis {} of size {} can't be cut into {} equal parts", op.axis, dim, op.group_size);
    }
    return ExactDiv(dim, op.group_size);
  });
}

Abstract IntegerScalar(const Dim& value) {
  return {.dtype = DType::kInt64, .shape = Shape::Scalar(), .elements = Dims{value}};
}

}  // namespace

std::string CanonicalGroup(std::string_view name) {
  return std::string(name == "hccl_world_group" || name == "nccl_world_group" ? kWorldGroup : name);
}

std::string GroupOf(const Operation& op) { return CanonicalGroup(op.String("group")); }

std::string ToString(Reduction reduction) {
  return reduction == Reduction::kSum ? "sum" : reduction == Reduction::kMax ? "max" : "min";
}

BroadcastOp BroadcastOp::Of(const Operation& op) { return {RankAttribute(op, "root_rank"), GroupOf(op)}; }
Attributes BroadcastOp::attributes() const { return {{"root_rank", root_rank}, {"group", group}}; }

AllReduceOp AllReduceOp::Of(const Operation& op) { return {ReductionOf(op), GroupOf(op)}; }
Attributes AllReduceOp::attributes() const { return {{"reduction", ToString(reduction)}, {"group", group}}; }

AllGatherOp AllGatherOp::Of(const Operation& op) {
  return {op.Int("axis"), GroupOf(op), RankAttribute(op, "group_size")};
}
Attributes AllGatherOp::attributes() const { return {{"axis", axis}, {"group", group}, {"group_size", group_size}}; }

ReduceScatterOp ReduceScatterOp::Of(const Operation& op) {
  return {ReductionOf(op), op.Int("axis"), GroupOf(op), RankAttribute(op, "group_size")};
}
Attributes ReduceScatterOp::attributes() const {
  return {{"reduction", ToString(reduction)}, {"axis", axis}, {"group", group}, {"group_size", group_size}};
}

void RegisterCollectiveInference(CppInfer& infer) {
  infer.Register(BroadcastOp::kName, InferBroadcast);
  RegisterSimple(infer, {AllReduceOp::kName}, InferAllReduce);
  RegisterSimple(infer, {AllGatherOp::kName}, InferAllGather);
  RegisterSimple(infer, {ReduceScatterOp::kName}, InferReduceScatter);
  RegisterSimple(infer, {kRankOp}, [](const Call&) { return IntegerScalar(Dim::Between(0, kMaxRanks)); });
  RegisterSimple(infer, {kGroupSizeOp}, [](const Call&) { return IntegerScalar(Dim::Between(1, kMaxRanks)); });
}

Abstracts JobInfer::Infer(const Call& call) const {
  const std::string& name = call.op.name();
  if (name == kGroupSizeOp) {
    Abstracts results = base_().Infer(call);
    for (Abstract& result : results) result = IntegerScalar(size_of_(GroupOf(call.op)));
    return results;
  }
  if (name != AllGatherOp::kName && name != ReduceScatterOp::kName) return base_().Infer(call);
  const int64_t size = size_of_(GroupOf(call.op));
  if (const int64_t stated = call.op.Int("group_size"); stated != 0 && stated != size) {
    ThrowInvalid("{}: group_size is {}, but group '{}' has size {}", name, stated, GroupOf(call.op), size);
  }
  Operation sized = call.op;
  sized.attributes().Set("group_size", size);
  return base_().Infer({sized, call.inputs, call.captures, call.outputs});
}

}  // namespace opexpand
