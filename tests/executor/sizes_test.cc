// One plan serves all sizes, or finds out that it does not. The expected values are ONNX Runtime's.
#include <algorithm>
#include <random>

#include <gmock/gmock.h>

#include "opexpand/executor/other_batch.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/measure/compare.h"
#include "opexpand/runtime/ort_session.h"
#include "opexpand/toolkit/toolkit.h"

namespace opexpand {
namespace {

class OpenSizes : public testing::Test {
 protected:
  int64_t Below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }

  Tensor Noise(const Ints& sizes) {
    std::vector<double> values(ElementCount(sizes));
    for (double& value : values) value = static_cast<double>(Below(2001)) / 1000 - 1;
    return Tensor::FromDoubles(DType::kFloat32, sizes, values);
  }

  // Each is valid for all sizes from 1 on, and keeps values near 1.
  Value Grow(Emitter& e, Value x) {
    const int64_t rank = x.rank();
    const int64_t axis = Below(rank);
    const Value size = x.size(axis);
    switch (Below(17)) {
      case 0: return e.Tanh(x);
      case 1: return x - e.ReduceMean(x, AxisRange(axis, rank));
      case 2: return e.Softmax(x, axis);
      case 3: return x * e.ReduceMax(x, {axis});
      case 4: return e.SwapAxes(x, axis, Below(rank));
      case 5: return e.Slice(x, axis, 0, Emitter::kEnd, 1 + Below(3));
      case 6: return e.Slice(x, axis, 0, 1 + Below(8));
      case 7: return e.Slice(x, axis, -1 - Below(5));
      case 8: return e.Slice(x, axis, -1, -Emitter::kEnd, -1);
      case 9: return e.Slice(e.Pad(x, axis, 1, 1), axis, 2) * 0.5 + x * 0.5;
      case 10: return e.Concat({x, e.Cos(e.Slice(x, axis, 0, 2))}, axis);
      case 11: return rank > 2 && axis + 1 < rank ? e.MergeAxes(x, axis, axis + 2) : e.Sin(x);
      case 12:
        return rank < 5 ? e.ReshapeAxes(e.Pad(x, axis, 0, 2 - (size + 2) % 3), axis, axis + 1, {(size + 2) / 3, 3})
                        : e.Abs(x);
      case 13:
        return e.MatMul(e.Softmax(e.MatMul(x, e.SwapAxes(x, rank - 1, rank - 2)) / e.CastLike(x.size(-1), x)), x);
      case 14: return x * e.Sin(e.CastLike(e.Range(0, x.size(-1)), x));
      case 15:
        return x.dim(-1).is_static() ? e.Tanh(e.MatMul(x, e.Constant(Noise({x.static_size(-1), 1 + Below(20)})))) : -x;
      default: return e.Reshape(e.Tanh(e.Reshape(x, {-1})), e.ShapeOf(x)) * x;
    }
  }

  void ExpectRightOn(const Model& model, const std::vector<Feeds>& runs) const {
    const OrtSession reference = OrtSession::FromBytes(Toolkit::SaveBytes(toolkit_.Inferred(model)));
    const Executor executor = toolkit_.Compile(model);
    for (const Feeds& inputs : runs) {
      const std::vector<Tensor> expected = reference.Run(inputs);
      const std::vector<Tensor> results = executor.Run(inputs);
      for (size_t i = 0; i < expected.size(); ++i) {
        ASSERT_EQ(Compare(results[i], expected[i], {.rtol = 1e-4, .atol = 1e-4}).mismatch, "")
            << "output " << i << " for " << Join(inputs.begin()->second.sizes(), ",") << "\n"
            << ModelText(toolkit_.Inferred(model), false);
      }
    }
  }

  Model Parse(const std::string& graph) const {
    return toolkit_.Parse(R"(<ir_version: 10, opset_import: ["": 21, "test": 1]> g )" + graph);
  }

