#include <onnx/defs/printer.h>

#include "opexpand/ops/onnx_ops.h"
#include "opexpand/opsets/spelling.h"
#include "tests/formats/protos.h"

namespace opexpand::test {
namespace {

using testing::HasSubstr;
using Opsets = FileTest;

struct Case {
  int from;
  std::string node;
  int to;
  std::string expected;  // The node as ONNX prints it, or a part of the reason why it can't be written.
};

// A model around one node, whose first output is y.
Model Around(const Case& test) {
  Model model =
      Parse(Format(R"(g (float[2,4,6] x, float[1,2,4,4] image, float[1,3,3,2] grid, int32[2] ints, int64[1] late,
                                   float[n] any, seq(float[2]) list) => (y)
      <int64[1] one = {{1}}, int64[0] none = {{}}, int64[2] with_zero = {{3, 0}}, int64[2] flat = {{8, 6}},
       int64[6] pads = {{0, 0, 1, 0, 0, 1}}, int64[1,1] at = {{0}}, float[1,4,6] row = {{{}}}, float half = {{0.5}},
       float[4] scales = {{1, 1, 2, 2}}, int64[4] sizes = {{1, 2, 3, 3}}, float[0] empty = {{}}, uint8 zero = {{0}}>
      {{ {} }})",
                   Join(Ints(24)), test.node),
            test.from);
  InferGraph(model.graph, SharedToolkit().infer());
  model.opset = test.to;
  return model;
}

TEST_F(Opsets, SpellsNodesAsEachOpsetDoes) {
  const std::vector<Case> cases = {
      {18, "y = ReduceMean <keepdims = 0> (x, one)", 17, "y = ReduceMean <axes: ints = [1], keepdims: int = 0> (x)"},
      {18, "y = ReduceMax <noop_with_empty_axes = 1> (x, one)", 13, "y = ReduceMax <axes: ints = [1]> (x)"},
      {13, "y = ReduceSum (x, none)", 11, "y = ReduceSum (x)"},
      {11, "y = ReduceSum <axes = [1]> (x)", 13, "y = ReduceSum (x, constant_n1)"},
      {13, "c = Constant <value_ints = [0]> () y = Unsqueeze (x, c)", 12, "y = Unsqueeze <axes: ints = [0]> (x)"},
      {13, "y = Softmax (x)", 11, "y = Softmax <axis: int = -1> (x)"},
      {11, "y = Softmax <axis = 1> (x)", 12, "y = Softmax <axis: int = 1> (x)"},
      {11, "y = LogSoftmax <axis = 2> (x)", 13, "y = LogSoftmax <axis: int = 2> (x)"},
      {13, "y, z = Split (x)", 18, "y, z = Split <num_outputs: int = 2> (x)"},
      {18, "y, z = Split <num_outputs = 2> (x)", 11, "y, z = Split (x)"},
      {13, "y, z = Split (any)", 13, "y, z = Split (any)"},
      {14, "y = Reshape <allowzero = 1> (x, flat)", 13, "y = Reshape (x, flat)"},
      {15, "y = Shape <start = 0> (x)", 13, "y = Shape (x)"},
      {19, "y = Resize (image, , , sizes)", 11, "y = Resize (image, empty_n1, empty_n2, sizes)"},
      {11, "y = Resize (image, empty, scales)", 13, R"(y = Resize (image, "", scales))"},
      {20, R"(y = GridSample <mode = "cubic"> (image, grid))", 16,
       R"(y = GridSample <mode: string = "bicubic"> (image, grid))"},
      {16, R"(y = GridSample <mode = "bilinear"> (image, grid))", 20,
       R"(y = GridSample <mode: string = "linear"> (image, grid))"},
      {20, "y = DFT (grid)", 17, "y = DFT <axis: int = -2> (grid)"},
      {17, "y = DFT (grid)", 19, "y = DFT <axis: int = 1> (grid)"},
      {13, "y = Dropout <seed = 1> (x, half)", 11, "y = Dropout <ratio: float = 0.5> (x)"},
      {21, "y = QuantizeLinear <output_dtype = 2, axis = 0> (x, half, zero)", 11, "y = QuantizeLinear (x, half, zero)"},
      {19, "y = AveragePool <dilations = [1], kernel_shape = [2]> (x)", 11,
       "y = AveragePool <kernel_shape: ints = [2]> (x)"},
      {6, "y = Clip <max = 6.0> (x)", 11, R"(y = Clip (x, "", constant_n1))"},
      {1, "y = Relu <consumed_inputs = [0]> (x)", 11, "y = Relu (x)"},
  };
  for (const Case& test : cases) {
    const onnx::GraphProto graph = Written(Around(test)).graph();
    ASSERT_EQ(graph.node_size(), 1) << test.node;
    EXPECT_EQ(onnx::ProtoToString(graph.node(0)), "   " + test.expected + "\n");
    for (const auto& initializer : graph.initializer()) {
      EXPECT_THAT(graph.node(0).input(), testing::Contains(initializer.name()));
    }
  }
}

