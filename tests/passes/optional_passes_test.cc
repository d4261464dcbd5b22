// --simplify, sequences, and normal random numbers. ONNX Runtime, on the original, says what each must give.
#include <cmath>

#include <gmock/gmock.h>

#include "opexpand/formats/model_file.h"
#include "opexpand/ir/walk.h"
#include "opexpand/runtime/ort_session.h"
#include "tests/support/support.h"

namespace opexpand::test {
namespace {

using ::testing::HasSubstr;

// The ops that are left, in order, without Constant.
std::string OpsLeft(const std::string& text, const std::string& target, bool simplify) {
  const Model model = Parse(text, 17);
  const Model result = SharedToolkit().Rewrite(model, TargetOf(target), {.simplify = simplify}).model;
  const Verification verification = SharedToolkit().Verify({model}, {result});
  EXPECT_EQ(verification.verdict(), Verdict::kPassed) << text << "\n" << ToString(verification);
  Strings ops;
  ForEachNode(result.graph, [&](const Graph&, const Node& node) {
    if (node.op.name() != "Constant") ops.push_back(node.op.name());
  });
  return Join(ops, " ");
}

std::string Simplified(const std::string& text, const std::string& more = "") {
  return OpsLeft(text, "extends = 'onnx'\n" + more, true);
}

constexpr std::string_view kConvolved =
    R"(g (float[n,2,4] x) => ({}) <float[2,2,2] w = {{1, -2, 3, 0.5, -1, 2, 0.25, 4}},
    float[2] s = {{2, -3}}, float[2] v = {{0.25, 4}}, float[2,1] c = {{5, 7}}, int64[6] p = {{0, 0, 1, 0, 0, 2}}> {{ {} }})";

TEST(Simplify, FoldsPaddingNormsScalesAndShiftsIntoAConvolution) {
  const std::string text = Format(kConvolved, "y",
                                  "a = Pad(x, p) b = Conv<pads = [1, 0]>(a, w) d = BatchNormalization(b, s, v, s, v) e "
                                  "= Mul(c, d) f = Add(e, c) y = Div(f, c)");
  EXPECT_EQ(Simplified(text), "Conv");
  EXPECT_EQ(OpsLeft(text, "extends = 'onnx'", false), "Pad Conv BatchNormalization Mul Add Div");
  EXPECT_EQ(Simplified(Format(kConvolved, "y", "a = ConvTranspose(x, w, s) y = Mul(a, c)")), "ConvTranspose");
}

TEST(Simplify, CopiesNoWeightsAndSpoilsNoOtherReader) {
  EXPECT_EQ(Simplified(Format(kConvolved, "y, z", "a = Conv(x, w) y = Mul(a, c) z = Conv(y, w)")), "Conv Mul Conv");
  EXPECT_EQ(Simplified(Format(kConvolved, "y, a", "a = Conv(x, w) y = Add(a, c)")), "Conv Add");
}

TEST(Simplify, MakesAGemmOnlyWhereThatIsLegal) {
  const std::string text =
      "g (float[n,2] x) => (y) <float[2,2] w = {1, 2, 3, 4}, float[2] b = {5, 6}> { m = MatMul(x, w) y = Add(b, m) }";
  EXPECT_EQ(Simplified(text), "Gemm");
  EXPECT_EQ(Simplified(text, "remove = 'Gemm'"), "MatMul Add");
  EXPECT_EQ(Simplified("g (float[n,2] x) => (y) <float[2,2] w = {1, 2, 3, 4}, float[2] b = {5, 6}, float[2] s = {2, "
                       "3}> { m = Gemm<alpha = 2.0, beta = 0.5, transB = 1>(x, w, b) y = Mul(m, s) }"),
            "Gemm");
}

TEST(Simplify, MergesWhatIsEqualAndNothingElse) {
  EXPECT_EQ(Simplified("g (float[3] a, float[3] b) => (y) <float k = {2}, float l = {2}> { p = Mul(a, k) q = Mul(l, a) "
                       "y = Max(p, q, b) }"),
            "Mul Max");
  EXPECT_EQ(Simplified("g (float[3] a, float[3] b) => (y) { p = Sub(a, b) q = Sub(b, a) y = Max(p, q) }"),
            "Sub Sub Max");
  EXPECT_EQ(Simplified("g (float[3] a) => (y) <float[3] z = {0, 0, 0}> { p = Add(z, a) y = Neg(p) }"), "Neg");
  EXPECT_EQ(Simplified("g (float[1] a) => (y) <float[3] z = {0, 0, 0}> { p = Add(z, a) y = Neg(p) }"), "Add Neg");
}

TEST(Simplify, SettlesShapeArithmeticFromSymbolicDims) {
  EXPECT_EQ(Simplified(R"(g (float[n,m,6] x) => (y) <int64[2] front = {0, 1}, int64[2] heads = {2, 3}> {
    t = Tanh(x) s = Shape(t) f = Gather(s, front) shape = Concat<axis = 0>(f, heads) y = Reshape(t, shape) })"),
            "Tanh Reshape");
  EXPECT_EQ(Simplified(R"(g (float[n,m] x) => (y) <int64 last = {1}, int64[1] first = {0}> {
    t = Tanh(x) s = Shape(t) f = Gather(s, last) y = Unsqueeze(f, first) })"),
            "Shape");
}

