// Collective ops in terms of each other, and ONNX Runtime's in terms of ours.
#include "opexpand/infer/collectives.h"

#include "opexpand/rules/families.h"

namespace opexpand::inline internal {
namespace {

template <class Collective>
Value Emit(Emitter& e, const Collective& op, Value x) {
  return e.Emit(Collective::kName, {x}, op.attributes());
}

Value RankIn(Emitter& e, const std::string& group) { return e.Emit(kRankOp, Values(), {{"group", group}}); }
Value SizeOf(Emitter& e, const std::string& group) { return e.Emit(kGroupSizeOp, Values(), {{"group", group}}); }

// The sum over ranks of x where `mine` holds. Selecting, unlike multiplying by a mask, keeps the others' NaNs out, and
// their -0 is the one number whose addition leaves both zeros as they are.
Value SumOfChosen(Emitter& e, Value mine, Value x, const std::string& group) {
  const Value nothing = e.Constant(Tensor::FromDoubles(x.dtype(), {}, {-0.0}));
  return Emit(e, AllReduceOp{.group = group}, e.Where(mine, x, nothing));
}

Values BroadcastByAllReduce(Emitter& e, const Op& op) {
  const auto [root_rank, group] = BroadcastOp::Of(op);
  // Looked up, so that a root outside the group is an error and does not give zeros.
  const Value root = e.Gather(e.Range(0, SizeOf(e, group)), root_rank);
  const Value is_root = RankIn(e, group) == root;
  Values results;
  for (const Value x : op.Inputs()) results.push_back(SumOfChosen(e, is_root, x, group));
  return results;
}

Values BroadcastByAllGather(Emitter& e, const Op& op) {
  const auto [root_rank, group] = BroadcastOp::Of(op);
  Values results;
  for (const Value x : op.Inputs()) {
    results.push_back(e.Gather(Emit(e, AllGatherOp{.group = group}, e.Unsqueeze(x, {0})), root_rank));
  }
  return results;
}

Value AllReduceByScatterAndGather(Emitter& e, const Op& op) {
  const auto [reduction, group] = AllReduceOp::Of(op);
  const Value x = op.Input(0);
  const Value count = e.SizeOf(x);
  const Value padded = e.Pad(e.Reshape(x, {count}), 0, 0, -count % SizeOf(e, group), false);
  const Value part = Emit(e, ReduceScatterOp{.reduction = reduction, .group = group}, padded);
  return e.Reshape(e.Slice(Emit(e, AllGatherOp{.group = group}, part), 0, 0, count), e.ShapeOf(x));
}

// In this rule and the next, a group_size that is not the group's fails in the Reshape.
Value AllGatherByAllReduce(Emitter& e, const Op& op) {
  const AllGatherOp gather = AllGatherOp::Of(op);
  const Value x = op.Input(0);
  const int64_t axis = NormalizeAxis(gather.axis, x.rank());
  const Value ranks = SizeOf(e, gather.group);
  const Value mine = e.Unsqueeze(e.Range(0, ranks) == RankIn(e, gather.group), AxisRange(1, x.rank() - axis + 1));
  const Value parts = SumOfChosen(e, mine, e.Unsqueeze(x, {axis}), gather.group);
  return e.ReshapeAxes(parts, axis, axis + 2,
                       {x.size(axis) * (gather.group_size != 0 ? Operand(gather.group_size) : ranks)});
}

Value ReduceScatterByAllReduce(Emitter& e, const Op& op) {
  const auto [reduction, signed_axis, group, group_size] = ReduceScatterOp::Of(op);
  const Value all = Emit(e, AllReduceOp{reduction, group}, op.Input(0));
  const int64_t axis = NormalizeAxis(signed_axis, all.rank());
  const Value ranks = SizeOf(e, group);
  const Value part = all.size(axis) / (group_size != 0 ? Operand(group_size) : ranks);
  return e.Gather(e.ReshapeAxes(all, axis, axis + 1, {ranks, part}), RankIn(e, group), axis);
}

template <class Collective>
Values EachInput(Emitter& e, const Op& op, const Collective& collective) {
  Values results;
  for (const Value x : op.Inputs()) results.push_back(Emit(e, collective, x));
  return results;
}

void DeclareCollectives(RuleRegistry& rules) {
  const auto declare = [&](const char* name) -> OpSignature& {
    return rules.Declare(name).Attr("group", kWorldGroup).WithEffect(Effect::kOrdered);
  };
  declare(BroadcastOp::kName)
      .Input("tensors", "", Arity::kVariadic)
      .Output("results", "", Arity::kVariadic)
      .RequiredAttr("root_rank", AttributeKind::kInt);
  declare(AllReduceOp::kName).Input("x").Output("y").Types("T", kComputeTypes).Attr("reduction", "sum");
  declare(AllGatherOp::kName).Input("x").Output("y").Attr("axis", 0).Attr("group_size", 0);
  declare(ReduceScatterOp::kName)
      .Input("x")
      .Output("y")
      .Types("T", kComputeTypes)
      .Attr("reduction", "sum")
      .Attr("axis", 0)
      .Attr("group_size", 0);
  declare(kRankOp).Output("rank").Types("T", {DType::kInt64});
  declare(kGroupSizeOp).Output("size").Types("T", {DType::kInt64});
}

OpSignature& DeclareRuntimeOp(RuleRegistry& rules, std::string_view name, DTypeSet dtypes) {
  return rules.Declare(name)
      .Input("input", "T", Arity::kVariadic)
      .Output("output", "T", Arity::kVariadic)
      .Types("T", dtypes | DTypeSet{DType::kFloat16, DType::kFloat32, DType::kFloat64})
      .WithEffect(Effect::kOrdered);
}

// The rule tester has one rank, on which each of these ops changes nothing.
std::string SampleOf(std::string_view op) {
  return Format("(T[2,2] x) => (y) {{ y = {}(x) }}\n# x = [[1, 0], [1, 1]]\n# y = [[1, 0], [1, 1]]", op);
}

}  // namespace

void AddCollectiveRules(RuleRegistry& rules) {
  DeclareCollectives(rules);
  rules.Add(BroadcastOp::kName, "all-reduce", BroadcastByAllReduce)
      .Sample(SampleOf("opexpand.Broadcast<root_rank = 0>"));
  rules.Add(BroadcastOp::kName, "all-gather", BroadcastByAllGather);
  rules.Add(AllReduceOp::kName, "scatter-gather", AllReduceByScatterAndGather).Sample(SampleOf(AllReduceOp::kName));
  rules.Add(AllGatherOp::kName, "all-reduce", AllGatherByAllReduce).Sample(SampleOf("opexpand.AllGather<axis = 1>"));
  rules.Add(ReduceScatterOp::kName, "all-reduce", ReduceScatterByAllReduce)
      .Sample(SampleOf("opexpand.ReduceScatter<axis = 1>"));

  DeclareRuntimeOp(rules, "com.microsoft.AllReduce", {});
  rules
      .Add("com.microsoft.AllReduce", "world", [](Emitter& e, const Op& op) { return EachInput(e, op, AllReduceOp()); })
      .Sample(SampleOf("com.microsoft.AllReduce"));
  DeclareRuntimeOp(rules, "com.microsoft.AllGather", {DType::kInt64, DType::kBool})
      .Attr("axis", 1)
      .Attr("group_size", 1);
  rules
      .Add("com.microsoft.AllGather", "world",
           [](Emitter& e, const Op& op) {
             return EachInput(e, op, AllGatherOp{.axis = op.Int("axis"), .group_size = op.Int("group_size")});
           })
      .Sample(SampleOf("com.microsoft.AllGather"));
}

}  // namespace opexpand::inline internal
