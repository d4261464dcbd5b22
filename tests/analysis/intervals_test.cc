#include "opexpand/analysis/intervals.h"

#include <array>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "opexpand/analysis/roles.h"
#include "opexpand/expander/unfold.h"
#include "opexpand/measure/random.h"
#include "opexpand/opexpand.h"

namespace opexpand::test {
namespace {

class Ranges : public testing::Test {
 protected:
  void Read(const std::string& graph) {
    model_ =
        toolkit_.Inferred(toolkit_.Parse(R"(<ir_version: 10, opset_import: ["" : 23, "com.example" : 1]> )" + graph));
  }
  ValueId Named(std::string_view name) const {
    const auto& values = model_.graph.values();
    return static_cast<ValueId>(std::ranges::find(values, name, &GraphValue::name) - values.begin());
  }
  Interval IntervalOf(std::string_view name) const {
    return TraceIntervals(model_.graph, UnfoldingBy(toolkit_.context()))[Named(name)];
  }
  Role RoleOf(std::string_view name) const {
    return TraceRoles(model_.graph, UnfoldingBy(toolkit_.context()))[Named(name)];
  }

  Toolkit toolkit_;
  Model model_;
};

TEST_F(Ranges, AClampBoundsWhatFollows) {
  Read(
      "g (float[3] p) => (y) <float most = {0.75}, float one = {1}> { c = Min(p, most)  r = Sub(one, c)  y = "
      "Sigmoid(r) }");
  EXPECT_EQ(IntervalOf("r"), Interval::Between(0.25, Interval::kEndless));
  EXPECT_NEAR(IntervalOf("y").low, 1 / (1 + std::exp(-0.25)), 1e-6);
  EXPECT_EQ(IntervalOf("y").high, 1);
}

TEST_F(Ranges, ASumThatALoopCarriesHasNoUpperEnd) {
  Read(R"(g (int64 n) => (y) <float zero = {0}, float one = {1}, bool yes = {1}> {
    y = Loop(n, yes, zero) <body = b (int64 i, bool go, float sum) => (bool on, float next) { on = Identity(go)  next = Add(sum, one) }> })");
  EXPECT_EQ(IntervalOf("y"), (Interval{0, Interval::kEndless}));
}

TEST_F(Ranges, AUsersOpHasThemThroughItsRule) {
  toolkit_.rules().Declare("com.example.Wave").Input("x").Input("phase").Output("y").Types("T", kFloatTypes);
  toolkit_.rules().Add("com.example.Wave", "formula",
                       [](Emitter& e, const Op& op) { return 3 * e.Tanh(op.Input(0)) + e.Sin(op.Input(1)); });
  Read("g (float[3] x, float[3] t) => (y) { y = com.example.Wave(x, t) }");
  EXPECT_EQ(IntervalOf("y"), Interval::Between(-4, 4));
  EXPECT_EQ(RoleOf("x").kind, Role::Kind::kData);
  EXPECT_EQ(RoleOf("t").kind, Role::Kind::kAngle);
}

TEST_F(Ranges, ARoleReachesBackToTheLastHeavyOp) {
  Read(R"(g (float[2,16] x, float[16,1] w, float[2,1] shift, float[5000] table) => (y) {
    p = MatMul(x, w)  place = Add(p, shift)  whole = Floor(place)  index = Cast<to = 7>(whole)  y = Gather(table, index) })");
  EXPECT_EQ(RoleOf("place"), (Role{Role::Kind::kIndex, 5000}));
  EXPECT_EQ(RoleOf("shift"), (Role{Role::Kind::kIndex, 0}));
  EXPECT_EQ(RoleOf("x"), Role());
  EXPECT_EQ(RoleOf("table"), Role());
}