TEST_F(Opsets, SaysWhyANodeHasNoSpelling) {
  const std::vector<Case> cases = {
      {20, "y = Gelu (x)", 19, "opset 19 has no Gelu"},
      {18, "y = ReduceMean (x, late)", 17, "needs constant 'axes'"},
      {18, "y = ReduceMean <noop_with_empty_axes = 1> (x)", 17, "lacks attribute 'noop_with_empty_axes'"},
      {13, "y = Softmax <axis = 1> (x)", 12, "axis 1 is not the last"},
      {11, "y = Hardmax (x)", 13, "axis 1 is not the last"},
      {18, "y, z = Split <axis = 1, num_outputs = 2> (grid)", 13, "3 may not divide by 2"},
      {18, "y, z = Split <num_outputs = 2> (any)", 13, "n may not divide by 2"},
      {14, "y = Reshape <allowzero = 1> (empty, with_zero)", 13, "size of 0"},
      {15, "y = Shape <start = 1> (x)", 14, "lacks attribute 'start'"},
      {19, R"(y = Pad <mode = "wrap"> (x, pads))", 18, "lacks mode 'wrap'"},
      {18, "y = Pad (x, flat, , one)", 17, "lacks input 'axes'"},
      {18, R"(y = ScatterND <reduction = "max"> (x, at, row))", 16, "lacks reduction 'max'"},
      {18, R"(y = ScatterND <reduction = "add"> (x, at, row))", 15, "lacks attribute 'reduction'"},
      {11, R"(y = Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn"> (image, empty, scales))", 13,
       "lacks coordinate"},
      {13, "y = QuantizeLinear (x, scales)", 12, "one scale for the whole tensor"},
      {22, "y = MaxPool <ceil_mode = 1, kernel_shape = [1], strides = [2]> (x)", 12, "a window too many"},
      {14, "y = Relu (ints)", 13, "takes no int32 for 'X'"},
      {15, "y = Pow (x, one)", 11, "takes no int64 for 'Y'"},
      {14, "y = Identity (list)", 13, "takes no sequence"},
  };
  for (const Case& test : cases) {
    Model model = Around(test);
    const Call call = model.graph.CallOf(model.graph.node(0));
    EXPECT_EQ(WhyUnspellable(call, test.from), std::nullopt) << test.node;
    EXPECT_THAT(WhyUnspellable(call, test.to).value_or("spellable"), HasSubstr(test.expected)) << test.node;
    EXPECT_THAT(ErrorOf([&] { Written(model); }), HasSubstr(test.expected));
  }
}

TEST_F(Opsets, RefusesVersionsWithoutATranslation) {
  const std::vector<Case> cases = {
      {1, "y = Tile (x, half, half)"},
      {1, "y = Pad <paddings = [1, 1]> (any)"},
      {7, "y = BatchNormalization <spatial = 0> (x, any, any, any, any)"},
      {9, "y, a, b, c, d = BatchNormalization (x, any, any, any, any)"},
  };
  for (const Case& test : cases) {
    EXPECT_THAT(ErrorOf([&] { Around(test); }), HasSubstr("has no translation")) << test.node;
  }
  EXPECT_THAT(ErrorOf([] { Around({kNewestOpset + 1, "y = Neg(x)"}); }), HasSubstr("is newer than"));
}

TEST(OnnxLibrary, InfersTheOpsWithoutRules) {
  const Model model = SharedToolkit().Inferred(Parse(R"(g (float[n,3] x, string[n] words) => (noise, y, joined) {
    noise = RandomNormalLike <dtype = 11> (x)
    list = SequenceConstruct (x, x)
    y = ConcatFromSequence <axis = 0, new_axis = 1> (list)
    joined = StringConcat (words, words)
  })"));
  const auto type = [&](int output) { return ToString(model.graph.value(model.graph.outputs[output].value).abstract); };
  EXPECT_EQ(type(0), "float64[n,3]");
  EXPECT_EQ(type(1), "float32[?,?,3]");
  EXPECT_EQ(type(2), "string[n]");
}

}  // namespace
}  // namespace opexpand::test
