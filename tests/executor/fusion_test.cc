#include <algorithm>
#include <cmath>
#include <random>

#include <gmock/gmock.h>
#include <oneapi/tbb/global_control.h>

#include "opexpand/formats/model_file.h"
#include "opexpand/measure/compare.h"
#include "opexpand/measure/samples.h"
#include "opexpand/toolkit/toolkit.h"

namespace opexpand {
namespace {

using testing::ElementsAre;

const Toolkit& Tools() {
  static const Toolkit toolkit;
  return toolkit;
}

// Mixes all that the executor fuses. Values stay near 1, so that one tolerance suits every graph.
class RandomGraph {
 public:
  RandomGraph(uint32_t seed, const Ints& sizes) : random_(seed), e_(Tools().ops(), Tools().infer()) {
    values_.push_back(Input(sizes));
    for (int i = 0; i < 14; ++i) values_.push_back(Grow(values_[values_.size() - 1 - Below(std::min(i + 1, 3))]));
  }

  Model Finish() && { return {.graph = e_.Finish({values_.back(), Any(), Any()}, {"a", "b", "c"})}; }

 private:
  int64_t Below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  Value Any() { return values_[Below(std::ssize(values_))]; }
  Ints SizesOf(Value x) const { return e_.AbstractOf(x).shape.sizes(); }
  Value Input(const Ints& sizes) {
    return e_.Input(Format("x{}", inputs_++), {.dtype = DType::kFloat32, .shape = Shape::OfSizes(sizes)});
  }

  // An earlier value that has, or can be given, the same shape; or a new input that broadcasts to it.
  Value PartnerOf(Value x) {
    Ints sizes = SizesOf(x);
    if (const Value other = Any(); ElementCount(SizesOf(other)) == ElementCount(sizes)) return e_.Reshape(other, sizes);
    for (int64_t& size : sizes) size = Below(2) == 0 ? 1 : size;
    return Input(sizes);
  }

  Ints Refactored(int64_t count) {
    Ints sizes(1 + Below(4), 1);
    for (int64_t prime = 2; count > 1; ++prime) {
      for (; count % prime == 0; count /= prime) sizes[Below(std::ssize(sizes))] *= prime;
    }
    return sizes;
  }

  Value Grow(Value x) {
    const Ints sizes = SizesOf(x);
    const int64_t rank = std::ssize(sizes);
    const int64_t axis = Below(rank);
    const Ints row = AxisRange(axis, rank);
    switch (Below(15)) {
      case 0: return e_.Tanh(x);
      case 1: return (x + PartnerOf(x)) * 0.5;
      case 2: return e_.Tanh(PartnerOf(x)) * x;
      case 3: return e_.Max(x, PartnerOf(x));
      case 4: return x - e_.ReduceMean(x, row);
      case 5: return x / e_.Sqrt(e_.ReduceMean(x * x, row) + 1);
      case 6: return e_.ReduceMax(x, {axis}, rank == 1 || Below(2) == 0);
      case 7: return e_.Softmax(x, axis);
      case 8: return e_.Reshape(x, Refactored(ElementCount(sizes)));
      case 9: return e_.SwapAxes(x, axis, Below(rank));
      case 10:
        return Below(2) == 0 ? e_.Slice(x, axis, Below(sizes[axis]), Emitter::kEnd, 1 + Below(2))
                             : e_.Slice(x, axis, -1, -Emitter::kEnd, -1);
      case 11: {
        Ints wider = sizes;
        if (wider[axis] == 1) wider[axis] = 3;
        return e_.Expand(x, wider);
      }
      case 12: {
        if (sizes.back() > 512 || ElementCount(sizes) / sizes.back() > 4096) return e_.Abs(x);
        const int64_t columns = 1 + Below(24);
        const Value weights =
            Below(2) == 0 ? Input({sizes.back(), columns}) : e_.SwapAxes(Input({columns, sizes.back()}), 0, 1);
        return e_.MatMul(x, weights) * (1.0 / static_cast<double>(sizes.back()));
      }
      case 13: {
        Ints parts = sizes;
        parts.back() = 1;
        return x * e_.Tanh(e_.ReduceMax(x, row) * Input(parts));
      }
      default: return ElementCount(sizes) > 200'000 ? e_.Sin(x) : e_.Concat({x, e_.Cos(x)}, axis);
    }
  }