TEST(Simplify, ShortensChainsOfMovement) {
  const auto simplified = [](std::string_view body) {
    return Simplified(Format(
        "g (float[n,m,4] x) => (y) <int64[1] a = {{1}}, int64[1] b = {{-1}}, int64[1] c = {{2}}> {{ {} }}", body));
  };
  // A Reshape to [0, 1, 1, -1, 4] would fail where n is 0.
  EXPECT_EQ(simplified("p = Unsqueeze(x, a) y = Unsqueeze(p, c)"), "Unsqueeze");
  EXPECT_EQ(simplified("p = Unsqueeze(x, c) y = Unsqueeze(p, b)"), "Reshape");
  EXPECT_EQ(Simplified("g (float[n,m] x) => (y) <int64[1] a = {0}> { p = Unsqueeze(x, a) y = Unsqueeze(p, a) }"),
            "Unsqueeze");
  EXPECT_EQ(simplified("p = ReduceSum<keepdims = 0>(x, a) y = Unsqueeze(p, a)"), "ReduceSum");
  EXPECT_EQ(simplified("p = Slice(x, a, b, a) y = Slice(p, a, c, b)"), "Slice");
  EXPECT_EQ(simplified("p = Slice(x, a, b, c) y = Slice(p, a, c, b)"), "Slice Slice");
  EXPECT_EQ(simplified("p = Concat<axis = 2>(x, x) y = Concat<axis = -1>(p, x)"), "Concat");
  EXPECT_EQ(simplified("p = Transpose<perm = [1, 2, 0]>(x) y = Transpose<perm = [0, 2, 1]>(p)"), "Transpose");
}

TEST(Simplify, ATransposeOfAxesOfSizeOneMergesWithAReshape) {
  const auto heads = [](int count) {
    return Simplified(Format(R"(g (float[n,4,6] x) => (y) <int64[4] split = {{0, 4, {}, {}}}> {{
      parts = Reshape(x, split)  y = Transpose<perm = [0, 2, 1, 3]>(parts) }})",
                             count, 6 / count));
  };
  EXPECT_EQ(heads(1), "Reshape");
  EXPECT_EQ(heads(2), "Reshape Transpose");
}

TEST(Simplify, WorksInSubgraphs) {
  EXPECT_EQ(
      Simplified(
          R"(g (bool c, float[3] x) => (y) { y = If(c) <then_branch = t () => (float[3] a) { p = Tanh(x) q = Tanh(x) a = Add(p, q) },
      else_branch = e () => (float[3] b) { b = Neg(x) }> })"),
      "If Tanh Add Neg");
}

TEST(Sequences, GoWhereTheirElementsCanBeTracedAndTheTargetLacksThem) {
  const std::string text =
      R"(g (float[5,2] x) => (float[3,2] y, int64 n) <int64 two = {2}, int64 first = {0}, int64 last = {-1}> {
    parts = SplitToSequence(x, two)
    tail = SequenceAt(parts, last)
    fewer = SequenceErase(parts, first)
    fewest = SequenceErase(fewer)
    both = SequenceInsert(fewest, tail, first)
    y = ConcatFromSequence<axis = 0>(both)
    n = SequenceLength(parts)
  })";
  EXPECT_EQ(OpsLeft(text, "extends = 'core'", false), "Slice Slice Concat");
  EXPECT_THAT(OpsLeft(text, "extends = 'onnx'", false), HasSubstr("SequenceErase"));
  EXPECT_THAT(ErrorOf([] {
                OpsLeft("g (float[2] x, int64 i) => (float[2] y) { s = SequenceConstruct(x, x) y = SequenceAt(s, i) }",
                        "extends = 'core'", false);
              }),
              HasSubstr("lacks SequenceAt"));
}

