#include <atomic>
#include <cmath>
#include <cstdlib>
#include <new>
#include <thread>

#include <gmock/gmock.h>

#include "opexpand/ir/error.h"
#include "opexpand/measure/samples.h"
#include "opexpand/toolkit/toolkit.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(size);
}
void* operator new(size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace opexpand {

void PrintTo(const Tensor& tensor, std::ostream* out) { *out << ToString(tensor); }

namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Property;
using testing::Throws;

Tensor F32(Ints sizes, const std::vector<double>& values) {
  return Tensor::FromDoubles(DType::kFloat32, std::move(sizes), values);
}
Tensor I64(Ints sizes, const Ints& values) { return Tensor::FromInts(DType::kInt64, std::move(sizes), values); }
Tensor Bool(bool value) { return Tensor::FromInts(DType::kBool, {}, {value ? 1 : 0}); }

auto Fails(const std::string& message, ErrorKind kind = ErrorKind::kInvalid) {
  return Throws<Error>(AllOf(Property(&Error::kind, kind), Property(&Error::what, HasSubstr(message))));
}

class ExecutorTest : public testing::Test {
 protected:
  Model Parse(const std::string& graph) const {
    return toolkit.Parse(R"(<ir_version: 10, opset_import: ["": 21, "test": 1]> g )" + graph);
  }
  Executor Compile(const std::string& graph, ExecutorOptions options = {}) const {
    return toolkit.Compile(Parse(graph), options);
  }

  Toolkit toolkit;
};

TEST_F(ExecutorTest, TakesChangingShapesFromSeveralThreads) {
  const Executor executor =
      Compile("(float[n,m] x) => (y) <int64[1] axes = {1}> { s = ReduceSum(x, axes) y = Add(x, s) }");
  std::vector<std::jthread> callers(4);
  for (int caller = 0; caller < 4; ++caller) {
    callers[caller] = std::jthread([&executor, caller] {
      for (int run = 0; run < 100; ++run) {
        const int columns = (run * 7 + caller) % 40;
        const Ints sizes = {run % 3 * int64_t{1000}, columns};
        EXPECT_THAT(executor.Run({{"x", F32(sizes, {1.0 * caller})}}),
                    ElementsAre(F32(sizes, {caller * (columns + 1.0)})));
      }
    });
  }
}

TEST_F(ExecutorTest, AWarmRunAllocatesNothing) {
  const Model model = Parse(R"((float[n,64] x, float[64] g) => (y, z) {
    a = LayerNormalization(x, g)
    y = Softmax(a)
    t = Transpose(a)
    p = MatMul(t, y)
    z = Concat<axis = 0>(p, p) })");
  const Executor executor = toolkit.Compile(model, {.threads = 1});
  const Feeds inputs = SeededSample(model).inputs;
  const std::vector<Tensor> expected = executor.Run(inputs);
  std::vector<Tensor> outputs = {F32(expected[0].sizes(), {0}), F32(expected[1].sizes(), {0})};
  executor.RunInto(inputs, outputs);
  const int64_t before = allocations;
  executor.RunInto(inputs, outputs);
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(outputs, expected);
}

TEST_F(ExecutorTest, OutputsShareMemoryWithNothing) {
  const Executor executor = Compile(R"((float[2] x) => (a, b, c, d) {
    a = Identity(x)
    b = Neg(x)
    c = Identity(b)
    d = Constant<value = float[1] {5}>() })");
  std::vector<Tensor> outputs = executor.Run({{"x", F32({2}, {1, 2})}});
  const Feeds inputs = {{"x", F32({2}, {3, 4})}};
  executor.RunInto(inputs, outputs);
  *outputs[1].mutable_data<float>() = *outputs[3].mutable_data<float>() = 0;
  EXPECT_THAT(outputs, ElementsAre(F32({2}, {3, 4}), F32({2}, {0, -4}), F32({2}, {-3, -4}), F32({1}, {0})));
  EXPECT_EQ(executor.Run(inputs)[3], F32({1}, {5}));
  outputs[2] = F32({3}, {0});
  EXPECT_THAT([&] { executor.RunInto(inputs, outputs); }, Fails("output 'c' is float32[2], but the tensor given"));
}

TEST_F(ExecutorTest, UnfusedRoundsAfterEachNode) {
  const std::string graph = "(float16[2] x) => (y) { square = Mul(x, x) y = Div(square, x) }";
  const Feeds inputs = {{"x", Tensor::FromDoubles(DType::kFloat16, {2}, {512})}};
  EXPECT_EQ(Compile(graph).Run(inputs)[0].DoubleAt(0), 512);
  EXPECT_EQ(Compile(graph, {.fuse = false}).Run(inputs)[0].DoubleAt(0), std::numeric_limits<double>::infinity());
}