  std::mt19937 random_;
  Emitter e_;
  Values values_;
  int inputs_ = 0;
};

void ExpectFusedAgreesWithUnfused(const Model& model, uint32_t seed) {
  const Feeds inputs = SeededSample(model).inputs;
  const std::vector<Tensor> fused = Tools().Compile(model).Run(inputs);
  const std::vector<Tensor> unfused = Tools().Compile(model, {.fuse = false}).Run(inputs);
  for (size_t i = 0; i < fused.size(); ++i) {
    ASSERT_EQ(Compare(fused[i], unfused[i], {.rtol = 1e-5, .atol = 1e-5}).mismatch, "")
        << "seed " << seed << ", output " << i << "\n"
        << ModelText(Tools().Inferred(model), false);
  }
}

TEST(Fusion, AgreesWithUnfusedOnRandomGraphs) {
  for (uint32_t seed = 0; seed < 1000 && !HasFailure(); ++seed) {
    ExpectFusedAgreesWithUnfused(RandomGraph(seed, seed % 2 == 0 ? Ints{2, 6, 20} : Ints{3, 1, 4, 34}).Finish(), seed);
  }
}

// Results stay channels last between convolutions, whatever else reads them.
TEST(Fusion, ChainsOfConvolutionsAgreeWithUnfused) {
  for (uint32_t seed = 0; seed < 40 && !HasFailure(); ++seed) {
    std::mt19937 random(seed);
    const auto pick = [&](const Ints& choices) { return choices[random() % choices.size()]; };
    Emitter e(Tools().ops(), Tools().infer());
    int inputs = 0;
    const auto input = [&](const Ints& sizes) {
      return e.Input(Format("x{}", inputs++), {.dtype = DType::kFloat32, .shape = Shape::OfSizes(sizes)});
    };
    Values values = {input({pick({1, 3}), 8, pick({1, 7, 45}), pick({5, 30})})};
    for (int layer = 0; layer < 4; ++layer) {
      const Value x = values.back();
      const int64_t groups = pick({1, 1, 2, 8});
      const int64_t filters = pick({8, 24, 200});
      const int64_t size = pick({1, 3});
      const int64_t depth = x.static_size(1) / groups;
      Value y = e.Emit("Conv", {x, input({filters, depth, size, size}), input({filters})},
                       {{"group", groups}, {"pads", Ints(4, size / 2)}, {"strides", Ints(2, pick({1, 1, 2}))}});
      if (pick({0, 1, 1}) == 1) y = y * input({filters, 1, 1});
      if (pick({0, 0, 1}) == 1) y = e.MoveAxis(e.Softmax(e.MoveAxis(y, 1, 3)), 3, 1);
      if (e.AbstractOf(y).shape == e.AbstractOf(x).shape) y = y + x;
      values.push_back(e.Tanh(y * (0.5 / std::sqrt(depth * size * size))));
    }
    ExpectFusedAgreesWithUnfused({.graph = e.Finish({values.back(), values[pick({1, 4})]}, {"a", "b"})}, seed);
  }
}

TEST(Fusion, GivesTheSameBitsOnAnyThreadCount) {
  const tbb::global_control allow(tbb::global_control::max_allowed_parallelism, 5);
  for (uint32_t seed = 0; seed < 25; ++seed) {
    const Model model = RandomGraph(seed, {6, 100, 210}).Finish();
    const Feeds inputs = SeededSample(model).inputs;
    const std::vector<Tensor> alone = Tools().Compile(model, {.threads = 1}).Run(inputs);
    for (const int threads : {2, 5}) {
      ASSERT_TRUE(Tools().Compile(model, {.threads = threads}).Run(inputs) == alone) << "seed " << seed;
    }
  }
}

// Whether a product joins a sum in one rounding depends on the shape of the region, so that must not follow the
// threads.
TEST(Fusion, ASmallProductsEpilogueGivesTheSameBitsOnAnyThreadCount) {
  const tbb::global_control allow(tbb::global_control::max_allowed_parallelism, 2);
  const Model model = Tools().Parse(R"(<ir_version: 10, opset_import: ["": 21]>
    g (float[8,1,2048] a, float[8,2048,256] b, float[256] c, float[256] d) => (y) <int64[3] shape = {8, 1, 256}> {
      e = Expand(c, shape)  f = Mul(e, d)  p = MatMul(a, b)  y = Add(p, f) })");
  const Feeds inputs = SeededSample(model).inputs;
  EXPECT_TRUE(Tools().Compile(model, {.threads = 1}).Run(inputs) == Tools().Compile(model, {.threads = 2}).Run(inputs));
}

// CumSum joins no region. Only `g` may take its operand's place: `a` is read beside `b`, `b` is read transposed, `c` is
// read later, and `kept` is computed once for all runs.
TEST(Fusion, ARegionOverwritesOnlyWhatNoStepReadsAgain) {
  const Model model = Tools().Parse(R"(<ir_version: 10, opset_import: ["": 21]>
    g (float[n,n] x) => (y) <int64 axis = {0}> {
      shape = Shape(x)
      ones = ConstantOfShape<value = float[1] {1}>(shape)
      kept = CumSum(ones, axis)
      a = CumSum(x, axis)
      twice = Add(a, a)
      b = CumSum(a, axis)
      c = CumSum(twice, axis)
      t = Transpose(b)
      d = Add(t, b)
      e = Sub(c, kept)
      f = CumSum(d, axis)
      later = CumSum(e, axis)
      g = Sum(f, later, c)
      y = CumSum(g, axis) })");
  for (const int threads : {1, 2}) {
    const Executor executor = Tools().Compile(model, {.threads = threads});
    const Feeds inputs = {{"x", Tensor::FromInts(DType::kFloat32, {2, 2}, {1, 2, 3, 4})}};
    for (int run = 0; run < 2; ++run) EXPECT_THAT(executor.Run(inputs)[0].ToDoubles(), ElementsAre(5, 14, 33, 70));
  }
}

// The model's ops in each step.
Strings StepsOf(const std::string& graph, bool fuse = true) {
  const Model model = Tools().Parse("<ir_version: 10, opset_import: [\"\": 21]> g " + graph);
  Strings steps;
  for (const StepProfile& step :
       Tools().Compile(model, {.threads = 1, .fuse = fuse}).RunProfiled(SeededSample(model).inputs)) {
    steps.push_back(Join(step.ops, " "));
  }
  return steps;
}

TEST(Fusion, GoesOnPastReductionsAndReshapes) {
  EXPECT_THAT(StepsOf(R"((float[n,8,6] x, float[8] g) => (y) {
                           a = Add(x, x)
                           b = GroupNormalization<num_groups = 2>(a, g, g)
                           y = Tanh(b) })"),
              ElementsAre("Add GroupNormalization Tanh"));
}

TEST(Fusion, FoldsTransposesAndEpiloguesIntoAProduct) {
  const std::string graph = R"((float[4,8] q, float[6,8] k, float[6] mask) => (y) {
                                 t = Transpose(k)
                                 s = MatMul(q, t)
                                 m = Add(s, mask)
                                 y = Tanh(m) })";
  EXPECT_THAT(StepsOf(graph), ElementsAre("MatMul Add Tanh"));
  EXPECT_THAT(StepsOf(graph, false), ElementsAre("Transpose", "MatMul", "Add", "Tanh"));
}