  Toolkit toolkit_;
  std::mt19937 random_{27};  // NOLINT(bugprone-random-generator-seed): the test must repeat.
};

// The sizes are small, so that they are often equal to each other or to a fixed one by chance.
TEST_F(OpenSizes, RandomGraphsAreRightAtEachNewShape) {
  for (int graph = 0; graph < 150 && !HasFailure(); ++graph) {
    Emitter e(toolkit_.ops(), toolkit_.infer());
    Values values = {e.Input("x", {.dtype = DType::kFloat32, .shape = Shape({Dim::Symbol("a"), Dim::Symbol("b"), 6})})};
    for (int i = 0; i < 9; ++i) values.push_back(Grow(e, values[values.size() - 1 - Below(std::min(i + 1, 2))]));
    std::vector<Feeds> runs(8);
    for (Feeds& inputs : runs) inputs["x"] = Noise({1 + Below(6), Below(4) == 0 ? 40 + Below(40) : 1 + Below(8), 6});
    ExpectRightOn({.graph = e.Finish({values.back(), values[Below(9) + 1]}, {"y", "z"})}, runs);
  }
}

TEST_F(OpenSizes, TheOtherBatchDiffersInTheSmallestOpenSize) {
  const Graph graph = Parse("(float[s,n] a, float[s,n,1] b, float[4] c) => (y) { y = Neg(a) }").graph;
  const auto other_sizes = [&](int64_t length, int64_t batch) {
    Frame frame(graph.value_count());
    const std::vector<Ints> sizes = {{length, batch}, {length, batch, 1}, {4}};
    for (size_t i = 0; i < sizes.size(); ++i) frame[graph.inputs[i].value] = Noise(sizes[i]);
    frame = WithOtherBatch(graph, frame).value();
    std::vector<Ints> others;
    others.reserve(sizes.size());
    for (const GraphInput& input : graph.inputs) others.push_back(frame[input.value].sizes());
    return others;
  };
  EXPECT_EQ(other_sizes(9, 1), (std::vector<Ints>{{9, 2}, {9, 2, 1}, {4}}));
  EXPECT_EQ(other_sizes(9, 4), (std::vector<Ints>{{9, 1}, {9, 1, 1}, {4}}));
}

// It is so long that an idle thread has time to try.
TEST_F(OpenSizes, AModelThatTakesNoOtherBatchStillRuns) {
  std::string nodes = "v0 = Reshape(x, row)";
  for (int i = 1; i < 400; ++i) nodes += Format("  v{} = Sin(v{})", i, i - 1);
  const Model model = Parse("(float[n,6] x) => (v399) <int64[1] row = {6}> { " + nodes + " }");
  for (int i = 0; i < 5; ++i) ExpectRightOn(model, {{{"x", Noise({1, 6})}}, {{"x", Noise({1, 6})}}});
}

TEST_F(OpenSizes, SizesThatWereEqualMayBroadcastLater) {
  const auto inputs = [&](int64_t n, int64_t m) { return Feeds{{"a", Noise({n, 4})}, {"b", Noise({m, 4})}}; };
  ExpectRightOn(Parse("(float[n,4] a, float[m,4] b) => (y, z) { y = Add(a, b)  z = Concat<axis = 0>(b, y) }"),
                {inputs(3, 3), inputs(5, 1), inputs(1, 5), inputs(7, 7), inputs(0, 1), inputs(2, 2)});
}

TEST_F(OpenSizes, ImagesOfAnySizeGoThroughAPyramid) {
  Emitter e(toolkit_.ops(), toolkit_.infer());
  const Value x = e.Input(
      "x", {.dtype = DType::kFloat32, .shape = Shape({Dim::Symbol("n"), 16, Dim::Symbol("h"), Dim::Symbol("w")})});
  const auto conv = [&](Value image, int64_t stride) {
    return e.Tanh(e.Emit("Conv", {image, e.Constant(Noise({16, 16, 3, 3})) / 8},
                         {{"pads", Ints(4, 1)}, {"strides", Ints(2, stride)}}));
  };
  const Value fine = conv(x, 1);
  const Value scales = e.Constant(Tensor::FromDoubles(DType::kFloat32, {4}, {1, 1, 2, 2}));
  const Value sum = fine + e.Emit("Resize", {conv(fine, 2), Value(), scales});
  const Value pooled = e.Emit("MaxPool", {sum * e.ReduceMean(sum, {2, 3})}, {{"kernel_shape", Ints{2, 2}}});
  std::vector<Feeds> runs;
  for (const Ints& sizes : {Ints{1, 16, 8, 8}, {1, 16, 30, 12}, {3, 16, 2, 2}, {2, 16, 16, 44}, {2, 16, 4, 6}})
    runs.push_back({{"x", Noise(sizes)}});
  ExpectRightOn({.graph = e.Finish({pooled}, {"y"})}, runs);
}

TEST_F(OpenSizes, ANearestResizeIsRightWhetherOrNotItOnlyRepeats) {
  for (const char* from : {"asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"}) {
    for (const char* rounding : {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"}) {
      ExpectRightOn(Parse(Format(R"((float[n,3,h,w] x) => (y) <float[4] scales = {{1, 1, 4, 3}}> {{
        y = Resize<coordinate_transformation_mode = "{}", nearest_mode = "{}">(x, "", scales) }})",
                                 from, rounding)),
                    {{{"x", Noise({2, 3, 5, 7})}}, {{"x", Noise({3, 3, 9, 200})}}, {{"x", Noise({1, 3, 1, 2})}}});
    }
  }
}

