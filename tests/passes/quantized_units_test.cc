#include "opexpand/passes/quantized_units.h"

#include <gmock/gmock.h>

#include "tests/support/support.h"

namespace opexpand {
namespace {

using test::Mismatch;
using test::SharedToolkit;
using test::TensorOf;
using testing::ElementsAre;
using testing::HasSubstr;

// x is quantised, goes through `middle`, which reads d and writes m, and is quantised again.
Model Unit(const std::string& middle) {
  return test::Parse(R"(g (float[2,2] x) => (y)
      <float s = {0.25}, uint8 z = {128}, uint8[2,2] w = {120, 130, 140, 127}, float[2] t = {0.5, 0.125}, uint8[2] u = {128, 128}> {
      q = QuantizeLinear(x, s, z)
      d = DequantizeLinear(q, s, z)
      weights = DequantizeLinear<axis = 0>(w, t, u))" +
                         middle + R"(
      r = QuantizeLinear(m, s, z)
      y = DequantizeLinear(r, s, z) })",
                     19);
}

Rewritten Without(const Strings& ops, const Model& model) {
  Target target = Target::Builtin("onnx");
  for (const std::string& op : ops) target.Expand(op);
  return SharedToolkit().Rewrite(model, target);
}

void ExpectSameResult(const Model& before, const Model& after) {
  const Feeds feeds = {{"x", TensorOf("[[1, -2.3], [0.4, 3]]")}};
  EXPECT_EQ(Mismatch(test::RunModel(after, feeds)[0], test::RunModel(before, feeds)[0]), "");
}

TEST(QuantizedUnits, InsertedTransposesBecomeUnitsOrMoveIntoTheWeights) {
  const Model model = Unit(" m = Gemm<transA = 1, transB = 1>(d, weights)");
  const Rewritten result = Without({"Gemm"}, model);
  const Graph& graph = result.model.graph;
  Strings computing;
  for (const Node& node : graph.nodes()) {
    if (node.op.name().ends_with("uantizeLinear")) continue;
    computing.push_back(node.op.name());
    for (const ValueId input : node.inputs) {
      EXPECT_EQ(graph.node(graph.value(input).producer).op.name(), "DequantizeLinear");
    }
  }
  EXPECT_THAT(computing, ElementsAre("Transpose", "MatMul"));
  EXPECT_THAT(result.warnings, testing::IsEmpty());
  ExpectSameResult(model, result.model);
}

TEST(QuantizedUnits, WarnsWhereFloatsTakeOver) {
  EXPECT_THAT(Without({"HardSwish"}, Unit(" [act] m = HardSwish(d)")).warnings,
              ElementsAre(HasSubstr("floats between them, at 'act'")));
  EXPECT_THAT(Without({"QuantizeLinear"}, Unit(" m = Relu(d)")).warnings,
              ElementsAre(HasSubstr("float arithmetic at 'q', 'r'")));
}

TEST(QuantizedUnits, AnAsymmetricGridBecomesArithmeticWhereOnlySymmetricOnesExist) {
  const Model model = test::Parse(R"(g (float[2,2] x) => (y) <float s = {0.25}, uint8 z = {7}> {
      q = QuantizeLinear(x, s, z)
      y = DequantizeLinear(q, s, z) })",
                                  19);
  const Rewritten result = SharedToolkit().Rewrite(model, Target::Builtin("tensorrt-8.4"));
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("float arithmetic at 'q', 'y'")));
  ExpectSameResult(model, result.model);
}

TEST(QuantizedUnits, BytesBecomeSignedOnlyWhereTheyMust) {
  const Model model = SharedToolkit().Inferred(Unit(" m = MatMul(d, weights)"));
  const auto unsigned_values = [](const Graph& graph) {
    return std::ranges::count_if(graph.values(),
                                 [](const GraphValue& value) { return value.abstract.dtype == DType::kUInt8; });
  };
  const Target signed_only = Target::Parse(R"(extends = "onnx"
      [[allow]]
      ops = ["DequantizeLinear"]
      tensors.x.types = ["int8"])",
                                           "signed.toml", SharedToolkit().ops());
  const Model shifted = SharedToolkit().Rewrite(model, signed_only).model;
  EXPECT_EQ(unsigned_values(shifted.graph), 0);
  EXPECT_EQ(test::OpsOf(shifted.graph), test::OpsOf(model.graph));
  ExpectSameResult(model, shifted);
  EXPECT_EQ(unsigned_values(Without({}, model).model.graph), unsigned_values(model.graph));
}

}  // namespace
}  // namespace opexpand
