// ONNX Runtime's ops that ONNX has too, under the same name or another.
#include "opexpand/rules/attention_core.h"
#include "opexpand/rules/families.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

// With the signature of the standard op.
Rule& AddTwin(RuleRegistry& rules, const std::string& name, RuleBody body) {
  const OpSignature& standard = *rules.ops().Get(name);
  OpSignature& twin = rules.Declare("com.microsoft." + name);
  twin.inputs = standard.inputs;
  twin.outputs = standard.outputs;
  twin.group_types = standard.group_types;
  twin.attributes = standard.attributes;
  twin.traits.lookups = standard.traits.lookups;
  return rules.Add(twin.name, "standard", std::move(body));
}

Value Trilu(Emitter& e, const Op& op) { return e.Emit("Trilu", op.Inputs(), op.attributes()); }

Value GridSample(Emitter& e, const Op& op) {
  Attributes attributes = op.attributes();
  if (op.String("mode").starts_with("bi")) attributes.Set("mode", op.String("mode").substr(2));
  return e.Emit("GridSample", op.Inputs(), attributes);
}

// Here the queries and the keys may each have fewer heads than the values. One head then serves a run of those.
Values LinearAttention(Emitter& e, const Op& op) {
  const int64_t query_heads = attention::HeadCount(op, "q_num_heads");
  const int64_t heads = attention::HeadCount(op, "kv_num_heads");
  const Value head_size = op.Input(0).size(2) / query_heads;
  const auto for_each_value_head = [&](Value x) {
    const Value own = x.size(2) / head_size;
    if (own.is_constant() && own.ints()[0] >= heads) return x;
    return e.MergeAxes(e.Gather(e.ReshapeAxes(x, 2, 3, {own, head_size}), Iota(e, heads) * own / heads, 2), 2);
  };
  Values inputs = op.Inputs();
  if (query_heads < heads) inputs[0] = for_each_value_head(inputs[0]);
  inputs[1] = for_each_value_head(inputs[1]);
  return e.EmitMany("LinearAttention", inputs,
                    Attributes(op.attributes()).Set("q_num_heads", std::max(query_heads, heads)), op.output_count());
}

Value Range(Emitter& e, const Op& op) {
  const DType dtype = op.Input(0).dtype();
  return e.Range(AsScalar(op.Input(0), dtype), AsScalar(op.Input(1), dtype),
                 op.Has(2) ? Operand(AsScalar(op.Input(2), dtype)) : 1);
}

Value Pad(Emitter& e, const Op& op) {
  const Value fill = op.Has(2) ? AsScalar(op.Input(2), op.Input(0).dtype()) : Value();
  return e.Emit("Pad", {op.Input(0), e.MergeAxes(op.Input(1), 0), fill}, op.attributes());
}

Value NhwcMaxPool(Emitter& e, const Op& op) {
  return e.MoveAxis(e.Emit("MaxPool", {e.MoveAxis(op.Input(0), -1, 1)}, op.attributes()), 1, -1);
}

}  // namespace