TEST(Fusion, ChainsADepthwiseConvWithTheNeighbourOnWhoseSideTheImageIsWide) {
  EXPECT_EQ(StepsOf(R"((float[1,1,256,256] x) => (y) <float[8,1,1,1] w = {1, 2, 3, 4, 5, 6, 7, 8.5},
      float[1,8,1,1] back = {1, 2, 3, 4, 5, 6, 7, 8.5}> {
    a = Conv(x, w)  b = Relu(a)  c = Conv<group = 8>(b, w)  d = Conv<group = 8>(c, w)  y = Conv(d, back) })"),
            (Strings{"Conv Relu", "Conv"}));
}

TEST(Fusion, SlicesOfChannelsStayChannelsLast) {
  const Model model = Tools().Parse(R"(<ir_version: 10, opset_import: ["": 21]>
    g (float[1,1,1,w] x) => (y) <float[4,1,1,1] v = {1, -2, 3, -4}, float[1,4,1,1] u = {1, 10, 100, 1000}> {
      a = Conv(x, v)
      first, second = Split<axis = 1, num_outputs = 2>(a)
      b = Relu(second)
      c = Concat<axis = 1>(b, first)
      y = Conv(c, u) })");
  const Feeds inputs = {{"x", Tensor::FromInts(DType::kFloat32, {1, 1, 1, 3}, {1, 2, -1})}};
  const Executor executor = Tools().Compile(model);
  EXPECT_THAT(executor.Run(inputs)[0].ToDoubles(), ElementsAre(-1897, -3794, 1940));
  Strings steps;
  for (const StepProfile& step : executor.RunProfiled(inputs)) steps.push_back(Join(step.ops, " "));
  EXPECT_THAT(steps, testing::UnorderedElementsAre("Conv", "Relu", "Split", "Concat", "Conv"));
}