TEST(Sequences, ALoopThatAppendsGivesAScanOutput) {
  EXPECT_EQ(OpsLeft(R"(g (float[2,3] x, int64 steps) => (float[2,?] y) <bool yes = {1}> {
    none = SequenceEmpty<dtype = 1>()
    list, last = Loop(steps, yes, none, x) <body = b (int64 i, bool go, seq(float[2,3]) seen, float[2,3] h) => (bool on, seq(float[2,3]) more, float[2,3] next) {
      on = Identity(go)
      next = Sin(h)
      more = SequenceInsert(seen, next)
    }>
    y = ConcatFromSequence<axis = 1>(list)
  })",
                    "extends = 'onnx'\nremove = ['ConcatFromSequence', 'SequenceInsert', 'SplitToSequence']", false)
                .find("Sequence"),
            std::string::npos);
}

TEST(Sequences, ALoopThatReadsThemIsUnrolled) {
  EXPECT_EQ(
      OpsLeft(
          R"(g (float[2,3] x) => (float[?] y) <bool yes = {1}, int64 one = {1}, int64 last = {-1}, float[3] start = {1, 2, 3}> {
    rows = SplitToSequence<keepdims = 0>(x, one)
    steps = SequenceLength(rows)
    first = SequenceConstruct(start)
    list = Loop(steps, yes, first) <body = b (int64 i, bool go, seq(float) seen) => (bool on, seq(float) more) {
      on = Identity(go)
      row = SequenceAt(rows, i)
      before = SequenceAt(seen, last)
      next = Mul(before, row)
      more = SequenceInsert(seen, next)
    }>
    y = ConcatFromSequence<axis = 0>(list)
  })",
          "extends = 'tensorrt-8.4'", false),
      "Slice Squeeze Mul Slice Squeeze Mul Concat");
}

TEST(RandomUniform, BecomesTheKindThatTheTargetHas) {
  const Model model = Parse(R"(g () => (float[200] a, float[200] b) <int64[1] size = {200}> {
    a = RandomUniform<shape = [200], low = 2.0, high = 4.0, seed = 1.0>()
    zeros = ConstantOfShape(size)
    b = RandomUniformLike<low = 2.0, high = 4.0, seed = 1.0>(zeros) })",
                            13);
  for (const auto& [target, kind] : {std::pair("qnn", "RandomUniformLike"), {"tensorrt-8.4", "RandomUniform"}}) {
    const Model result = SharedToolkit().Rewrite(model, Target::Builtin(target)).model;
    EXPECT_EQ(std::ranges::count(result.graph.nodes(), kind, [](const Node& node) { return node.op.name(); }), 2)
        << target;
    for (const Tensor& numbers : OrtSession::FromText(ModelText(result)).Run({})) {
      const auto [least, most] = std::ranges::minmax(numbers.ToDoubles());
      EXPECT_NEAR(least, 2.05, 0.05);
      EXPECT_NEAR(most, 3.95, 0.05);
    }
  }
}

TEST(RandomNormal, FromUniformNumbersHasItsMomentsAndItsTails) {
  const Model model = Parse(
      "g () => (float[100000] y) { y = RandomNormal<shape = [100000], mean = 3.0, scale = 2.0, seed = 5.0>() }", 13);
  const Model result = SharedToolkit().Rewrite(model, Target::Builtin("tensorrt-8.4")).model;
  const std::vector<double> numbers = OrtSession::FromText(ModelText(result)).Run({})[0].ToDoubles();
  double sum = 0;
  double squares = 0;
  double within_two = 0;
  for (const double number : numbers) {
    sum += number;
    squares += (number - 3) * (number - 3);
    within_two += std::abs(number - 3) < 4 ? 1 : 0;
  }
  // Each bound is about five standard errors.
  EXPECT_NEAR(sum / 1e5, 3, 0.03);
  EXPECT_NEAR(squares / 1e5, 4, 0.09);
  EXPECT_NEAR(within_two / 1e5, 0.9545, 0.0035);
}

TEST(ConstDefaults, FreezesOnlyTheInputsThatHaveOne) {
  const Model model =
      Parse("g (float[6] x, int64[2] shape) => (y) <int64[2] shape = {3, 2}> { y = Reshape(x, shape) }");
  CheckRequest request = {.target = "qnn"};
  EXPECT_FALSE(SharedToolkit().CheckModel({model}, request).accepted());
  request.preparation.const_defaults = true;
  const CheckReport report = SharedToolkit().CheckModel({model}, request);
  EXPECT_TRUE(report.accepted());
  EXPECT_EQ(report.assessment.rewritten.model.graph.inputs.size(), 1);
}

}  // namespace
}  // namespace opexpand::test