// The slices are large enough to be walked outside the region's program.
TEST_F(OpenSizes, OperandsMayRepeatAlongAnyOuterAxes) {
  const Model model =
      Parse(R"((float[a,b,c,d] x, float[a,1,c,d] p, float[b,1,d] q) => (y, most, all) <int64[1] last = {-1}> {
    s = Add(x, p)  t = Mul(s, q)  y = Softmax(t)  most = ReduceMax(t, last)
    u = Transpose<perm = [3, 0, 2, 1]>(t)  v = Neg(u)  all = ReduceMax(v) })");
  std::vector<Feeds> runs;
  for (const auto [a, b, c, d] :
       {std::array<int64_t, 4>{2, 3, 40, 33}, {5, 2, 41, 33}, {3, 7, 2, 1500}, {4, 5, 9, 30}}) {
    runs.push_back({{"x", Noise({a, b, c, d})}, {"p", Noise({a, 1, c, d})}, {"q", Noise({b, 1, d})}});
  }
  ExpectRightOn(model, runs);
}

// Large images go band by band, and small ones whole.
TEST_F(OpenSizes, DepthwiseConvsAreRightWithTheirNeighbours) {
  for (int graph = 0; graph < 12 && !HasFailure(); ++graph) {
    Emitter e(toolkit_.ops(), toolkit_.infer());
    const Value x = e.Input(
        "x", {.dtype = DType::kFloat32, .shape = Shape({Dim::Symbol("n"), 8, Dim::Symbol("h"), Dim::Symbol("w")})});
    const auto pointwise = [&](Value image, int64_t filters) {
      const Value weights = e.Constant(Noise({filters, image.static_size(1), 1, 1})) / 4;
      return e.Emit("Conv", {image, weights, e.Constant(Noise({filters}))});
    };
    const auto depthwise = [&](Value image, int64_t size, const Ints& pads, int64_t stride) {
      const int64_t channels = image.static_size(1);
      return e.Emit("Conv", {image, e.Constant(Noise({channels, 1, size, size})) / size},
                    {{"group", channels}, {"pads", pads}, {"strides", Ints(2, stride)}});
    };
    const int64_t size = 2 + Below(4);
    const Value gate = e.Slice(x, 1, 0, 1);
    const Value wide = e.Tanh(pointwise(x, 36)) * gate;
    const Value filtered =
        e.Tanh(depthwise(wide, size, {Below(size), Below(size), Below(size), Below(size)}, 1 + graph % 3));
    const Value narrow = pointwise(e.Abs(depthwise(filtered, 3, Ints(4, 1), 1)) + filtered, 36) + filtered;
    ExpectRightOn(
        {.graph = e.Finish({narrow, e.Tanh(narrow)}, {"y", "z"})},
        {{{"x", Noise({1, 8, 150 + Below(40), 160})}}, {{"x", Noise({2, 8, 9, 7})}}, {{"x", Noise({3, 8, 61, 97})}}});
  }
}

// Over few rows its products run in turn, and over many block by block, on keys and values that are packed once.
TEST_F(OpenSizes, AttentionIsRightOverFewRowsAndOverMany) {
  const Model model = Parse(R"((float[3,n,120] x) => (y) <int64[3] parts = {40, 40, 40}> {
    q, k, v = Split<axis = 2>(x, parts)
    t = Transpose<perm = [0, 2, 1]>(k)
    scores = MatMul(q, t)
    shares = Softmax(scores)
    y = MatMul(shares, v) })");
  std::vector<Feeds> runs;
  for (const int64_t rows : {5, 411, 411, 50, 300}) runs.push_back({{"x", Noise({3, rows, 120})}});
  ExpectRightOn(model, runs);
}

