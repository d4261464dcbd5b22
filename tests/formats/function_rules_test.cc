#include "opexpand/formats/function_rules.h"

#include "opexpand/expander/apply_rule.h"
#include "opexpand/ops/onnx_ops.h"
#include "tests/formats/protos.h"

namespace opexpand::test {
namespace {

using testing::HasSubstr;

class FunctionRules : public FileTest {
 protected:
  void Load(const std::string& text) {
    WriteFile(Path("mine.onnxtxt"), text);
    toolkit_.LoadRules(Path("mine.onnxtxt"));
  }

  Tensor Run(const std::string& graph, const Tensor& x) const {
    return toolkit_.Compile(toolkit_.Parse(WithHeader(graph))).Run({{"x", x}})[0];
  }

 private:
  Toolkit toolkit_;
};

constexpr const char* kFunctions = R"(
  <domain: "local">
  Affine <scale, shift: float = 1.0> (x) => (y) {
    a = Constant <value_float = @scale> ()
    b = Constant <value_float: float = @shift> ()
    scaled = Mul (a, x)
    y = Add (scaled, b)
  }
  <domain: "local", opset_import: ["": 11, "local": 1]>
  Total (x, bias) => (y) {
    doubled = local.Affine <scale = 2.0, shift = 0.0> (x)
    sum = ReduceSum <axes = [0], keepdims = 0> (doubled)
    y = Add (sum, bias)
  })";

TEST_F(FunctionRules, TakeAttributesAndTheirDefaults) {
  Load(kFunctions);
  const Tensor y = Run("g (float[2] x) => (y) { y = local.Affine <scale = 3.0> (x) }", TensorOf("[1, -2]"));
  EXPECT_EQ(Mismatch(y, TensorOf("[4, -5]")), "");
}

TEST_F(FunctionRules, ScalarConstantsTakeTheTypeOfTheTensor) {
  Load(kFunctions);
  const Tensor y =
      Run("g (float16[2] x) => (y) { y = local.Affine <scale = 0.5> (x) }", TensorOf("[1, -2]", DType::kFloat16));
  EXPECT_EQ(Mismatch(y, TensorOf("[1.5, 0]", DType::kFloat16)), "");
}

TEST_F(FunctionRules, CallEachOtherAndCastMixedTypes) {
  Load(kFunctions);
  const Tensor y = Run("g (float[2] x) => (y) <int32[1] b = {10}> { y = local.Total (x, b) }", TensorOf("[1, 2]"));
  EXPECT_EQ(Mismatch(y, TensorOf("[16]")), "");
}

TEST_F(FunctionRules, GoBeforeBuiltInRules) {
  Load("Softsign (x) => (y) { y = Neg (x) }");
  EXPECT_EQ(Mismatch(Run("g (float x) => (y) { y = Softsign (x) }", TensorOf("3")), TensorOf("-3")), "");
}

TEST_F(FunctionRules, FaultsNameTheFileAndTheCause) {
  EXPECT_THAT(ErrorOf([&] { Load("F (x) => (y) {"); }), HasSubstr("mine.onnxtxt: is not ONNX text (line: 1"));
  EXPECT_THAT(ErrorOf([&] { Load(WithHeader("g (float x) => (float x) {}")); }), HasSubstr("has no functions"));
  EXPECT_THAT(ErrorOf([&] { Load(R"(<domain: "local"> F (x) => (y) { y = Neg (ghost) })"); }),
              HasSubstr("mine.onnxtxt: function local.F: node 'y' (Neg): nothing produces its input 'ghost'"));
  Load(R"(<domain: "local"> Endless (x) => (y) { y = local.Endless (x) })");
  EXPECT_THAT(ErrorOf([&] { Run("g (float x) => (float y) { y = local.Endless (x) }", TensorOf("1")); }),
              HasSubstr("Endless/mine"));
}

TEST(OnnxFunctionBodies, ServeAnOpWithoutRules) {
  OpRegistry ops;
  DeclareOnnxOps(ops);
  RuleRegistry rules(ops);
  AddOnnxFunctionBodies(rules);
  // ONNX builds the first body for the node's attributes, and has the second ready.
  for (const auto& [node, expected] :
       {std::pair{"Celu <alpha = 2.0>", "[-1.2642411, 1]"}, {"LeakyRelu", "[-0.02, 1]"}}) {
    Model model = SharedToolkit().Inferred(Parse(Format("g (float[2] x) => (y) {{ y = {} (x) }}", node)));
    const Call call = model.graph.CallOf(model.graph.node(0));
    Graph body = BuildPatch(*rules.RulesFor(call.op.name()).at(0), call, {true}, ops, SharedToolkit().infer());
    EXPECT_FALSE(OpsOf(body).contains(call.op.name()));
    EXPECT_EQ(Mismatch(RunModel({.graph = std::move(body)}, {{"X", TensorOf("[-2, 1]")}})[0], TensorOf(expected)), "");
  }
}

}  // namespace
}  // namespace opexpand::test
