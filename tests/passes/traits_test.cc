// An op from outside takes part in all that its traits entitle it to, and in nothing without them.
#include <gmock/gmock.h>

#include "tests/support/support.h"

namespace opexpand::test {
namespace {

class Traits : public testing::TestWithParam<bool> {
 protected:
  // With its traits, if this run of the test has them.
  OpSignature& Declare(std::initializer_list<OpTrait> traits) {
    OpSignature& signature = toolkit.rules().Declare("test.Op").Input("x").Output("y");
    return GetParam() ? signature.Traits(traits) : signature;
  }
  Model Parse(std::string_view graph) const {
    return toolkit.Parse(Format(R"(<ir_version: 10, opset_import: ["" : 20, "test" : 1]> {})", graph));
  }
  Rewritten Rewrite(std::string_view graph, const std::string& demands) const {
    const std::string text = "extends = 'onnx'\n" + demands;
    return toolkit.Rewrite(Parse(graph), Target::Parse(text, "t.toml", toolkit.ops()), {.partial = true});
  }
  static bool IsBlocked(const Rewritten& rewritten) {
    return std::ranges::count(rewritten.decisions, Decision::Outcome::kBlocked, &Decision::outcome) > 0;
  }

  Toolkit toolkit;
};

INSTANTIATE_TEST_SUITE_P(, Traits, testing::Bool());

TEST_P(Traits, GiveInferenceAndMergedAxes) {
  Declare({OpTrait::kElementwise});
  const std::string graph = R"(g (float[24] x) => (y) <int64[3] s = {2, 3, 4}, int64[1] flat = {24}> {
      a = Reshape(x, s) b = test.Op(a) y = Reshape(b, flat) })";
  const Graph inferred = toolkit.Inferred(Parse(graph)).graph;
  EXPECT_EQ(ToString(inferred.CallOf(inferred.node(1)).Output(0)), GetParam() ? "float32[2,3,4]" : "float32[...]");
  EXPECT_EQ(IsBlocked(Rewrite(graph, "max_rank = 2\nops = ['test.Op']")), !GetParam());
}

TEST_P(Traits, GiveExplicitBroadcasts) {
  Declare({OpTrait::kBroadcasts}).Input("other");
  const Rewritten result = Rewrite("g (float[2,3] x, float[3] b) => (y) { y = test.Op(x, b) }",
                                   "explicit_broadcasts = true\nops = ['test.Op']");
  EXPECT_EQ(OpsOf(result.model.graph).contains("Expand"), GetParam());
}

TEST_P(Traits, GiveAWiderType) {
  Declare({OpTrait::kElementwise, OpTrait::kSelects});
  EXPECT_EQ(
      IsBlocked(Rewrite("g (int8[2] x) => (y) { y = test.Op(x) }", "[[allow]]\nops = ['test.Op']\ntypes = ['int32']")),
      !GetParam());
}

TEST_P(Traits, LetAPatternCommute) {
  Declare({OpTrait::kCommutative}).Input("other");
  toolkit.cpp_infer().Register("test.Op",
                               [](const Call& call, const ExpanderInfer&) { return Abstracts{call.Input(0).type()}; });
  toolkit.patterns().Add(
      "gate", [](Emitter& e, Value a, Value b) { return e.Emit("test.Op", {a, e.Exp(b)}); },
      [](Emitter&, Value a, Value b) { return a + b; });
  const Rewritten result =
      Rewrite("g (float[2] a, float[2] b) => (y) { c = Exp(b) y = test.Op(c, a) }", "ops = ['test.Op']");
  EXPECT_EQ(result.fusions.size(), GetParam() ? 1 : 0);
}

TEST_P(Traits, KeepSeededIndicesInTheirTable) {
  OpSignature& signature = Declare({}).Input("ids", "I");
  if (GetParam()) signature.LooksUp(1, 0);
  const Sample sample = SeededSample(Parse("g (float[3,4] table, int64[50] ids) => (y) { y = test.Op(table, ids) }"));
  EXPECT_EQ(std::ranges::max(sample.inputs.at("ids").ToInts()) < 3, GetParam());
}

TEST_P(Traits, MakeAViewOfAReshape) {
  Declare({OpTrait::kOnlyReshapes});
  toolkit.cpp_infer().Register("test.Op", [](const Call& call, const ExpanderInfer&) {
    return Abstracts{{.shape = Dims{call.Input(0).shape.element_count()}}};
  });
  toolkit.kernels().Add("test.Op", {DType::kFloat32}, Unprepared([](const Call& call) -> SizedKernel {
                          return {[count = call.Output(0).shape[0].size()](const Buffers& buffers) {
                            std::copy_n(static_cast<const float*>(buffers.inputs[0]), count,
                                        static_cast<float*>(buffers.outputs[0]));
                          }};
                        }));
  const Executor executor = toolkit.Compile(Parse("g (float[2,2] x) => (y) { a = Neg(x) b = test.Op(a) y = Abs(b) }"));
  const Feeds feeds = {{"x", TensorOf("[[1, -2], [3, -4]]")}};
  EXPECT_EQ(Mismatch(executor.Run(feeds)[0], TensorOf("[1, 2, 3, 4]")), "");
  EXPECT_EQ(executor.RunProfiled(feeds).size(), GetParam() ? 1 : 3);
}

}  // namespace
}  // namespace opexpand::test