TEST_F(OpenSizes, TwoProductsWithWeightsAreRightOverFewRowsAndOverMany) {
  Emitter e(toolkit_.ops(), toolkit_.infer());
  const Value x = e.Input("x", {.dtype = DType::kFloat32, .shape = Shape({1, Dim::Symbol("n"), 24})});
  const Value wide = e.Tanh(e.MatMul(x, e.Constant(Noise({24, 1536}))));
  const Value y = e.MatMul(wide, e.Constant(Noise({1536, 24})) / 32);
  std::vector<Feeds> runs;
  for (const int64_t rows : {5, 1030, 64, 2000}) runs.push_back({{"x", Noise({1, rows, 24})}});
  ExpectRightOn({.graph = e.Finish({y}, {"y"})}, runs);
}

// They run side by side, in turns of some steps. The last one needs both.
constexpr const char* kThreeLoops = R"((float[n,6] x, float[m,6] z) => (a, rows, b, c) <bool go = {1}> {
  first = Shape<end = 1>(x)
  second = Shape<end = 1>(z)
  n = Squeeze(first)
  m = Squeeze(second)
  start = ReduceMax<keepdims = 0>(x)
  a, rows = Loop(n, go, start) <body = up (int64 i, bool on, float sum) => (bool still, float next, float[6] row) {
    still = Identity(on)  row = Gather(x, i)  most = ReduceMax<keepdims = 0>(row)  more = Add(sum, most)
    next = Sin(more) }>
  other = Neg(start)
  [other] b = Loop(m, go, other) <body = down (int64 i, bool on, float sum) => (bool still, float next) {
    still = Identity(on)  row = Gather(x, i)  least = ReduceMin<keepdims = 0>(row)  next = Add(sum, least) }>
  c = Loop(m, go, a) <body = both (int64 i, bool on, float sum) => (bool still, float next) {
    still = Identity(on)  next = Add(sum, b) }> })";

TEST_F(OpenSizes, LoopsThatDoNotNeedEachOtherAreRightAtAnyLengths) {
  std::vector<Feeds> runs;
  for (const auto& [n, m] : {std::pair(5, 5), {200, 200}, {130, 3}, {4, 0}})
    runs.push_back({{"x", Noise({n, 6})}, {"z", Noise({m, 6})}});
  ExpectRightOn(Parse(kThreeLoops), runs);
}

TEST_F(OpenSizes, AnErrorInOneOfSuchLoopsNamesIt) {
  const Executor executor = toolkit_.Compile(Parse(kThreeLoops));
  EXPECT_THAT(
      [&] { executor.Run({{"x", Noise({70, 6})}, {"z", Noise({71, 6})}}); },
      testing::ThrowsMessage<Error>(testing::AllOf(testing::HasSubstr("'other'"), testing::HasSubstr("iteration 70"))));
}

TEST_F(OpenSizes, ASizeThatDoesNotFitIsRefusedAfterOthersThatDid) {
  const Executor executor =
      toolkit_.Compile(Parse("(float[n] a, float[m] b) => (y) <int64[2] pairs = {-1, 2}> { [sum] s = Add(a, b)  "
                             "[split] y = Reshape(s, pairs) }"));
  const auto fails_at = [](const char* node) {
    return testing::Throws<Error>(testing::Property(&Error::what, testing::HasSubstr(node)));
  };
  const auto run = [&](int64_t n, int64_t m) {
    return executor.Run({{"a", Noise({n})}, {"b", Noise({m})}})[0].sizes();
  };
  EXPECT_EQ(run(8, 8), (Ints{4, 2}));
  EXPECT_THAT([&] { run(8, 6); }, fails_at("'sum'"));
  EXPECT_THAT([&] { run(7, 7); }, fails_at("'split'"));
  EXPECT_EQ(run(6, 6), (Ints{3, 2}));
}

TEST_F(OpenSizes, ASizeThatAFixedShapeCanNotExpandIsRefusedAfterOneThatItCould) {
  const Executor executor =
      toolkit_.Compile(Parse("(float[n,m] x) => (y) <int64[3] shape = {2, 1, 4}> { [spread] y = Expand(x, shape) }"));
  const auto run = [&](int64_t n, int64_t m) { return executor.Run({{"x", Noise({n, m})}})[0].sizes(); };
  EXPECT_EQ(run(3, 4), (Ints{2, 3, 4}));
  EXPECT_THAT([&] { run(3, 5); }, testing::ThrowsMessage<Error>(testing::HasSubstr("'spread'")));
  EXPECT_EQ(run(7, 4), (Ints{2, 7, 4}));
  EXPECT_EQ(run(7, 1), (Ints{2, 7, 4}));
}

