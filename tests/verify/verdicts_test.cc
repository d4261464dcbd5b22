// Pairs of models whose verdict is known: the second is the first with some text replaced.
#include <gmock/gmock.h>

#include "tests/support/support.h"

namespace opexpand::test {
namespace {

using testing::HasSubstr;

struct Pair {
  std::string name;
  std::string original;
  std::vector<std::pair<std::string, std::string>> changes;
};

Verification VerifyPair(const Pair& pair, int opset = 20) {
  std::string other = pair.original;
  for (const auto& [before, after] : pair.changes) {
    EXPECT_THAT(other, HasSubstr(before));
    for (size_t at = other.find(before); at != std::string::npos; at = other.find(before, at + after.size())) {
      other.replace(at, before.size(), after);
    }
  }
  return SharedToolkit().Verify({Parse(pair.original, opset)}, {Parse(other, opset)});
}

void ExpectVerdicts(const std::vector<Pair>& pairs, Verdict verdict) {
  for (const Pair& pair : pairs) {
    // ONNX Runtime has other kernels to disturb a model with at each.
    for (const int opset : {20, 23}) {
      const Verification verification = VerifyPair(pair, opset);
      EXPECT_EQ(verification.verdict(), verdict) << pair.name << " at opset " << opset << ":\n"
                                                 << ToString(verification);
    }
  }
}

constexpr const char* kRareBranch = R"(g (float[8] x) => (float[8] y) <float limit = {100000}> {
  total = ReduceSum<keepdims = 0>(x)  is_huge = Greater(total, limit)
  y = If(is_huge) <then_branch = a () => (float[8] p) { p = Sin(x) }, else_branch = b () => (float[8] q) { q = Neg(x) }> })";

TEST(Verdicts, FaultsThatOrdinaryInputsHide) {
  ExpectVerdicts(
      {
          {"a branch that no sample takes", kRareBranch, {{"Sin", "Cos"}}},
          {"a high ceiling",
           "g (float[8] x) => (float[8] y) <float low = {0}, float high = {80}> { y = Clip(x, low, high) }",
           {{"Clip(x, low, high)", "Relu(x)"}}},
          {"one row of a table",
           Format("g (int64[1,2] ids) => (float[2] y) <float[999] table = {{{}, 7}}, int64[1] flat = {{2}}> {{ at = "
                  "Reshape(ids, flat)  y = Gather(table, at) }}",
                  Join(Ints(998, 1))),
           {{", 7}", ", 8}"}}},
          {"a threshold",
           "g (float[8] x) => (bool[8] y) <float t = {0.37}> { y = Less(x, t) }",
           {{"Less", "LessOrEqual"}}},
          {"a tie",
           "g (float[4,6] x) => (int64[4,1] y) { y = ArgMax<axis = 1>(x) }",
           {{"axis = 1", "axis = 1, select_last_index = 1"}}},
          {"negative integers",
           "g (int32[8] x) => (int32[8] y) <int32 k = {3}> { y = Mod(x, k) }",
           {{"Mod", "Mod<fmod = 1>"}}},
          {"a long input",
           "g (float[1,n] x) => (float[1,?] y) <int64[1] from = {0}, int64[1] to = {1000}, int64[1] axis = {1}> { y = "
           "Neg(x) }",
           {{"y = Neg(x)", "cut = Slice(x, from, to, axis)  y = Neg(cut)"}}},
          {"padding on the left",
           R"(g (int64[b,n] mask) => (int64[b,n] y) <int64 axis = {1}, int64 one = {1}> {
         counts = CumSum(mask, axis)  y = Mul(counts, mask) })",
           {{"counts = CumSum(mask, axis)", "ones = Max(mask, one)  counts = CumSum(ones, axis)"}}},
          {"what follows an empty result",
           R"(g (float[8] x) => (float[?] y) <float limit = {100000}> {
         found = Greater(x, limit)  picked = Compress(x, found)  y = Sqrt(picked) })",
           {{"Sqrt", "Log"}}},
      },
      Verdict::kFailed);
}

