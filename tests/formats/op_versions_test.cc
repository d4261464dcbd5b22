// A ledger of the op versions since opset 27. A newer ONNX fails it once for each version that nobody has translated.
#include <map>

#include <gmock/gmock.h>
#include <onnx/defs/schema.h>

#include "opexpand/opsets/spelling.h"
#include "tests/support/support.h"

namespace opexpand::test {
namespace {

using Version = std::pair<std::string, int>;

// Their changelog gives them no new meaning, and the signatures say which types each version takes.
std::set<Version> SameMeanings() {
  return {{"Cast", 28},
          {"Celu", 28},
          {"Compress", 28},
          {"DepthToSpace", 28},
          {"DequantizeLinear", 28},
          {"Einsum", 28},
          {"OneHot", 28},
          {"Optional", 28},
          {"OptionalGetElement", 28},
          {"OptionalHasElement", 28},
          {"QuantizeLinear", 28},
          {"ReduceLogSum", 28},
          {"ReduceLogSumExp", 28},
          {"ReverseSequence", 28},
          {"Unique", 28},
          {"GatherND", 29}};
}

// With a node that only that version can express. ONNX's node tests check the values.
std::map<Version, std::string> NewMeanings() {
  return {
      {{"BitShift", 28}, R"(y = BitShift <direction = "RIGHT"> (ints, ints))"},
      {{"Mod", 28}, "y = Mod (x, x)"},
      {{"SpaceToDepth", 28}, R"(y = SpaceToDepth <blocksize = 2, mode = "CRD"> (image))"},
      {{"SwiGLU", 28}, "y = SwiGLU (x, x)"},
      {{"CausalConvWithState", 29}, "y, state = CausalConvWithState <dilation = 2> (x, filters)"},
      {{"DequantizePacked", 29}, R"(y = DequantizePacked <format = "gguf:q8_0", shape = [2, 32]> (bytes))"},
      {{"Expm1", 29}, "y = Expm1 (x)"},
      {{"GeGLU", 29}, "y = GeGLU (x, x)"},
      {{"Gemm", 29}, "y = Gemm (x, matrix)"},
      {{"GroupedMatMul", 29}, "y = GroupedMatMul (matrix, x, at)"},
      {{"HammingWindow", 29}, "y = HammingWindow <alpha = 0.6, beta = 0.4> (size)"},
      {{"LinearAttention", 29},
       R"(y, state = LinearAttention <q_num_heads = 1, kv_num_heads = 1, v_num_heads = 2, update_rule = "linear"> (x, x, x))"},
      {{"Log1p", 29}, "y = Log1p (x)"},
      {{"LogCumSumExp", 29}, "y = LogCumSumExp <axis = 1> (x)"},
      {{"MeanVarianceNormalization", 29}, "y = MeanVarianceNormalization <epsilon = 0.5> (image)"},
      {{"Pack", 29}, "y = Pack <bits = 4> (bytes)"},
      {{"ScatterElements", 29}, R"(y = ScatterElements <reduction = "mean"> (matrix, at, column))"},
      {{"ScatterND", 29}, R"(y = ScatterND <reduction = "mean"> (matrix, at, matrix))"},
      {{"Unpack", 29}, "y = Unpack <bits = 4> (bytes, count)"}};
}

std::set<std::string> AttributeNames(const onnx::OpSchema& schema) {
  std::set<std::string> names;
  for (const auto& [name, attribute] : schema.attributes()) names.insert(name);
  return names;
}

TEST(OpVersions, EachIsInTheLedger) {
  size_t listed = 0;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas_with_history()) {
    const Version version = {schema.Name(), schema.SinceVersion()};
    if (!schema.domain().empty() || version.second <= kBaseOpset) continue;
    const bool is_listed = SameMeanings().contains(version) || NewMeanings().contains(version);
    EXPECT_TRUE(is_listed) << Format("version {} of {} has no translation; see docs/testing.md", version.second,
                                     version.first);
    listed += is_listed ? 1 : 0;
  }
  EXPECT_EQ(listed, SameMeanings().size() + NewMeanings().size());
  EXPECT_EQ(onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second, kNewestOpset);
}

TEST(OpVersions, TheSameMeaningHasTheSameParameters) {
  for (const auto& [op, since] : SameMeanings()) {
    const onnx::OpSchema& newer = *onnx::OpSchemaRegistry::Schema(op, since);
    const onnx::OpSchema& older = *onnx::OpSchemaRegistry::Schema(op, since - 1);
    EXPECT_EQ(AttributeNames(newer), AttributeNames(older)) << op;
    EXPECT_EQ(newer.inputs().size(), older.inputs().size()) << op;
    EXPECT_EQ(newer.outputs().size(), older.outputs().size()) << op;
  }
}

Model Around(const std::string& node, int opset) {
  return SharedToolkit().Inferred(
      Parse(Format(R"(g (float[2,4,6] x, float[1,2,4,4] image, float[6,4] matrix, float[6,1] column,
      float[4,1,3] filters, int32[2] ints, uint8[68] bytes, int64[6,1] at) => (y) <int64 size = {{2}}, int64 count = {{136}}> {{ {} }})",
                   node),
            opset));
}

TEST(OpVersions, ANewMeaningIsLoweredAndNeverRestamped) {
  for (const auto& [version, node] : NewMeanings()) {
    const std::string error = ErrorOf([&] {
      const Model model = Around(node, version.second);
      EXPECT_NE(WhyUnspellable(model.graph.CallOf(model.graph.node(0)), version.second - 1), std::nullopt) << node;
      EXPECT_EQ(SharedToolkit().Rewrite(model, Target::Builtin("onnx"), {.opset = 13}).model.opset, 13) << node;
    });
    EXPECT_EQ(error, "") << node;
  }
}

TEST(OpVersions, ARuleIsNotGivenFormsThatCameAfterIt) {
  const auto is_used = [](const std::string& node, std::optional<int> written_for) {
    Toolkit toolkit;
    Rule& rule = toolkit.rules().Add("MeanVarianceNormalization", "own",
                                     [](Emitter& e, const Op& op) -> Values { return e.Emit("Abs", {op.Input(0)}); });
    rule.Preferred();
    if (written_for) rule.WrittenFor(*written_for);
    return OpsOf(toolkit.Rewrite(Around(node, 29), Target::Builtin("core")).model.graph) ==
           std::set<std::string>{"Abs"};
  };
  EXPECT_TRUE(is_used("y = MeanVarianceNormalization (image)", {}));
  EXPECT_FALSE(is_used("y = MeanVarianceNormalization <epsilon = 0.5> (image)", {}));
  EXPECT_TRUE(is_used("y = MeanVarianceNormalization <epsilon = 0.5> (image)", 29));
}

}  // namespace
}  // namespace opexpand::test
