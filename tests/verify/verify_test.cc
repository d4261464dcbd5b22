#include <cmath>

#include <gmock/gmock.h>

#include "opexpand/runtime/ort_session.h"
#include "tests/support/support.h"

namespace opexpand::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Ge;
using testing::HasSubstr;
using testing::Lt;

Verification VerifyTexts(std::string_view original, std::string_view rewritten, const VerifyOptions& options = {}) {
  return SharedToolkit().Verify({Parse(original)}, {Parse(rewritten)}, options);
}

TEST(Compare, JudgesEachElement) {
  const struct {
    const char* actual;
    const char* expected;
    DType dtype;
    const char* mismatch;
  } rows[] = {
      {"[1, NaN, Infinity]", "[1.0005, NaN, Infinity]", DType::kFloat32, ""},
      {"[[1, 2], [3, 5]]", "[[1, 2], [3, 4]]", DType::kFloat32, "1 of 4 elements differ; at [1,1] it is 5, not 4"},
      {"[NaN]", "[1]", DType::kFloat32, "1 of 1 elements differ; at [0] it is nan, not 1"},
      {"[1e38]", "[Infinity]", DType::kFloat32, "1 of 1 elements differ; at [0] it is 1e+38, not inf"},
      {"[-3e38, 1]", "[-3e38, 2]", DType::kFloat32, "1 of 2 elements differ; at [1] it is 1, not 2"},
      {"[9007199254740993]", "[9007199254740992]", DType::kInt64,
       "1 of 1 elements differ; at [0] it is 9007199254740993, not 9007199254740992"},
      {"[[1, 2]]", "[1, 2]", DType::kInt32, "it is int32[1,2], not int32[2]"},
      {"[]", "[]", DType::kFloat16, ""},
  };
  for (const auto& row : rows) {
    EXPECT_EQ(Mismatch(TensorOf(row.actual, row.dtype), TensorOf(row.expected, row.dtype)), row.mismatch);
  }
}

TEST(Compare, MeasuresErrorAndAngle) {
  const Comparison comparison = Compare(TensorOf("[3, 0]"), TensorOf("[2, 2]"));
  EXPECT_EQ(comparison.largest_error, 2);
  EXPECT_NEAR(comparison.cosine, std::sqrt(0.5), 1e-12);
}

TEST(SeededSample, GivesValidTokensMasksAndPositions) {
  const Model model = Parse(R"(
    g (int64[batch,seq] ids, int64[batch,seq] attention_mask, int64[batch,seq] position_ids) => (float[?,?,1] y)
      <float[3,1] table = {1, 2, 3}> { narrow = Cast<to = 6>(ids)  y = Gather(table, narrow) })");
  const Feeds inputs = SeededSample(model, 0, {{"seq", 4}}).inputs;
  EXPECT_THAT(inputs.at("ids").ToInts(), Each(AllOf(Ge(0), Lt(3))));
  EXPECT_THAT(inputs.at("attention_mask").ToInts(), ElementsAre(1, 1, 1, 1, 1, 1, 1, 0));
  EXPECT_THAT(inputs.at("position_ids").ToInts(), ElementsAre(0, 1, 2, 3, 0, 1, 2, 3));
  EXPECT_EQ(inputs, SeededSample(model, 0, {{"seq", 4}}).inputs);
}

TEST(SeededSample, GivesEachDimTwoSizesWithinItsBounds) {
  Model model = Parse("g (float[batch,seq] x) => (float[batch,seq] y) { y = Relu(x) }");
  for (const DimBounds bounds :
       {DimBounds{}, DimBounds{100, 200}, DimBounds{1, 3}, DimBounds{1, 5}, DimBounds{16, 17}}) {
    model.bounds = {{"batch", bounds}, {"seq", bounds}};
    const Ints first = SeededSample(model, 0).inputs.at("x").sizes();
    const Ints second = SeededSample(model, 1).inputs.at("x").sizes();
    for (const int axis : {0, 1}) {
      EXPECT_NE(first[axis], second[axis]) << bounds.min << ":" << bounds.max;
      EXPECT_THAT((Ints{first[axis], second[axis]}), Each(AllOf(Ge(bounds.min), testing::Le(bounds.max))));
    }
  }
}

TEST(Verify, CatchesAWrongRuleAndNamesIt) {
  Toolkit toolkit;
  toolkit.rules()
      .Add("Softsign", "forgets-abs", [](Emitter&, const Op& op) -> Values { return op.Input(0) / (1 + op.Input(0)); })
      .Preferred();
  const Model model = Parse(R"(g (float[n,4] x) => (float[n,4] y) {
    a = Gelu(x)  b = Softsign(a)  y = Softmax(b) })");
  const Verification verification = toolkit.Verify({model}, {toolkit.Rewrite(model, Target::Builtin("core")).model});
  ASSERT_EQ(verification.verdict(), Verdict::kFailed);
  const std::optional<Divergence>& divergence = verification.samples[0].runs[0].divergence;
  ASSERT_TRUE(divergence) << ToString(verification);
  EXPECT_EQ(divergence->value, "b");
  EXPECT_THAT(divergence->rules, Each(testing::StartsWith("Softsign/forgets-abs")));
  EXPECT_THAT(ToString(verification), AllOf(HasSubstr("(Softsign)"), HasSubstr("Softsign/forgets-abs")));
}