// Each layer has a kernel of its own, and those of a new size are still being made when the first node fails.
TEST_F(OpenSizes, ARunThatFailsAtANewSizeSpoilsNoLaterOne) {
  Emitter e(toolkit_.ops(), toolkit_.infer());
  const Value indices = e.Input("i", {.dtype = DType::kInt64, .shape = Shape({Dim::Symbol("n")})});
  Value x = e.Gather(e.Constant(Noise({10, 8})), indices);
  for (int64_t width = 8; width < 40; ++width) x = e.Tanh(e.MatMul(x, e.Constant(Noise({width, width + 1}))));
  const Model model = {.graph = e.Finish({x}, {"y"})};
  const Executor executor = toolkit_.Compile(model);
  for (int64_t n = 2; n < 20; n += 2) {
    const Feeds good = {{"i", Tensor::FromInts(DType::kInt64, {n}, {3})}};
    EXPECT_TRUE(executor.Run(good) == toolkit_.Compile(model, {.threads = 1}).Run(good));
    EXPECT_THROW(executor.Run({{"i", Tensor::FromInts(DType::kInt64, {n + 1}, {10})}}), Error);
  }
}

TEST_F(OpenSizes, PartsAndIndicesThatDoNotFitAreRefusedAfterOthersThatDid) {
  const Executor executor = toolkit_.Compile(Parse(R"((float[n,2] a, float[m,3] b) => (y) <int64 fifth = {4}> {
    [join] both = Concat<axis = 1>(a, b)  [pick] y = Gather(both, fifth) })"));
  const auto run = [&](int64_t n, int64_t m) {
    return executor.Run({{"a", Noise({n, 2})}, {"b", Noise({m, 3})}})[0].sizes();
  };
  EXPECT_EQ(run(8, 8), Ints{5});
  EXPECT_THAT([&] { run(8, 7); }, testing::ThrowsMessage<Error>(testing::HasSubstr("'join'")));
  EXPECT_THAT([&] { run(4, 4); }, testing::ThrowsMessage<Error>(testing::HasSubstr("'pick'")));
  EXPECT_EQ(run(5, 5), Ints{5});
}

// There are more weights than stay in the caches, so idle threads read ahead of the products.
TEST_F(OpenSizes, ManyWeightsAreRightForOneRowAndForSeveral) {
  Emitter e(toolkit_.ops(), toolkit_.infer());
  Value x = e.Input("x", {.dtype = DType::kFloat32, .shape = Shape({Dim::Symbol("n"), 1024})});
  const Value weights = e.Constant(Noise({1024, 1024}));
  for (int layer = 0; layer < 6; ++layer) x = e.Tanh(e.MatMul(x, weights) / 16);
  ExpectRightOn({.graph = e.Finish({x}, {"y"})},
                {{{"x", Noise({1, 1024})}}, {{"x", Noise({3, 1024})}}, {{"x", Noise({9, 1024})}}});
}

TEST_F(OpenSizes, WhatFollowsFromSizesRunsOnceForThem) {
  int runs = 0;
  toolkit_.rules().Declare("test.Count").Input("x").Output("y").Traits({OpTrait::kElementwise});
  toolkit_.kernels().Add("test.Count", {DType::kInt64}, Unprepared([&](const Call& call) -> SizedKernel {
                           return {[&, count = call.Input(0).shape.element_count().size()](const Buffers& buffers) {
                             ++runs;
                             std::copy_n(static_cast<const int64_t*>(buffers.inputs[0]), count,
                                         static_cast<int64_t*>(buffers.outputs[0]));
                           }};
                         }));
  const Executor executor = toolkit_.Compile(Parse(R"((int64[n] x) => (y) <int64 zero = {0}, int64 one = {1}> {
    n = Size(x)  r = Range(zero, n, one)  c = test.Count(r)  y = Add(x, c) })"));
  for (int i = 0; i < 3; ++i)
    EXPECT_EQ(executor.Run({{"x", Tensor::FromInts({i, i, i})}})[0].ToInts(), (Ints{i, i + 1, i + 2}));
  EXPECT_EQ(runs, 1);
  EXPECT_EQ(executor.Run({{"x", Tensor::FromInts({5, 5})}})[0].ToInts(), (Ints{5, 6}));
  EXPECT_EQ(runs, 2);
}

}  // namespace
}  // namespace opexpand