TEST(Verdicts, FaultsThatOneToleranceHides) {
  ExpectVerdicts(
      {
          {"small values beside large ones",
           R"(g (float[8] x) => (float[16] y) <float k = {50000}, float c = {0.01}> {
         large = Mul(x, k)  small = Mul(x, c)  y = Concat<axis = 0>(large, small) })",
           {{"small = Mul(x, c)", "other = Abs(x)  tiny = Mul(other, c)"}, {"large, small", "large, tiny"}}},
          {"a fill",
           "g (float[8] x, bool[8] c) => (float[8] y) <float fill = {-1e9}> { t = Tanh(x)  y = Where(c, t, fill) }",
           {{"t = Tanh(x)  y = Where(c, t", "e = Erf(x)  y = Where(c, e"}}},
          {"a quantised neighbour",
           R"(g (float[8] x) => (uint8[8] q, float[8] y) <float s = {0.1}, float k = {1.01}> {
         q = QuantizeLinear(x, s)  y = Neg(x) })",
           {{"y = Neg(x)", "m = Mul(x, k)  y = Neg(m)"}}},
          {"outputs in another order",
           "g (float[8] x) => (float[8] a, float[8] b) { a = Neg(x)  b = Abs(x) }",
           {{"float[8] a, float[8] b", "float[8] b, float[8] a"}}},
          {"an unstable formula",
           R"(g (float[4,16] x) => (float[4,1] y) <float far = {1000}, int64[1] axis = {1}> { s = Add(x, far)  m = ReduceMean(s, axis)
         d = Sub(s, m)  dd = Mul(d, d)  y = ReduceMean(dd, axis) })",
           {{"d = Sub(s, m)  dd = Mul(d, d)  y = ReduceMean(dd, axis)",
             "ss = Mul(s, s)  q = ReduceMean(ss, axis)  mm = Mul(m, m)  y = Sub(q, mm)"}}},
      },
      Verdict::kFailed);
}

TEST(Verdicts, AConversionIsJudgedByItsType) {
  const std::pair<std::string, std::string> halves = {"float[8]", "float16[8]"};
  ExpectVerdicts({{"roundings", "g (float[8] x) => (float[8] y) { e = Exp(x)  y = Sin(e) }", {halves}}},
                 Verdict::kPassed);
  ExpectVerdicts(
      {
          {"an overflow",
           "g (float[8] x) => (float[8] y) <float k = {60000}> { a = Exp(x)  b = Mul(a, k)  y = Div(b, k) }",
           {halves,
            {"float k = {60000}>", "float wide = {60000}>"},
            {"a = Exp(x)", "k = Cast<to = 10>(wide)  a = Exp(x)"}}},
          {"an epsilon that vanishes",
           "g (float[8] x) => (float[8] y) <float e = {1e-12}> { a = Abs(x)  b = Add(a, e)  y = Div(x, b) }",
           {halves, {"float e = {1e-12}", "float16 e = {0}"}}},
      },
      Verdict::kFailed);
}

TEST(Verdicts, NoFalseAlarms) {
  ExpectVerdicts(
      {
          {"a cancellation",
           "g (float[64] x, float[64] b) => (float[64] y) <float k = {5000}> { a = Mul(x, k)  s = Add(a, b)  y = "
           "Sub(s, a) }",
           {{"y = Sub(s, a)", "y = Identity(b)"}}},
          {"a name that means something else",
           "g (float[8] x) => (float[8] y) { a = Neg(x)  b = Tanh(a)  y = Abs(b) }",
           {{"Neg(x)", "Identity(x)"}}},
          {"an unsorted TopK",
           "g (float[32] x) => (float[9] y, int64[9] i) <int64[1] k = {9}> { y, i = TopK<sorted = 0>(x, k) }",
           {{"sorted = 0", "sorted = 1"}}},
          {"sizes that must fit each other",
           R"(g (float[1,n] new, float[1,m] past, float[1,k] mask) => (float[1,k] y) {
         all = Concat<axis = 1>(past, new)  y = Mul(all, mask) })",
           {{"Mul(all, mask)", "Mul(mask, all)"}}},
          {"products of bytes, which some processors saturate",
           R"(g (uint8[16,2] x) => (int32[16,1] y) <int8[2,1] w = {127, 126}> { y = MatMulInteger(x, w) })",
           {{"y = MatMulInteger(x, w)", "a = Cast<to = 6>(x)  b = Cast<to = 6>(w)  y = MatMul(a, b)"}}},
      },
      Verdict::kPassed);
}

