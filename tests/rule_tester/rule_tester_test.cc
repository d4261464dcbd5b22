#include "opexpand/testing/rule_tester.h"

#include <gmock/gmock.h>

#include "opexpand/toolkit/toolkit.h"

namespace opexpand {
namespace {

using enum RuleTest::Outcome;
using testing::AllOf;
using testing::HasSubstr;

class RuleTester : public testing::Test {
 protected:
  RuleTester() { toolkit_.rules().Declare("com.example.Twice").Input("x").Output("y"); }

  Rule& Add(std::string_view op, RuleBody body) { return toolkit_.rules().Add(op, "mine", std::move(body)); }
  Rule& AddTwice(double factor) {
    return Add("com.example.Twice", [factor](Emitter&, const Op& op) { return op.Input(0) * factor; });
  }
  RuleTest Test(const std::string& op) const {
    const std::vector<RuleTest> tests = TestRules(op, toolkit_.context(), toolkit_.kernels());
    return *std::ranges::find(tests, op + "/mine", &RuleTest::rule);
  }

  Toolkit toolkit_;
};

TEST_F(RuleTester, CatchesANaiveSoftplus) {
  Add("Softplus", [](Emitter& e, const Op& op) { return e.Log(1 + e.Exp(op.Input(0))); }).ComputeInFloat32();
  const RuleTest test = Test("Softplus");
  EXPECT_THAT(test.failure, AllOf(HasSubstr("against float64"), HasSubstr("inf")));
  EXPECT_THAT(test.failing_case, AllOf(HasSubstr("# x0 = [["), HasSubstr("Softplus(x0)")));
}

TEST_F(RuleTester, CatchesAOnePassVariance) {
  Add("MeanVarianceNormalization", [](Emitter& e, const Op& op) {
    const Value x = op.Input(0);
    const Value mean = e.ReduceMean(x, op.IntList("axes"));
    return (x - mean) / e.Sqrt(e.ReduceMean(x * x, op.IntList("axes")) - mean * mean);
  }).ComputeInFloat32();
  EXPECT_THAT(Test("MeanVarianceNormalization").failure, HasSubstr("against float64"));
}

TEST_F(RuleTester, CatchesAnOverflowInFloat16) {
  Add("Abs", [](Emitter& e, const Op& op) {
    if (!IsFloat(op.Input(0).dtype())) Decline("not a float");
    return e.Sqrt(op.Input(0) * op.Input(0));
  });
  EXPECT_THAT(Test("Abs").failure, AllOf(HasSubstr("float16"), HasSubstr("against float64")));
}

TEST_F(RuleTester, ShowsTheSmallestCaseOfAWrongFormula) {
  Add("Sigmoid", [](Emitter& e, const Op& op) { return e.Tanh(op.Input(0)); });
  const RuleTest test = Test("Sigmoid");
  EXPECT_THAT(test.failure, HasSubstr("against ONNX Runtime"));
  EXPECT_THAT(test.failing_case, testing::Not(HasSubstr("], [")));  // One row.
}

TEST_F(RuleTester, CatchesAWrongType) {
  Add("com.example.Twice", [](Emitter& e, const Op& op) { return e.Cast(op.Input(0), DType::kFloat32) * 2; });
  EXPECT_THAT(Test("com.example.Twice").failure, HasSubstr("is inferred as"));
}

TEST_F(RuleTester, CatchesAFaultOnEmptyInputs) {
  Add("com.example.Twice", [](Emitter& e, const Op& op) { return op.Input(0) * 2 + 0 * e.Gather(op.Input(0), 0); });
  EXPECT_THAT(Test("com.example.Twice").failing_case, HasSubstr("\"shape\": [0, 6]"));
}

TEST_F(RuleTester, SaysWhenNothingIndependentKnowsTheOp) {
  AddTwice(3);
  EXPECT_EQ(Test("com.example.Twice").outcome(), kNoReference);
}

TEST_F(RuleTester, ComparesAlternativesWithEachOther) {
  toolkit_.rules().Add("com.example.Twice", "sum", [](Emitter&, const Op& op) { return op.Input(0) + op.Input(0); });
  AddTwice(3);
  EXPECT_THAT(Test("com.example.Twice").failure, HasSubstr("against com.example.Twice/sum"));
}

TEST_F(RuleTester, TakesStatedOutputsAsTheReference) {
  Rule& rule = AddTwice(2).Sample("# x = [1, -2]\n# y = [2, -4]\n(T[2] x) => (y) { y = com.example.Twice(x) }");
  EXPECT_EQ(Test("com.example.Twice").outcome(), kPassed);
  rule.Sample("# x = [1]\n# y = [3]\n(T[1] x) => (y) { y = com.example.Twice(x) }");
  EXPECT_THAT(Test("com.example.Twice").failure, HasSubstr("against the sample"));
}

TEST_F(RuleTester, TakesAFunctionAsTheReference) {
  AddTwice(3).Sample(R"((T[n] x) => (y) { y = com.example.Twice(x) }
      <domain: "com.example", opset_import: ["" : 23]> Twice (x) => (y) { y = Add(x, x) })");
  EXPECT_THAT(Test("com.example.Twice").failure, HasSubstr("against ONNX Runtime"));
}

TEST_F(RuleTester, CatchesAKernelThatSkipsItsLastElement) {
  toolkit_.rules().Declare("com.example.Negative").Input("x").Output("y").Traits({OpTrait::kElementwise});
  const auto for_shapes = [](const Call& call) -> SizedKernel {
    return {[count = call.Input(0).shape.element_count().size()](const Buffers& buffers) {
      const auto* x = static_cast<const float*>(buffers.inputs[0]);
      auto* y = static_cast<float*>(buffers.outputs[0]);
      for (int64_t i = 0; i < count; ++i) y[i] = i + 1 < count ? -x[i] : x[i];
    }};
  };
  toolkit_.kernels().Add("com.example.Negative", {DType::kFloat32}, Unprepared(for_shapes));
  Add("com.example.Negative", [](Emitter&, const Op& op) {
    return -op.Input(0);
  }).Sample("# x = [1, -2]\n# y = [-1, 2]\n(T[2] x) => (y) { y = com.example.Negative(x) }");
  const std::vector<RuleTest> tests = TestRules("com.example.Negative", toolkit_.context(), toolkit_.kernels());
  ASSERT_EQ(tests.size(), 2);
  EXPECT_EQ(tests[0].outcome(), kPassed);
  EXPECT_EQ(tests[1].rule, "com.example.Negative/kernel");
  EXPECT_THAT(tests[1].failure, HasSubstr("against the sample"));
}

TEST_F(RuleTester, ReportsARuleThatAlwaysDeclines) {
  Add("com.example.Twice", [](Emitter&, const Op&) -> Values { Decline("never"); });
  const RuleTest test = Test("com.example.Twice");
  EXPECT_EQ(test.outcome(), kNotRun);
  EXPECT_EQ(test.declined, "never");
}

TEST_F(RuleTester, ReportsASampleThatDoesNotParse) {
  AddTwice(2).Sample("(T[n] x) => (y) { y = ");
  EXPECT_THAT(Test("com.example.Twice").failure, HasSubstr("bad sample"));
}

}  // namespace
}  // namespace opexpand