// Each keeps the shape [4,4]. {0} is its result, and {1} and {2} are earlier values.
constexpr auto kSteps = std::to_array<std::string_view>(
    {"{0} = Add({1}, {2})",
     "{0} = Sub({1}, {2})",
     "{0} = Mul({1}, {2})",
     "{0} = Mul({1}, {1})",
     "{0} = Div({1}, {2})",
     "{0} = Max({1}, {2})",
     "{0} = Min({1}, {2})",
     "{0} = Mean({1}, {2})",
     "{0} = Mod<fmod = 1>({1}, {2})",
     "{0} = Pow({1}, three)",
     "{0} = Pow({1}, {2})",
     "{0} = PRelu({1}, {2})",
     "{0} = Neg({1})",
     "{0} = Abs({1})",
     "{0} = Relu({1})",
     "{0} = Exp({1})",
     "{0} = Log({1})",
     "{0} = Sqrt({1})",
     "{0} = Reciprocal({1})",
     "{0} = Tanh({1})",
     "{0} = Sigmoid({1})",
     "{0} = Erf({1})",
     "{0} = Sin({1})",
     "{0} = Sign({1})",
     "{0} = Floor({1})",
     "{0} = Round({1})",
     "{0} = Gelu({1})",
     "{0} = Elu({1})",
     "{0} = Selu({1})",
     "{0} = HardSwish({1})",
     "{0} = HardSigmoid({1})",
     "{0} = LeakyRelu({1})",
     "{0} = Softplus({1})",
     "{0} = Softsign({1})",
     "{0} = Cosh({1})",
     "{0} = Softmax({1})",
     "{0} = LogSoftmax({1})",
     "{0} = Clip({1}, least, three)",
     "{0} = Transpose({1})",
     "{0} = Trilu({1})",
     "{0} = CumSum({1}, one)",
     "{0} = MatMul({1}, {2})",
     "{0} = Gemm<alpha = -0.5, beta = 2.0>({1}, {2}, gains)",
     "{0} = LayerNormalization({1}, gains, gains)",
     "{0} = RMSNormalization({1}, gains)",
     "{0} = LpNormalization({1})",
     "{0}r = ReduceSum({1}, last)  {0} = Add({0}r, {2})",
     "{0}r = ReduceMean({1}, last)  {0} = Sub({2}, {0}r)",
     "{0}r = ReduceMax({1}, last)  {0} = Mul({0}r, {2})",
     "{0}r = ReduceL2({1}, last)  {0} = Add({0}r, {2})",
     "{0}c = Less({1}, {2})  {0} = Where({0}c, {1}, least)",
     "{0}c = Clip({1}, least, three)  {0}i = Cast<to = 6>({0}c)  {0}s = Mul({0}i, {0}i)  {0} = Cast<to = 1>({0}s)",
     "{0}i = ArgMax({1})  {0}f = Cast<to = 1>({0}i)  {0} = Add({0}f, {2})"});

std::string RandomGraph(Random& random) {
  constexpr int kLength = 8;
  const auto pick = [&](size_t count) {
    return static_cast<size_t>(random.Integer(0, static_cast<double>(count) - 1));
  };
  Strings values = {"x", "z"};
  std::string nodes;
  for (int i = 0; i < kLength; ++i) {
    const std::string result = Format("v{}", i);
    nodes += fmt::format(fmt::runtime(kSteps[pick(kSteps.size())]), result, values[pick(values.size())],
                         values[pick(values.size())]) +
             "\n";
    values.push_back(result);
  }
  return Format(
      "g (float[4,4] x, float[4,4] z) => ({}) <float least = {{-2.5}}, float three = {{3}}, int64 one = {{1}}, "
      "int64[1] last = {{-1}}, float[4] gains = {{0.5, -2, 1, 0}}> {{ {} }}",
      Join(Strings(values.begin() + 2, values.end())), nodes);
}

TEST_F(Ranges, NoRunOfARandomGraphLeavesThem) {
  Random random(25);
  int bounded = 0;
  for (int round = 0; round < 300; ++round) {
    const std::string text = RandomGraph(random);
    Read(text);
    AssumedInputs assumed;
    Feeds feeds;
    for (const GraphInput& input : model_.graph.inputs) {
      const double low = random.Integer(-4, 2);
      const Interval& range = assumed[input.value] = Interval::Between(low, low + random.Integer(1, 5));
      std::vector<double> numbers = {range.low, range.high};
      while (numbers.size() < 16) numbers.push_back(std::lerp(range.low, range.high, random.Uniform()));
      feeds[model_.graph.value(input.value).name] = Tensor::FromDoubles(DType::kFloat32, {4, 4}, numbers);
    }
    const GraphFacts<Interval> intervals = TraceIntervals(model_.graph, UnfoldingBy(toolkit_.context()), assumed);
    const std::vector<Tensor> results = toolkit_.Compile(model_).Run(feeds);
    for (size_t i = 0; i < results.size(); ++i) {
      const std::vector<double> numbers = results[i].ToDoubles();
      // Intervals say nothing of NaN, or of what is made of it.
      if (std::ranges::any_of(numbers, [](double number) { return std::isnan(number); })) break;
      const Interval& bounds = intervals[model_.graph.outputs[i].value];
      bounded += std::isfinite(bounds.largest()) ? 1 : 0;
      for (const double number : numbers) {
        const double rounding = std::isfinite(number) ? 1e-5 * (1 + std::abs(number)) : 0;
        ASSERT_TRUE(number >= bounds.low - rounding && number <= bounds.high + rounding &&
                    (!bounds.whole || number == std::floor(number)))
            << "v" << i << " holds " << number << ", outside " << ToString(bounds) << ", in\n"
            << text;
      }
    }
  }
  // Endless intervals would pass too.
  EXPECT_GT(bounded, 1500);
}

}  // namespace
}  // namespace opexpand::test