TEST_F(ExecutorTest, RefusesInputsThatDoNotFit) {
  Model model = Parse("(float[n,2] x, float[n] y, float bias = {10}) => (z) { a = MatMul(y, x) z = Add(a, bias) }");
  model.bounds["n"] = {1, 4};
  const Executor executor = toolkit.Compile(model);
  const Tensor x = F32({3, 2}, {1});
  const Tensor y = F32({3}, {1});
  const std::pair<Feeds, std::string> cases[] = {
      {{{"x", x}}, "input 'y' (float32[n]) is missing"},
      {{{"x", x}, {"y", y}, {"bais", y}}, "no input 'bais'"},
      {{{"x", x}, {"y", I64({3}, {1})}}, "input 'y' must be float32[n], but is int64[3]"},
      {{{"x", y}, {"y", y}}, "input 'x' must be float32[n,2], but is float32[3]"},
      {{{"x", F32({3, 3}, {1})}, {"y", y}}, "but is float32[3,3]"},
      {{{"x", x}, {"y", F32({2}, {1})}}, "dim 'n' is 3 on axis 0 of input 'x', but 2"},
      {{{"x", F32({5, 2}, {1})}, {"y", F32({5}, {1})}}, "outside the model's bounds"},
  };
  for (const auto& bad : cases) EXPECT_THAT([&] { executor.Run(bad.first); }, Fails(bad.second));
  EXPECT_THAT(executor.Run({{"x", x}, {"y", y}}), ElementsAre(F32({2}, {13})));
  EXPECT_THAT(executor.Run({{"x", x}, {"y", y}, {"bias", F32({}, {1})}}), ElementsAre(F32({2}, {4})));
}

TEST_F(ExecutorTest, ErrorsNameTheNode) {
  const Executor executor = Compile("(float[3] x, int64[1] i) => (y) { [pick] y = Gather(x, i) }");
  EXPECT_THAT([&] { executor.Run({{"x", F32({3}, {1})}, {"i", I64({1}, {3})}}); }, Fails("node 'pick' (Gather)"));
  EXPECT_THAT([&] { Compile("(float[3] x) => (float[3] y) { y = test.Mystery(x) }"); },
              Fails("no kernel runs test.Mystery on float32", ErrorKind::kUnsupported));
}

TEST_F(ExecutorTest, ShapesMayDependOnData) {
  const Executor executor = Compile(R"((int64[4] x, int64[2] shape) => (where, sums) <int64[1] axes = {1}> {
    found = NonZero(x)
    where = Neg(found)
    matrix = Reshape(x, shape)
    sums = ReduceSum<keepdims = 0>(matrix, axes) })");
  EXPECT_THAT(executor.Run({{"x", I64({4}, {0, 5, 0, 7})}, {"shape", I64({2}, {2, 2})}}),
              ElementsAre(I64({1, 2}, {-1, -3}), I64({2}, {5, 7})));
  EXPECT_THAT(executor.Run({{"x", I64({4}, {0, 0, 2, 0})}, {"shape", I64({2}, {1, 4})}}),
              ElementsAre(I64({1, 1}, {-2}), I64({1}, {2})));
  EXPECT_THAT([&] { executor.Run({{"x", I64({4}, {0})}, {"shape", I64({2}, {3, 3})}}); }, Fails("Reshape"));
}

TEST_F(ExecutorTest, LowersANodeOnceItsParametersAreKnown) {
  toolkit.ops().Declare("test.Roll").Input("x").Input("by", "I").Output("y");
  toolkit.rules().Add("test.Roll", "slices", [](Emitter& e, const Op& op) -> Values {
    const std::optional<Ints> by = e.AbstractOf(op.Input(1)).ints();
    if (!by) Decline("the shift is not a constant");
    return {e.Concat({e.Slice(op.Input(0), 0, by->at(0)), e.Slice(op.Input(0), 0, 0, by->at(0))}, 0)};
  });
  const Executor executor = Compile("(float[3] x, int64 by) => (y) { rolled = test.Roll(x, by) y = Relu(rolled) }");
  const Tensor x = F32({3}, {-1, 2, 3});
  EXPECT_THAT(executor.Run({{"x", x}, {"by", I64({}, {1})}}), ElementsAre(F32({3}, {2, 3, 0})));
  EXPECT_THAT(executor.Run({{"x", x}, {"by", I64({}, {2})}}), ElementsAre(F32({3}, {3, 0, 2})));
}

