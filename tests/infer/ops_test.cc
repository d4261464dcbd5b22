// What inference makes of small graphs.
#include <gmock/gmock.h>

#include "opexpand/formats/model_file.h"
#include "opexpand/infer/cpp_infer.h"
#include "opexpand/ir/error.h"
#include "opexpand/ops/onnx_ops.h"

namespace opexpand {
namespace {

using ::testing::HasSubstr;

// The type of y, with its elements where they are carried; or else the error.
std::string Inferred(const std::string& inputs, const std::string& nodes, const InferFallback& fallback = {}) {
  static const OpRegistry ops = [] {
    OpRegistry declared;
    DeclareOnnxOps(declared);
    declared.Declare("opexpand.BroadcastTo").Input("x").Input("shape", "I").Output("y");
    return declared;
  }();
  CppInfer infer;
  RegisterBuiltinInference(infer);
  if (fallback) infer.AddFallback(fallback);
  const std::string constants =
      "int64 i0 = {0}, int64 i1 = {1}, int64[1] v0 = {0}, int64[1] v1 = {1}, int64[1] v2 = {2}, int64[1] m1 = {-1}, "
      "int64[1] end = {9223372036854775807}";
  Model model =
      ParseModelText(Format(R"(<ir_version: 10, opset_import: ["" : 23, "opexpand" : 1]> g ({}) => (y) <{}> {{ {} }})",
                            inputs, constants, nodes),
                     ops);
  try {
    InferGraph(model.graph, infer);
  } catch (const Error& error) {
    return error.what();
  }
  const Abstract& y = model.graph.value(model.graph.outputs[0].value).abstract;
  return ToString(y) + (y.elements ? " = " + Join(*y.elements, ",") : "");
}

struct Case {
  const char* inputs;
  const char* nodes;
  const char* expected;
};

TEST(Infer, KeepsSymbolsThroughShapeArithmetic) {
  const char* x = "float[b,s,12] x";
  for (const Case& each : std::initializer_list<Case>{
           {x, "a = Shape(x) l = Slice(a, v0, v2) c = Concat<axis=0>(l, v2, m1) y = Reshape(x, c)", "float32[b,s,2,6]"},
           {"float[?,?,12] x", "c = Concat<axis=0>(v0, v0, m1, v2) y = Reshape(x, c)", "float32[?,?,6,2]"},
           {x, "a = Shape(x) y = ReduceProd<keepdims=0>(a)", "int64[] = 12*b*s"},
           {x, "a = Shape(x) c = Cast<to=6>(a) d = Add(c, c) y = Div(d, c)", "int32[3] = 2,2,2"},
           {x, "a = Shape(x) n = Gather(a, i1) e = Add(n, n) y = Range(n, e, i1)", "int64[s]"},
           {"float[b,s] x, float[1,1,4] z",
            "a = Shape(x) t = Concat<axis=0>(a, m1) r = Shape(t) o = ConstantOfShape<value=int64[1]{1}>(r) "
            "n = Mul(o, m1) e = Equal(t, n) w = Where(e, o, t) y = Expand(z, w)",
            "float32[b,s,4]"},
           {x, "a = Shape(x) y = Slice(a, m1, v0, v0, m1)", "int64[2] = 12,s"},
           {x, "y = Slice(x, v0, end, v1)", "float32[b,s,12]"},
           {x, "y = Slice(x, m1, end, v1)", "float32[b,?{0..1},12]"},
           {x, "y = Concat<axis=1>(x, x)", "float32[b,2*s,12]"},
           {x, "y = Flatten<axis=2>(x)", "float32[b*s,12]"},
           {x, "p, y = Split<axis=2, num_outputs=2>(x)", "float32[b,s,6]"},
           {"float[b,1] x", "c = Concat<axis=0>(v2, m1, v2) y = opexpand.BroadcastTo(x, c)", "float32[2,b,2]"},
           {"float[n,3,h,8] x, float[4,3,3,3] w", "y = Conv<pads=[1,1,1,1], strides=[1,2]>(x, w)", "float32[n,4,h,4]"},
           {"float[b,1,m,k] x, float[h,k,7] z", "y = MatMul(x, z)", "float32[b,h,m,7]"},
       }) {
    EXPECT_EQ(Inferred(each.inputs, each.nodes), each.expected) << each.nodes;
  }
}

TEST(Infer, ClaimsNoMoreThanEveryRunBearsOut) {
  for (const Case& each : std::initializer_list<Case>{
           {"float[n,1] x", "y = Squeeze(x)", "float32[...]"},
           {"float[n] x, float[m] z", "y = Add(x, z)", "float32[?]"},
           {"float[2,3] x, int64[1] a", "y = ReduceSum(x, a)", "float32[?{1..2},?{1..3}]"},
           {"float[2,3] x, int64[3] s", "y = Reshape(x, s)", "float32[?,?,?]"},
           {"float[n] x", "a = Shape(x) y = Equal(a, v1)", "bool[1] = ?{0..1}"},
           {"", "a = Constant<value=int32{2147483647}>() y = Add(a, a)", "int32[] = -2"},
           {"", "a = Constant<value=int64[1]{-7}>() y = Div(a, v2)", "int64[1] = -3"},
           {"", "a = Constant<value=int64[1]{-7}>() y = Mod(a, v2)", "int64[1] = 1"},
           {"int64[1] h", "a = Max(h, v0) c = Cast<to=6>(a) z = Cast<to=6>(v0) y = Less(c, z)", "bool[1] = ?{0..1}"},
           {"", "a = Constant<value=float[2,2]{0,3,1,0}>() y = NonZero(a)", "int64[2,2]"},
           {"float[2,3] x", "y = NonZero(x)", "int64[2,?{0..6}]"},
           {"int32[2] x, float[2] z", "y = Add(x, z)", "float32[2]"},
       }) {
    EXPECT_EQ(Inferred(each.inputs, each.nodes), each.expected) << each.nodes;
  }
}

TEST(Infer, RefusesWhatNoRunAccepts) {
  const char* x = "float[2,3] x";
  for (const Case& each : std::initializer_list<Case>{
           {"float[2,3] x, float[4] z", "y = Add(x, z)",
            "Add: input 0 ('A') of shape [2,3] and input 1 ('B') of shape [4] don't broadcast: axis -1 is 3"},
           {"uint32[2] x, int8[2] z", "y = Add(x, z)", "input 0 ('A') is uint32, input 1 ('B') is int8"},
           {x, "c = Concat<axis=0>(v2, v2, m1) y = Reshape(x, c)", "the numbers of elements differ"},
           {x, "y = Transpose<perm=[0,0]>(x)", "perm [0,0] is not an order"},
           {x, "y = Gather(x, v2)", "index 2 is out of range"},
           {x, "y = Gather(x, x)", "input 'indices' is float32"},
           {x, "y = MatMul(x, x)", "3 is not 2"},
           {x, "y = Slice(x, v0, v1, v0, v0)", "a step is 0"},
           {x, "y, i = TopK(x, end)", "k is 9223372036854775807"},
           {x, "c = Concat<axis=0>(end, end) y = Pad(x, c, , v0)", "overflow"},
           {x, "c = Concat<axis=0>(end, v1, v1) y = Expand(x, c)", "has more than"},
           {"float[1,1,4] x", "y = MaxPool<kernel_shape=[2], strides=[0]>(x)", "strides is [0]"},
           {"float[1,4,4] x, float[2,3,1] w", "y = Conv(x, w)", "don't suit an input of shape [1,4,4]"},
       }) {
    EXPECT_THAT(Inferred(each.inputs, each.nodes), HasSubstr(each.expected)) << each.nodes;
  }
}

TEST(Infer, ControlFlowCoversEveryPath) {
  for (const Case& each : std::initializer_list<Case>{
           {"float[n,2] x, bool c",
            "y = If<then_branch=t () => (a) { a = Identity(x) }, else_branch=e () => (b) { b = Concat<axis=1>(x, x) "
            "}>(c)",
            "float32[n,?{2..4}]"},
           {"float[3,2] x, bool c",
            "y = If<then_branch=t () => (a) { a = Squeeze(x, v0) }, else_branch=e () => (b) { b = Neg(x) }>(c)",
            "float32[3,2]"},
           {"float[1,n] x, int64 m",
            "y, z = Loop<body=b (int64 i, bool c, p, q) => (c, q, r) { r = Concat<axis=0>(q, x) }>(m, , x, x)",
            "float32[?,n]"},
           {"float[n,2] x",
            "s = Shape(x) m = Gather(s, i0) y = Loop<body=b (int64 i, bool c) => (c, r) { r = Gather(x, i) }>(m, )",
            "float32[n,2]"},
           {"float[2] h, float[2,t] x",
            "z, y = Scan<num_scan_inputs=1, scan_input_axes=[1], body=b (p, q) => (r, r) { r = Add(p, q) }>(h, x)",
            "float32[t,2]"},
       }) {
    EXPECT_EQ(Inferred(each.inputs, each.nodes), each.expected) << each.nodes;
  }
}

TEST(Infer, NestedLoopsTakeFewPasses) {
  // Each level starts from x afresh and grows it, so each needs two passes: 2^11 in all, without a budget.
  std::string nodes = "r11 = Det(x)";
  for (int level = 10; level >= 0; --level) {
    nodes = Format(
        "r{0} = Loop<body=b (int64 n{0}, bool c{0}, p{0}) => (c{0}, q{0}) {{ {1} q{0} = Concat<axis=0>(p{0}, x) }}>(m, "
        ", x)",
        level, nodes);
  }
  int innermost_passes = 0;
  const auto count = [&](const Call&, const ExpanderInfer&) {
    ++innermost_passes;
    return std::nullopt;
  };
  EXPECT_THAT(Inferred("float[2,2] x, int64 m", nodes + " y = Identity(r0)", count), HasSubstr("float32["));
  EXPECT_LT(innermost_passes, 1500);
}

}  // namespace
}  // namespace opexpand