TEST(Fusion, RepeatedPixelsAndAReductionOfAllThatIsTransposedCostNoCopy) {
  EXPECT_THAT(StepsOf(R"((float[1,3,h,5] x) => (y) <float[4] scales = {1, 1, 2, 3}> {
                           r = Resize(x, "", scales)
                           y = Exp(r) })"),
              ElementsAre("Exp"));
  EXPECT_THAT(StepsOf("(float[30,20] x) => (y) { t = Transpose(x)  n = Neg(t)  y = ReduceMax(n) }"),
              ElementsAre("Neg ReduceMax"));
}

TEST(Fusion, ShapeArithmeticCostsNoStep) {
  EXPECT_THAT(StepsOf(R"((float[n,m] x) => (y) <int64[1] last = {-1}> {
                           s = Shape<end = 1>(x)
                           t = Concat<axis = 0>(last, s)
                           r = Reshape(x, t)
                           y = Exp(r) })"),
              ElementsAre("Exp"));
}

TEST(Fusion, BytesWaitForASumAsBytes) {
  const Model model = Tools().Parse(R"(<ir_version: 10, opset_import: ["": 21]>
    g (float[2,2] x) => (y) <float[2,2] v = {1, 2, 3, 4}, float[2,2] w = {0, 1, 1, 0}, float s = {0.5}, uint8 z = {10}> {
      a = MatMul(x, v)  qa = QuantizeLinear(a, s, z)  da = DequantizeLinear(qa, s, z)
      b = MatMul(x, w)  qb = QuantizeLinear(b, s, z)  db = DequantizeLinear(qb, s, z)
      y = Add(da, db) })");
  const Feeds inputs = {{"x", Tensor::FromDoubles(DType::kFloat32, {2, 2}, {1, 0.1, -9, 2})}};
  const Executor executor = Tools().Compile(model);
  EXPECT_THAT(executor.Run(inputs)[0].ToDoubles(), ElementsAre(1.5, 3.5, -1, -10));
  Strings results;
  for (const StepProfile& step : executor.RunProfiled(inputs)) results.push_back(step.result);
  EXPECT_THAT(results, ElementsAre("uint8[2,2]", "float32[2,2]"));
}

TEST(Fusion, BytesStayBytesThroughAPoolAndBesideASum) {
  const Model model = Tools().Parse(R"(<ir_version: 10, opset_import: ["": 21]>
    g (uint8[1,1,2,4] q) => (y) <float scale = {0.5}, uint8 zero = {10}> {
      x = DequantizeLinear(q, scale, zero)
      p = MaxPool<kernel_shape = [1, 3], pads = [0, 1, 0, 1]>(x)
      y = Add(p, x) })");
  const Feeds inputs = {{"q", Tensor::FromInts(DType::kUInt8, {1, 1, 2, 4}, {2, 4, 0, 6, 30, 12, 10, 20})}};
  const Executor executor = Tools().Compile(model);
  EXPECT_THAT(executor.Run(inputs)[0].ToDoubles(), ElementsAre(-7, -6, -7, -4, 20, 11, 5, 10));
  Strings results;
  for (const StepProfile& step : executor.RunProfiled(inputs)) results.push_back(step.result);
  EXPECT_THAT(results, ElementsAre("uint8[1,1,2,4]", "float32[1,1,2,4]"));
}

}  // namespace
}  // namespace opexpand