TEST(Verify, UnfusedRunShowsAnOverflowInFloat16) {
  const Verification verification =
      VerifyTexts("g (float16[2] x) => (float16[2] y) { y = Abs(x) }",
                  "g (float16[2] x) => (float16[2] y) { s = Mul(x, x) y = Sqrt(s) }",
                  {.samples = {{"large", {{"x", TensorOf("[300, -2]", DType::kFloat16)}}}}});
  const RunCheck& unfused = verification.samples[0].runs.back();
  EXPECT_EQ(unfused.runner, "executor, unfused");
  EXPECT_EQ(unfused.verdict, Verdict::kFailed);
}

TEST(Verify, WithoutAReferenceNothingPasses) {
  for (const char* text : {"g (float[2] x) => (float[2] y) { y = com.microsoft.Mystery(x) }",
                           "g (float[2] x) => (float[2] y) { y = RandomNormalLike(x) }",
                           "g (float[99999,99999] x) => (float[99999,99999] y) { y = Neg(x) }",
                           "g (string[2] x) => (string[2] y) { y = Identity(x) }"}) {
    EXPECT_EQ(VerifyTexts(text, text).verdict(), Verdict::kNotVerified) << text;
  }
}

TEST(Verify, NaNIsNoEvidence) {
  EXPECT_EQ(VerifyTexts("g (float[2] x) => (float[2] y) { z = Sub(x, x)  y = Div(z, z) }",
                        "g (float[2] x) => (float[2] y) <float c = {-1}> { r = Sqrt(c)  y = Mul(x, r) }")
                .verdict(),
            Verdict::kNotVerified);
}

TEST(Verify, SeeksSizesThatTheModelTakes) {
  const char* text =
      "g (float[n,1] x) => (float y) { s = Constant<value_ints = [1]>() r = Reshape(x, s) y = Squeeze(r) }";
  const Verification verification = VerifyTexts(text, text);
  EXPECT_EQ(verification.samples[0].verdict(), Verdict::kPassed);
  EXPECT_EQ(verification.verdict(), Verdict::kPassed);
}

TEST(Verify, AResultThatRefusesValidInputsFails) {
  EXPECT_EQ(VerifyTexts("g (float[n,2] x) => (float[?,2] y) { y = Identity(x) }",
                        "g (float[n,2] x) => (float[?,2] y) <int64[2] s = {1, 2}> { y = Reshape(x, s) }")
                .verdict(),
            Verdict::kFailed);
}

TEST(Verify, GivenOutputsAreTheReference) {
  const auto verdict = [](const char* expected) {
    return VerifyTexts("g (float[2] x) => (float[2] y) { y = com.microsoft.Mystery(x) }",
                       "g (float[2] x) => (float[2] y) { y = Neg(x) }",
                       {.samples = {{"given", {{"x", TensorOf("[1, 2]")}}, {{"y", TensorOf(expected)}}}}})
        .verdict();
  };
  EXPECT_EQ(verdict("[-1, -2]"), Verdict::kPassed);
  EXPECT_EQ(verdict("[-1, 2]"), Verdict::kFailed);
}

TEST(Verify, TolerancesCanBeReplaced) {
  const char* original = "g (float[8] x) => (float[8] y) { y = Identity(x) }";
  const char* off = "g (float[8] x) => (float[8] y) <float c = {1.01}> { y = Mul(x, c) }";
  EXPECT_EQ(VerifyTexts(original, off).verdict(), Verdict::kFailed);
  EXPECT_EQ(VerifyTexts(original, off, {.rtol = 0.02}).verdict(), Verdict::kPassed);
  EXPECT_EQ(VerifyTexts(original, off, {.atol = 1}).verdict(), Verdict::kPassed);
}

TEST(Verify, ModelsMustCorrespond) {
  const char* original = "g (float[2] x) => (float[2] y) { y = Neg(x) }";
  EXPECT_THAT(ErrorOf([&] { VerifyTexts(original, "g (float[2] x) => (float[2] z) { z = Neg(x) }"); }),
              HasSubstr("'z'"));
  EXPECT_THAT(ErrorOf([&] { VerifyTexts(original, "g (float[2] w) => (float[2] y) { y = Neg(w) }"); }),
              HasSubstr("'x'"));
}

TEST(OrtSession, RunsTextAboveItsOpset) {
  const OrtSession session = OrtSession::FromText(
      R"(<ir_version: 13, opset_import: ["" : 27]> g (float[2] x) => (float[2] y, float[2] a) { a = Abs(x)  y = Neg(a) })");
  EXPECT_THAT(session.output_names(), ElementsAre("y", "a"));
  EXPECT_THAT(session.Run({{"x", TensorOf("[-1, 2]")}}), ElementsAre(TensorOf("[-1, -2]"), TensorOf("[1, 2]")));
}

}  // namespace
}  // namespace opexpand::test