void AddOrtTwinRules(RuleRegistry& rules) {
  AddTwin(rules, "Trilu", Trilu)
      .Sample("(float[n,3,4] x) => (y) <int64 k = {1}> { y = com.microsoft.Trilu<upper = 0>(x, k) }");
  AddTwin(rules, "GridSample", GridSample)
      .Sample(
          R"((float[n,2,3,4] x, float[n,2,2,2] g) => (y) { y = com.microsoft.GridSample<mode = "bilinear">(x, g) })");
  AddTwin(rules, "LinearAttention", LinearAttention)
      .Sample(R"((float[b,3,4] q, float[b,3,4] k, float[b,3,12] v) => (y, state) {
        y, state = com.microsoft.LinearAttention<q_num_heads = 2, kv_num_heads = 4, update_rule = "linear">(q, k, v) })")
      .Sample(R"((float[b,3,8] q, float[b,3,4] k, float[b,3,6] v) => (y, state) {
        y, state = com.microsoft.LinearAttention<q_num_heads = 4, kv_num_heads = 2, update_rule = "linear">(q, k, v) })");

  rules.Declare("com.microsoft.GatherND").Input("data").Input("indices", "I").Output("output").Types("I", kIndexTypes);
  rules
      .Add("com.microsoft.GatherND", "standard",
           [](Emitter& e, const Op& op) {
             return e.Emit("GatherND", {op.Input(0), e.Cast(op.Input(1), DType::kInt64)});
           })
      .Sample("(float[2,3,n] x) => (y) <int64[2,2] i = {1, 0, 0, 2}> { y = com.microsoft.GatherND(x, i) }");

  rules.Declare("com.microsoft.Range").Input("start").Input("limit").OptionalInput("delta").Output("Y");
  rules.Add("com.microsoft.Range", "standard", Range)
      .Sample("() => (y) <int32[1] a = {2}, int32[1] b = {6}> { y = com.microsoft.Range(a, b) }");

  rules.Declare("com.microsoft.Pad")
      .Input("data")
      .Input("pads", "I")
      .OptionalInput("value")
      .Output("output")
      .Types("I", {DType::kInt64})
      .Attr("mode", "constant")
      .ShapeInputs({1});
  rules.Add("com.microsoft.Pad", "standard", Pad)
      .Sample("(float[n,3] x, float[1] v) => (y) <int64[4] p = {0, 2, 1, 0}> { y = com.microsoft.Pad(x, p, v) }");

  rules.Declare("com.microsoft.ExpandDims")
      .Input("X")
      .Input("axis", "I")
      .Output("Y")
      .Types("I", {DType::kInt32})
      .ShapeInputs({1});
  rules
      .Add("com.microsoft.ExpandDims", "unsqueeze",
           [](Emitter& e, const Op& op) { return e.Unsqueeze(op.Input(0), op.Input(1).ints()); })
      .Sample("(float[n,3] x) => (y) <int32 a = {-2}> { y = com.microsoft.ExpandDims(x, a) }");

  rules.Declare("com.microsoft.TransposeMatMul")
      .Input("A")
      .Input("B")
      .Output("Y")
      .Types("T", kFloatTypes)
      .Attr("alpha", 1.0)
      .Attr("transA", 0)
      .Attr("transB", 0);
  rules
      .Add("com.microsoft.TransposeMatMul", "fused",
           [](Emitter& e, const Op& op) { return e.Emit("com.microsoft.FusedMatMul", op.Inputs(), op.attributes()); })
      .Sample("(T[n,3] a, T[2,3] b) => (y) { y = com.microsoft.TransposeMatMul<alpha = 0.5, transB = 1>(a, b) }");

  rules.Declare("com.microsoft.MatMulInteger16")
      .Input("A", "A")
      .Input("B", "B")
      .Output("Y", "Y")
      .Types("A", {DType::kInt16})
      .Types("B", {DType::kInt16});
  rules
      .Add("com.microsoft.MatMulInteger16", "int32",
           [](Emitter& e, const Op& op) {
             return e.MatMul(e.Cast(op.Input(0), DType::kInt32), e.Cast(op.Input(1), DType::kInt32));
           })
      .Sample("(int16[n,3] a, int16[3,2] b) => (y) { y = com.microsoft.MatMulInteger16(a, b) }");

  OpSignature& pool =
      rules.Declare("com.microsoft.NhwcMaxPool").Input("x").Output("y").Types("T", {DType::kInt8, DType::kUInt8});
  pool.attributes = rules.ops().Get("MaxPool")->attributes;
  rules.Add("com.microsoft.NhwcMaxPool", "standard", NhwcMaxPool)
      .Sample("(T[n,4,5,2] x) => (y) { y = com.microsoft.NhwcMaxPool<kernel_shape = [2, 3], pads = [1, 0, 0, 1]>(x) }");
}

}  // namespace opexpand::inline internal