TEST(Verdicts, ARequantisedTieMayGoEitherWay) {
  // Half of the sums lie on a tie.
  const std::string fused = "y = com.microsoft.QLinearAdd(a, s, z, b, half, z, s, z)";
  const std::string original = Format(
      R"(<ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>
      g (uint8[4096] a, uint8[4096] b) => (uint8[4096] y)
        <float s = {{0.00784314}}, float half = {{0.00392157}}, uint8 z = {{127}}, float bias = {{0.001}}> {{ {} }})",
      fused);
  const std::string sum = "p = DequantizeLinear(a, s, z)  q = DequantizeLinear(b, half, z)  r = Add(p, q)  ";
  ExpectVerdicts({{"a unit", original, {{fused, sum + "y = QuantizeLinear(r, s, z)"}}}}, Verdict::kPassed);
  ExpectVerdicts({{"a unit that is off by an eighth of a step",
                   original,
                   {{fused, sum + "t = Add(r, bias)  y = QuantizeLinear(t, s, z)"}}}},
                 Verdict::kFailed);
}

TEST(Verdicts, TheNoiseOfAnFftIsNoFault) {
  const Model model = Parse("g (float[2,400,1] x) => (float[2,201,2] y) { y = DFT<onesided = 1>(x) }");
  const Verification verification =
      SharedToolkit().Verify({model}, {SharedToolkit().Rewrite(model, Target::Builtin("core")).model});
  EXPECT_EQ(verification.verdict(), Verdict::kPassed) << ToString(verification);
}

TEST(Verdicts, ARuntimeThatWouldMisreadTheOriginalIsNoReference) {
  const Model model = Parse(R"(g (float[2] x, float[3] u) => (float[2] y) <int64[3] at = {0, 0, 1}> {
    y = ScatterElements<reduction = "mean">(x, at, u) })",
                            29);
  const Model rewritten = SharedToolkit().Rewrite(model, Target::Builtin("core")).model;
  EXPECT_NE(SharedToolkit().Verify({model}, {rewritten}).verdict(), Verdict::kFailed);
}

TEST(Verdicts, BranchesAreCounted) {
  const Verification verification =
      VerifyPair({"", kRareBranch, {{"p = Sin(x)", "m = Neg(x)  s = Sin(m)  p = Neg(s)"}}});
  EXPECT_EQ(verification.verdict(), Verdict::kPassed) << ToString(verification);
  EXPECT_EQ(verification.coverage.branches, 2);
}

TEST(Verdicts, ADifferenceIsExcusedOnlyWithItsCause) {
  // The two scores differ by less than float16 tells apart.
  const Verification verification = VerifyPair(
      {"",
       R"(g (float[4096,2] x) => (float[4096,1] y) <float k = {0.01}, float c = {1}> {
      a = Mul(x, k)  scores = Add(a, c)  [pick] best = ArgMax<axis = 1>(scores)  y = GatherElements<axis = 1>(x, best) })",
       {{"float[", "float16["}, {"float k = {0.01}, float c = {1}", "float16 k = {8479}, float16 c = {15360}"}}});
  EXPECT_EQ(verification.verdict(), Verdict::kPassed) << ToString(verification);
}

}  // namespace
}  // namespace opexpand::test