TEST_F(ExecutorTest, IfRunsOnlyTheChosenBranch) {
  const Executor executor = Compile(R"((bool c, float[n] x) => (y) <int64[2] shape = {2, 2}> {
    chosen = If(c) <then_branch = yes () => (a) { a = Reshape(x, shape) },
                    else_branch = no () => (b) { b = Concat<axis = 0>(x, x) }>
    y = Relu(chosen) })");
  EXPECT_THAT(executor.Run({{"c", Bool(true)}, {"x", F32({4}, {1, -2, 3, 4})}}),
              ElementsAre(F32({2, 2}, {1, 0, 3, 4})));
  EXPECT_THAT(executor.Run({{"c", Bool(false)}, {"x", F32({1}, {7})}}), ElementsAre(F32({2}, {7, 7})));
}

TEST_F(ExecutorTest, LoopCarriesGrowingValuesAndCollectsScans) {
  const Executor executor = Compile(R"((int64 n, int64[k] start, int64[2] factors) => (list, products) {
    list, products = Loop(n, "", start) <body = step (int64 i, bool go, int64[?] old) => (on, new, product)
                                                      <int64[1] axes = {0}> {
      on = Identity(go)
      item = Unsqueeze(i, axes)
      new = Concat<axis = 0>(old, item)
      product = Mul(i, factors) }> })");
  const auto run = [&](int64_t n) {
    return executor.Run({{"n", I64({}, {n})}, {"start", I64({1}, {9})}, {"factors", I64({2}, {1, 10})}});
  };
  EXPECT_THAT(run(3), ElementsAre(I64({4}, {9, 0, 1, 2}), I64({3, 2}, {0, 0, 1, 10, 2, 20})));
  EXPECT_THAT(run(0), ElementsAre(I64({1}, {9}), I64({0, 2}, {})));
}

