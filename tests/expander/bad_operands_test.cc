// Operands that make no sense are refused: by the rewrite where it can see them, and otherwise by each run.
#include <gmock/gmock.h>

#include "opexpand/formats/model_file.h"
#include "opexpand/measure/samples.h"
#include "opexpand/runtime/ort_session.h"
#include "tests/support/support.h"

namespace opexpand {
namespace {

using test::ErrorOf;
using test::SharedToolkit;
using testing::HasSubstr;

Model RewriteFor(const char* target, const std::string& graph) {
  return SharedToolkit().Rewrite(test::Parse(graph, 24), Target::Builtin(target), {.opset = 23}).model;
}

// The graph's last input holds the indices.
struct Indexing {
  std::string graph;
  std::string good;
  Strings bad;
};

void ExpectOnlyGoodIndicesToRun(const Indexing& indexing, const char* target) {
  SCOPED_TRACE(Format("{} for {}", indexing.graph, target));
  const Model model = RewriteFor(target, indexing.graph);
  const OrtSession session = OrtSession::FromText(ModelText(model));
  const GraphValue& indices = model.graph.value(model.graph.inputs.back().value);
  const auto feeds = [&](const std::string& json) {
    return SeededSample(model, 0, {}, {{indices.name, test::TensorOf(json, indices.abstract.dtype)}}).inputs;
  };
  EXPECT_EQ(test::Mismatch(test::RunModel(model, feeds(indexing.good))[0], session.Run(feeds(indexing.good))[0]), "");
  for (const std::string& bad : indexing.bad) {
    const Feeds inputs = feeds(bad);
    EXPECT_THAT(ErrorOf([&] { test::RunModel(model, inputs); }), HasSubstr("out of range")) << bad;
    EXPECT_THAT(ErrorOf([&] { session.Run(inputs); }), testing::ContainsRegex("out of data bounds|invalid ind")) << bad;
  }
}

TEST(BadIndices, NeverReachAnotherElement) {
  // Times 4, the last wraps round to 0.
  const Strings pairs = {"[[0, 4]]", "[[1, -5]]", "[[-4, 0]]", "[[3, -1]]", "[[4611686018427387904, 0]]"};
  const std::vector<Indexing> table = {
      {"g (float[3,4] x, int64[1,2] i) => (float[1] y) { y = GatherND(x, i) }", "[[-3, 3]]", pairs},
      {"g (float[2,3] x, int64[2,1] i) => (float[2] y) { y = GatherND<batch_dims = 1>(x, i) }",
       "[[2], [-3]]",
       {"[[3], [0]]", "[[0], [-4]]"}},
      {"g (float[2,3] x, float[1,1] u, int32[1,1] i) => (float[2,3] y) { y = ScatterElements<axis = 1>(x, i, u) }",
       "[[-3]]",
       {"[[3]]", "[[-4]]"}},
      {"g (float[2,3] x, int64[n,m] i) => (float[2,3] y) { u = Cast<to = 1>(i) y = ScatterElements(x, i, u) }",
       "[[0, 1, 0]]",
       {"[[0, 1, 0, 0]]"}},
      {"g (float[2,3,1] x, float[2,2,1] u, int64[2] at) => (float[2,3,1] y) { y = TensorScatter(x, u, at) }",
       "[1, 0]",
       {"[2, 0]", "[0, -1]"}},
      {"g (float[2,3] x, int64[2] n) => (float[2,3] y) { y = ReverseSequence<time_axis = 1, batch_axis = 0>(x, n) }",
       "[3, 0]",
       {"[4, 1]", "[1, -1]"}},
      {"g (float[1,1,1] x, int64[1,1,1] i) => (float[1,1,2] y) { y = MaxUnpool<kernel_shape = [2]>(x, i) }",
       "[[[1]]]",
       {"[[[2]]]", "[[[-1]]]"}},
      {"g (float[1,1,1,2] x, float[3,1] c, float[3,1] s, int64[1,1] at) => (float[1,1,1,2] y) {"
       " y = RotaryEmbedding(x, c, s, at) }",
       "[[2]]",
       {"[[3]]", "[[-1]]"}},
      {"g (float[3,2] words, float[1,2] places, float[2] w, int32[1,1] ids) => (float[1,1,2] y) {"
       R"( y = com.microsoft.EmbedLayerNormalization(ids, "", words, places, "", w, w) })",
       "[[2]]",
       {"[[3]]", "[[-1]]"}},
      {"g (float[2,1,3,3] x, int64[1] image) => (float[1,1,1,1] y) <float[1,4] box = {0, 0, 2, 2}> {"
       " y = RoiAlign(x, box, image) }",
       "[1]",
       {"[2]", "[-1]", "[4611686018427387904]"}},
  };
  for (const Indexing& indexing : table) ExpectOnlyGoodIndicesToRun(indexing, "core");
  // Core ML has neither comparisons nor Where.
  ExpectOnlyGoodIndicesToRun({"g (float[2,3] x, int64[1,1] i) => (float[1,1] y) { y = GatherElements<axis = 1>(x, i) }",
                              "[[-3]]",
                              {"[[3]]", "[[-4]]"}},
                             "coreml");
}

TEST(BadIndices, FailInAScatterThatReduces) {
  const Model model = test::Parse(
      "g (float[3,4] x, float[1] u, int64[1,2] i) => (float[3,4] y) {"
      R"( y = ScatterND<reduction = "add">(x, i, u) })");
  const Model old = SharedToolkit().Rewrite(model, Target::Builtin("onnx"), {.opset = 13}).model;
  const Feeds inputs = SeededSample(old, 0, {}, {{"i", test::TensorOf("[[0, 4]]", DType::kInt64)}}).inputs;
  EXPECT_THAT(ErrorOf([&] { test::RunModel(old, inputs); }), HasSubstr("out of range"));
}

TEST(InvalidNodes, AreRefusedWithTheCause) {
  const std::vector<std::pair<std::string, std::string>> table = {
      {"(float[1,3,2,2] x) => (y) { y = DepthToSpace<blocksize = 2>(x) }",
       "axis 1 of shape [1,3,2,2] is not a multiple of 4"},
      {"(float[1,1,1,4] x) => (y) { y = SpaceToDepth<blocksize = 2>(x) }",
       "axis 2 of shape [1,1,1,4] is not a multiple of 2"},
      {"(float[1,4,1] x) => (y) <int64 n = {0}> { y = DFT(x, n) }", "length is 0"},
      {"() => (y) <int64 n = {-3}> { y = HannWindow(n) }", "size"},
      {"(float[1,4,1] x, float[5] w) => (y) <int64 s = {2}> { y = STFT(x, s, w) }",
       "a frame of 5 is longer than the signal"},
      {"(float[1,4,1] x, float[2] w) => (y) <int64 s = {-1}> { y = STFT(x, s, w) }", "frame_step is -1"},
      {"(float[1,2,3] x) => (y) <int64[4] s = {1, 1, -2, 2}> { y = AffineGrid(x, s) }", "-2"},
      {R"((float[2] x) => (y) <float[1] s = {0}> { y = Resize(x, "", s) })", "a scale is 0"},
      {"(float[1,1,1,4] x, float[1,1,1] c) => (y) { y = RotaryEmbedding<rotary_embedding_dim = -2>(x, c, c) }",
       "rotary_embedding_dim is -2"},
      {"(float[2] x) => (y) { y = Max() }", "lacks input 0"},
      {R"((float[2] x) => (y) { y = Sum(x, "", x) })", "lacks input 1"},
      {"(float[2] x, float[3,2] s) => (y) { y = PRelu(x, s) }", "does not broadcast to [2]"},
      {"(float[n,2] x) => (y) <int64[2] r = {1, 2305843009213693952}> { y = Tile(x, r) }", "more than"},
      {"(float[1,8] a, uint8[0] b, float[8] s) => (y) {"
       " y = com.microsoft.MatMulNBits<K = 8, N = 1, block_size = 1>(a, b, s) }",
       "not whole bytes"},
  };
  for (const auto& [graph, cause] : table) {
    SCOPED_TRACE(graph);
    try {
      RewriteFor("core", "g " + graph);
      ADD_FAILURE() << "accepted";
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::AllOf(HasSubstr("'y'"), HasSubstr(cause)));
      EXPECT_EQ(error.kind(), ErrorKind::kInvalid) << error.what();
    }
  }
}

TEST(BadSizes, FailALoweredSplit) {
  const std::pair<const char*, int64_t> table[] = {
      {"(float[2,n] x) => (a, b) <int64[2] sizes = {1, 4}> { a, b = Split<axis = 1>(x, sizes) }", 5},
      {"(float[2,n] x) => (a, b) { a, b = Split<axis = 1>(x) }", 4}};
  for (const auto& [graph, good] : table) {
    const Model model = SharedToolkit().Rewrite(test::Parse(Format("g {}", graph), 13), Target::Builtin("core")).model;
    const OrtSession session = OrtSession::FromText(ModelText(model));
    EXPECT_EQ(session.Run(SeededSample(model, 0, {{"n", good}}).inputs)[1].sizes()[1], good == 5 ? 4 : 2);
    for (const int64_t bad : {3, 7}) {
      EXPECT_THAT(ErrorOf([&] { session.Run(SeededSample(model, 0, {{"n", bad}}).inputs); }), HasSubstr("reshaped"));
    }
  }
}

TEST(BadIndices, GiveZerosInAGatherOfFloat8Blocks) {
  // The codes stand for 1, 2, -1 and 0.5. A block_size of 0 is the whole row, and one scale serves all rows.
  const Model model = RewriteFor("core", R"(g (int64[3] i) => (float[3,2] y)
      <float8e4m3fn[2,2] codes = {56, 64, 184, 48}, float[1,1] scale = {3}> {
      y = com.microsoft.GatherBlockQuantized<block_size = 0>(codes, i, scale) })");
  const Tensor y = OrtSession::FromText(ModelText(model)).Run({{"i", Tensor::FromInts({1, 2, -2})}})[0];
  EXPECT_EQ(test::Mismatch(y, test::TensorOf("[[-3, 1.5], [0, 0], [3, 6]]")), "");
}

// Each would take a terabyte.
TEST(HugeSizes, BuildNoTable) {
  const Model weights =
      RewriteFor("onnx",
                 "g (float[1,k] a, uint8[p] b, float[q] s) => (y) {"
                 " y = com.microsoft.MatMulNBits<K = 16777216, N = 1048576, block_size = 16>(a, b, s) }");
  EXPECT_THAT(test::OpsOf(weights.graph), testing::Contains("MatMul"));
  const Model norm = RewriteFor(
      "onnx",
      "g (float[274877906944] x) => (y) <int64[1] axes = {0}, float e = {0.5}> {"
      " squares = Mul(x, x) mean = ReduceMean(squares, axes) sum = Add(mean, e) root = Sqrt(sum) y = Div(x, root) }");
  EXPECT_THAT(test::OpsOf(norm.graph), testing::Contains("Sqrt"));
}

}  // namespace
}  // namespace opexpand