TEST_F(ExecutorTest, LoopEndsOnItsCondition) {
  const Executor executor = Compile(R"((bool c, int64 limit) => (last, before) <int64 zero = {0}> {
    last, before = Loop("", c, zero, zero) <body = step (int64 i, bool go, int64 a, int64 b) => (on, now, then) {
      on = Less(i, limit)
      now = Identity(i)
      then = Identity(a) }> })");
  EXPECT_THAT(executor.Run({{"c", Bool(true)}, {"limit", I64({}, {20'000})}}),
              ElementsAre(I64({}, {20'000}), I64({}, {19'999})));
  EXPECT_THAT(executor.Run({{"c", Bool(false)}, {"limit", I64({}, {5})}}), ElementsAre(I64({}, {0}), I64({}, {0})));
}

// A step writes into the tensors that the last one has read, unless another value still is one of them.
TEST_F(ExecutorTest, LoopOverwritesNothingThatIsStillHeld) {
  const Executor executor = Compile(R"((int64 n, int64[1] one) => (older, newer, again, all) <bool yes = {1}> {
    older, newer, again, all = Loop("", yes, one, one, one)
        <body = step (int64 i, bool go, int64[1] a, int64[1] b, int64[1] c) => (on, same, sum, kept, each) {
      on = Less(i, n)
      same = Identity(b)
      sum = Add(a, b)
      kept = Identity(a)
      each = Add(c, sum) }> })");
  const Tensor one = I64({1}, {1});
  EXPECT_THAT(executor.Run({{"n", I64({}, {5})}, {"one", one}}),
              ElementsAre(I64({1}, {13}), I64({1}, {21}), I64({1}, {8}), I64({6, 1}, {3, 4, 6, 10, 16, 26})));
  EXPECT_EQ(one.IntAt(0), 1);
}

TEST_F(ExecutorTest, LoopRefusesScanOutputsOfChangingShape) {
  const Executor executor = Compile(R"((int64 n) => (y) {
    y = Loop(n, "") <body = step (int64 i, bool go) => (on, row) <int64 zero = {0}, int64 one = {1}> {
      on = Identity(go)
      row = Range(zero, i, one) }> })");
  EXPECT_THAT([&] { executor.Run({{"n", I64({}, {2})}}); }, Fails("shape [0] in iteration 0, but [1] in iteration 1"));
}

TEST_F(ExecutorTest, OrderedNodesRunInGraphOrderOnTheCallingThread) {
  toolkit.ops().Declare("test.Mark").Input("x").Output("y").Attr("id", 0).WithEffect(Effect::kOrdered);
  toolkit.cpp_infer().Register("test.Mark",
                               [](const Call& call, const ExpanderInfer&) { return Abstracts{call.Input(0).type()}; });
  Ints marks;
  toolkit.kernels().Add("test.Mark", kFloatTypes,
                        Unprepared([&, caller = std::this_thread::get_id()](const Call& call) {
                          return SizedKernel{[&marks, caller, id = call.op.Int("id")](const Buffers&) {
                            EXPECT_EQ(std::this_thread::get_id(), caller);
                            marks.push_back(id);
                          }};
                        }));
  const Executor executor = Compile(R"((float[n] x) => (y) {
    late = Exp(x)
    a = test.Mark<id = 1>(late)
    b = test.Mark<id = 2>(x)
    y = Tanh(x)
    c = test.Mark<id = 3>(x) })");
  executor.Run({{"x", F32({100'000}, {0})}});
  EXPECT_THAT(marks, ElementsAre(1, 2, 3));
}

TEST_F(ExecutorTest, RandomNumbersFollowTheirSeedAndTheirDistribution) {
  const std::string graph = R"(() => (u, n, b) <float[1] p = {0.25}, int64[1] count = {100000}> {
    u = RandomUniform<shape = [100000], low = 2.0, high = 4.0, seed = 1.0>()
    n = RandomNormalLike<mean = 1.0, scale = 3.0, seed = 2.0>(u)
    chances = Expand(p, count)
    b = Bernoulli<seed = 3.0>(chances) })";
  const Executor executor = Compile(graph);
  const std::vector<Tensor> first = executor.Run({});
  EXPECT_TRUE(first == Compile(graph, {.threads = 1}).Run({}));
  EXPECT_FALSE(first[0] == executor.Run({})[0]);
  const std::pair<double, double> moments[] = {{3, 1.0 / 3}, {1, 9}, {0.25, 0.1875}};
  for (size_t i = 0; i < first.size(); ++i) {
    const auto [mean, variance] = moments[i];
    double sum = 0;
    double squares = 0;
    for (const double value : first[i].ToDoubles()) sum += value - mean, squares += (value - mean) * (value - mean);
    EXPECT_NEAR(sum / 1e5, 0, 5 * std::sqrt(variance / 1e5)) << i;
    EXPECT_NEAR(squares / 1e5, variance, 0.03 * variance) << i;
  }
  const std::vector<Tensor> unseeded =
      Compile("() => (a, b) { a = RandomUniform<shape = [8]>() b = RandomUniform<shape = [8]>() }").Run({});
  EXPECT_NE(unseeded[0], unseeded[1]);
}

TEST_F(ExecutorTest, DrawsEachClassAsOftenAsItsChance) {
  constexpr int kDraws = 50'000;
  const std::vector<double> chances = {0, 0.7, 0.3, 0, 0.1, 0.2, 0.3, 0.4};
  std::vector<double> logits(chances.size());
  std::ranges::transform(chances, logits.begin(), [](double chance) { return std::log(chance) + 100; });
  const Tensor drawn = Compile(Format("(float[2,4] x) => (y) {{ y = Multinomial<sample_size = {}>(x) }}", kDraws))
                           .Run({{"x", Tensor::FromDoubles(DType::kFloat32, {2, 4}, logits)}})[0];
  ASSERT_EQ(drawn.sizes(), (Ints{2, kDraws}));
  ASSERT_EQ(drawn.dtype(), DType::kInt32);
  std::vector<int> counts(chances.size());
  for (int64_t i = 0; i < drawn.element_count(); ++i) ++counts.at(i / kDraws * 4 + drawn.IntAt(i));
  for (size_t i = 0; i < chances.size(); ++i) {
    EXPECT_NEAR(counts[i], kDraws * chances[i], 5 * std::sqrt(kDraws * chances[i] * (1 - chances[i]))) << i;
  }
}

TEST_F(ExecutorTest, RunsLongGraphsOfManyStages) {
  constexpr int kBlocks = 5'000;
  std::string graph = Format("(int64[2] v0, int64[1] shape) => (v{}) <int64 one = {{1}}> {{", kBlocks);
  for (int i = 0; i < kBlocks; ++i) graph += Format(" r{0} = Reshape(v{0}, shape) v{1} = Add(r{0}, one)", i, i + 1);
  EXPECT_THAT(Compile(graph + "}").Run({{"v0", I64({2}, {0, 1})}, {"shape", I64({1}, {2})}}),
              ElementsAre(I64({2}, {kBlocks, kBlocks + 1})));
}

}  // namespace
}  // namespace opexpand
