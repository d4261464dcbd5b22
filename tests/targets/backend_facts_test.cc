// What a target can say of a backend beyond its ops: spellings, exact forms, names and types at the boundary.
#include <algorithm>
#include <array>
#include <regex>

#include <gmock/gmock.h>

#include "opexpand/formats/model_file.h"
#include "opexpand/target/form_text.h"
#include "tests/support/support.h"

namespace opexpand::test {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

Model Verified(const Model& model, const Target& target) {
  Model result = SharedToolkit().Rewrite(model, target).model;
  const Verification verification = SharedToolkit().Verify({model}, {result});
  EXPECT_EQ(verification.verdict(), Verdict::kPassed) << ToString(verification);
  return result;
}

Strings OpsInOrder(const Model& model) {
  Strings ops;
  for (const Node& node : model.graph.nodes()) ops.push_back(node.op.name());
  return ops;
}

// Learnt target files hold these texts.
TEST(Forms, HaveTextsThatNeverChange) {
  const Graph graph = SharedToolkit()
                          .Inferred(Parse(R"(g (float[n,3] x) => (y)
      <int64 i = {2}, float[3,3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9}, float high = {0.5}> {
    p = Gemm<transB = 1, alpha = 2.0>(x, w)
    c = Clip(p, "", high)
    y = Gather<axis = 1>(c, i)
  })"))
                          .graph;
  Strings forms;
  for (const Node& node : graph.nodes()) forms.push_back(FormText(graph.CallOf(node)));
  EXPECT_THAT(forms, ElementsAre("Gemm<alpha = 2, transB = 1>(float32[?,3], const float32[3,3]) -> float32[?,3]",
                                 "Clip(float32[?,3], none, const float32[] {0.5}) -> float32[?,3]",
                                 "Gather<axis = 1>(float32[?,3], const int64[] {2}) -> float32[?]"));
}

TEST(Forms, OneThatIsRuledOutIsRewordedAndOthersStay) {
  const Model model = Parse("g (float[2] a, float[3] b) => (x, y) { x = Softsign(a) y = Softsign(b) }");
  const Target target =
      TargetOf("extends = 'onnx'\n[[form]]\nnode = 'Softsign(float32[2]) -> float32[2]'\nreason = 'bad'");
  EXPECT_THAT(OpsInOrder(Verified(model, target)), ElementsAre("Reshape", "Softsign", "Reshape", "Softsign"));
}

TEST(Forms, ALastResortServesOnlyWhereNoRuleDoesWithoutIt) {
  const Target target = TargetOf(R"(ops = ['Max', 'Mul']
    [[form]]
    node = 'Relu(float32[2]) -> float32[2]'
    last_resort = true
    reason = 'slow'
    [[form]]
    node = 'Sin(float32[2]) -> float32[2]'
    last_resort = true
    reason = 'slow')");
  EXPECT_THAT(OpsInOrder(Verified(Parse("g (float[2] x) => (y) { r = Relu(x) y = Sin(r) }"), target)),
              ElementsAre("Max", "Sin"));
  EXPECT_THAT(ErrorOf([&] { SharedToolkit().Rewrite(Parse("g (float[3] x) => (y) { y = Sin(x) }"), target); }),
              HasSubstr("lacks Sin"));
}

TEST(Rewordings, EachKeepsTheOpAndItsValues) {
  for (const auto& [limits, text, rule] : std::initializer_list<std::array<const char*, 3>>{
           {"ops = 'Elu'\nstated = 'alpha'", "g (float[3] x) => (y) { y = Elu(x) }", "Elu/stated-defaults"},
           {"ops = 'Elu'\nattributes.alpha = []", "g (float[3] x) => (y) { y = Elu<alpha = 1.0>(x) }",
            "Elu/omitted-defaults"},
           {"ops = 'Concat'\nattributes.axis = 1", "g (float[2,3] x) => (y) { y = Concat<axis = -1>(x, x) }",
            "Concat/axis-from-start"},
           {"ops = 'Concat'\ntensors.inputs.rank = 4",
            "g (float[2,3,2] a, float[2,1,2] b) => (y) { y = Concat<axis = 1>(a, b) }", "Concat/image-axis"},
           {"ops = 'Split'\ntensors.input.rank = 4",
            "g (float[2,3] x) => (a, b) { a, b = Split<axis = 1, num_outputs = 2>(x) }", "Split/image-axis"},
           {"ops = 'Add'\ntensors.B.constant = true", "g (float[3] x) => (y) <float c = {2}> { y = Add(c, x) }",
            "Add/commuted"},
           {"ops = 'Sub'\ntensors.B.rank = 2", "g (float[2,3] a, float[3] b) => (y) { y = Sub(a, b) }",
            "Sub/equal-ranks"},
           {"ops = 'Sub'\ntensors.B.rank = 4", "g (float[2,1] a, float[3] b) => (y) { y = Sub(a, b) }", "Sub/image"},
           {"ops = 'Sub'\ntensors.B.rank = 4", "g (float[2,1,2,1,3] a, float[1,2,1,2,1] b) => (y) { y = Sub(a, b) }",
            "Sub/equal-rows"},
           {"ops = 'ReduceL1'\ntensors.data.rank = 4",
            "g (float[2,3,4] x) => (y) <int64[2] axes = {0, -1}> { y = ReduceL1(x, axes) }", "ReduceL1/image-rows"},
       }) {
    SCOPED_TRACE(text);
    const Target target = TargetOf(Format("extends = 'onnx'\n[[allow]]\n{}", limits));
    const Model model = Parse(text);
    Verified(model, target);
    EXPECT_THAT(SharedToolkit().Rewrite(model, target).decisions.at(0).rules, ElementsAre(rule));
  }
}

TEST(Refusals, ANodeThatMeetsAllTheirLimitsIsIllegal) {
  const Target target = TargetOf(
      "extends = 'onnx'\n[[refuse]]\nops = 'Relu'\ntypes = 'float32'\ntensors.X.max_size = 2\nreason = 'too short'");
  const Rewritten result = SharedToolkit().Rewrite(
      Parse("g (float[2] a, float[3] b, int32[2] c) => (x, y, z) { x = Relu(a) y = Relu(b) z = Relu(c) }"), target);
  ASSERT_EQ(result.decisions.size(), 1);
  EXPECT_EQ(result.decisions[0].node, "x");
  EXPECT_EQ(result.decisions[0].why_illegal, "on mine, too short");
}

TEST(Refusals, MayRuleOutEveryExpansion) {
  const Target target =
      TargetOf("extends = 'core'\n[[refuse]]\nops = 'BitwiseNot'\ntypes = 'int32'\nlower = false\nreason = 'too wide'");
  EXPECT_THAT(ErrorOf([&] { SharedToolkit().Rewrite(Parse("g (int32[2] x) => (y) { y = BitwiseNot(x) }"), target); }),
              HasSubstr("too wide"));
  EXPECT_THAT(OpsInOrder(Verified(Parse("g (int8[2] x) => (y) { y = BitwiseNot(x) }"), target)), Contains("Sub"));
}

TEST(Limits, ATensorMayHaveToBeComputed) {
  const Target target = TargetOf("extends = 'onnx'\n[[allow]]\nops = 'Add'\ntensors.A.computed = true");
  const Model model = Parse("g (float[3] x) => (y) <float c = {2}> { y = Add(c, x) }");
  EXPECT_EQ(SharedToolkit().Rewrite(model, target).decisions.at(0).why_illegal,
            "on mine, input 'A' must not be a constant");
}

TEST(MinRank, VectorsAreConstantsOrAreOnlyReshaped) {
  const Model model = Parse("g (float[3] x) => (y) <float[3] c = {1, 2, 3}> { s = Add(x, c) y = Relu(s) }");
  EXPECT_THAT(OpsInOrder(Verified(model, TargetOf("extends = 'onnx'\nmin_rank = 2"))),
              ElementsAre("Reshape", "Add", "Relu", "Reshape"));
}

TEST(Preferences, ChooseTheRuleAndRespellWhatIsSpeltOut) {
  const Target target = TargetOf("extends = 'core'\nprefer = 'Gelu/as-exported'");
  const Model spelt_out =
      SharedToolkit().Rewrite(Parse("g (float[4] x) => (y) { y = Gelu(x) }"), Target::Builtin("core")).model;
  ASSERT_THAT(OpsInOrder(spelt_out), Not(Contains("Div")));
  const Model result = Verified(SharedToolkit().Parse(ModelText(spelt_out)), target);
  EXPECT_THAT(OpsInOrder(result), ElementsAre("Div", "Erf", "Add", "Mul", "Mul"));
  EXPECT_THAT(SharedToolkit().Rewrite(SharedToolkit().Parse(ModelText(result)), target).fusions, IsEmpty());
}

TEST(Preferences, AMisspeltOneIsAnErrorAndAnApproximateOneWarns) {
  const Model model = Parse("g (int64[2] x) => (y) { y = Cast<to = 1>(x) }");
  EXPECT_THAT(ErrorOf([&] { SharedToolkit().Rewrite(model, TargetOf("extends = 'core'\nprefer = 'Gelu/formul'")); }),
              HasSubstr("did you mean 'Gelu/formula'?"));
  EXPECT_THAT(SharedToolkit().Rewrite(model, Target::Builtin("ncnn")).warnings,
              ElementsAre(HasSubstr("Cast/lookup, which is approximate")));
}

TEST(Preferences, AloneAllowARuleThatIsWrongOnNaN) {
  const Model model = Parse("g (bool[2] c, float[2] a, float[2] b) => (y) { y = Where(c, a, b) }");
  const std::string base = "ops = ['Cast', 'Sub', 'Mul', 'Neg', 'Min', 'Max']\n";
  EXPECT_THAT(
      ErrorOf([&] { SharedToolkit().Rewrite(model, TargetOf(base), {.lowering = {.allow_approximate = true}}); }),
      HasSubstr("lacks Where"));
  EXPECT_THAT(SharedToolkit().Rewrite(model, TargetOf(base + "prefer = 'Where/gated'")).warnings,
              ElementsAre(HasSubstr("a NaN")));
}

TEST(Guards, ApplyToLegalNodesOnceAndOnlyIfPreferred) {
  const Model model = Parse("g (float[3] x) => (y) { y = Exp(x) }");
  EXPECT_THAT(OpsInOrder(Verified(model, TargetOf("extends = 'onnx'"))), ElementsAre("Exp"));
  const Target target = TargetOf("extends = 'onnx'\nprefer = 'Exp/bounded'");
  EXPECT_THAT(SharedToolkit().Rewrite(model, target).decisions.at(0).rules, ElementsAre("Exp/bounded"));
  EXPECT_THAT(OpsInOrder(Verified(Verified(model, target), target)), ElementsAre("Max", "Exp"));
}

TEST(Guards, LeaveAQuantisedUnitWhole) {
  const Model model = Parse(R"(g (int8[3] x) => (y) <float s = {0.1}, int8 z = {0}> {
    a = DequantizeLinear(x, s, z)
    b = Exp(a)
    y = QuantizeLinear(b, s, z)
  })");
  EXPECT_THAT(OpsInOrder(Verified(model, Target::Builtin("qnn"))),
              ElementsAre("DequantizeLinear", "Exp", "QuantizeLinear"));
}

TEST(Spelling, AnAttributeIsStatedOnlyInTheOpsetsThatHaveIt) {
  const Model model = Parse("g (float[2,3] x) => (y) <int64[1] s = {6}> { y = Reshape(x, s) }", 13);
  const Target target = Target::Builtin("tensorrt-8.4");
  EXPECT_THAT(SharedToolkit().Rewrite(model, target).decisions, IsEmpty());
  EXPECT_THAT(ModelText(SharedToolkit().Rewrite(model, target, {.opset = 14}).model), HasSubstr("allowzero = 0"));
}

TEST(Spelling, AnEmptyLastInputGoesOnlyWhereItIsRefused) {
  const Model model =
      Parse(R"(g (float[1,1,2,2] x) => (y) <float[4] s = {1, 1, 2, 2}> { y = Resize(x, "", s, "") })", 13);
  const auto inputs_for = [&](const char* target) {
    return Verified(model, Target::Builtin(target)).graph.node(0).inputs.size();
  };
  EXPECT_EQ(inputs_for("tensorrt-8.4"), 3);
  EXPECT_EQ(inputs_for("onnx"), 4);
}

TEST(Spelling, AnImportThatNothingUsesGoes) {
  const Model model =
      SharedToolkit().Parse(R"(<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 5, "com.microsoft": 1]>
      g (float[2] x) => (float[2] y) { y = com.microsoft.Gelu(x) })");
  EXPECT_THAT(SharedToolkit().Rewrite(model, Target::Builtin("qnn")).model.other_opsets,
              ElementsAre(std::pair("com.microsoft", 1)));
}

TEST(Names, NoConstantIsTheStemOfAnotherName) {
  const Model model = Parse(
      R"(g (float[4] x) => (float[4] w_2) <float k = {2}, float k_1 = {3}, float w = {5}, float constant_1 = {7}> {
    a = Mul(x, k)
    b = Add(a, k_1)
    c = Softsign(b)
    d = Sub(c, constant_1)
    w_2 = Mul(d, w)
  })");
  const Graph graph = SharedToolkit().Parse(ModelText(Verified(model, Target::Builtin("rknn-2.3")))).graph;
  for (const GraphValue& constant : graph.values()) {
    for (const GraphValue& other : graph.values()) {
      EXPECT_FALSE(constant.abstract.constant && std::regex_match(other.name, std::regex(constant.name + "_[0-9]+")))
          << constant.name;
    }
  }
  EXPECT_EQ(graph.outputs[0].name, "w_2");
}

TEST(BoundaryTypes, StayOnlyAtTheInputsAndOutputs) {
  for (const auto& [target, dtype, text] : std::initializer_list<std::tuple<const char*, DType, const char*>>{
           {"extends = 'tensorrt-10.15'", DType::kUInt8,
            "g (uint8[9] a, uint8[9] b) => (y) { s = Mul(a, b) y = Div(s, b) }"},
           {"extends = 'onnx'\nboundary_types = 'bool'", DType::kBool,
            "g (float[9] a, int32[9] b) => (y) { p = Cast<to = 9>(a) q = Cast<to = 9>(b) n = Not(q) y = Or(p, n) }"},
       }) {
    const Graph graph = Verified(Parse(text), TargetOf(target)).graph;
    for (const Node& node : graph.nodes()) {
      EXPECT_EQ(graph.value(node.outputs[0]).abstract.dtype == dtype, node.outputs[0] == graph.outputs[0].value)
          << graph.Describe(node);
    }
  }
}

TEST(ComputedOutputs, AnInputThatIsPassedOnIsNegatedTwice) {
  const Model model = Parse("g (float[3] x) => (y, z) { y = Dropout(x) z = Abs(x) }");
  EXPECT_THAT(OpsOf(Verified(model, Target::Builtin("ncnn")).graph), ElementsAre("Abs", "Neg"));
}

// Each row is a difference between a vendor's document and its code.
TEST(VendorsCode, IsWhatTheTargetsFollow) {
  for (const auto& [name, text, why] : std::initializer_list<std::array<const char*, 3>>{
           {"tensorrt-8.4", "g (float[4] x) => (y, i) <int64[1] k = {2}> { y, i = TopK<largest = 0>(x, k) }",
            "'largest' is 0"},
           {"tensorrt-8.4",
            "g (float[4] x, int64[1,1] i, float[1] u) => (y) { y = ScatterND<reduction = \"add\">(x, i, u) }",
            "'reduction' is add"},
           {"tensorrt-8.4", "g (float[1,1,4] x) => (y) { y = GlobalLpPool<p = 3>(x) }", "'p' is 3"},
           {"tensorrt-8.4", "g (float[1,1,4] x) => (y) { y = AveragePool<kernel_shape = [3], pads = [1, 0]>(x) }",
            "or 1 more"},
           {"tensorrt-8.4", "g (float[1,1,4] x) => (y) { y = AveragePool<kernel_shape = [3], pads = [0, 1]>(x) }", ""},
           {"tensorrt-8.4", "g (float[2,2] x) => (y) { y = Einsum<equation = \"Ij->I\">(x) }", "capital"},
           {"tensorrt-8.4", "g (float[1,2] x, int64[3,2] i, float[3,2] u) => (y) { y = ScatterElements(x, i, u) }",
            "longer"},
           {"tensorrt-8.4", "g (int8[2] x) => (y) <float s = {1}> { y = DequantizeLinear(x, s) }",
            "'x_zero_point' must be given"},
           {"tensorrt-8.4",
            "g (float[1,1,1,1] x) => (y) <int64[4] s = {2, 1, 1, 1}> { y = Resize<mode = \"linear\">(x, \"\", \"\", s) "
            "}",
            "last three axes"},
           {"tensorrt-8.4",
            "g (int64 n, float x) => (y) { y = Loop(n, \"\") <body = b (int64 i, bool c) => (bool d, float s) { d = "
            "Identity(c) s = Neg(x) }> }",
            ""},
           {"tensorrt-8.4",
            "g (int64 n, bool go, float x) => (y) { y = Loop(n, go) <body = b (int64 i, bool c) => (bool d, float s) { "
            "d = Not(c) s = Neg(x) }> }",
            "whole trip count"},
           {"tensorrt-10.15", "g (float[1,1,2,2] x) => (y) { y = Attention(x, x, x) }", "input 0 is float32"},
           {"coreml", "g (float[2,0] x) => (y) { y = Relu(x) }", "must not be empty"},
           {"coreml", "g (int64[2] x) => (y) { y = Div(x, x) }", "input 0 is int64"},
           {"coreml", "g (float[2] x) => (y) { y = Concat<axis = 0>(x) }", "two parts"},
           {"coreml", "g (float[2] x) => (y) <float b = {1}> { y = Clip(x, b, b) }", "must differ"},
           {"coreml", "g (float[2,2] x) => (y) { y = Shape<end = 2>(x) }", "axes of the input"},
           {"coreml", "g (float[2,2] x) => (y) <int64[4] p = {0, 2, 0, 0}> { y = Pad<mode = \"reflect\">(x, p) }",
            "less than"},
           {"coreml", "g (float[2,2] x) => (y) <int64[4] p = {0, 1, 0, 0}> { y = Pad<mode = \"reflect\">(x, p) }", ""},
           {"coreml", "g (float[1,2,2] x) => (y) <float[2] s = {1, 2}> { y = PRelu(x, s) }", "[C,1,1]"},
           {"coreml", "g (float[n,2] x) => (y) <int64[1,1] i = {0}> { y = GatherND(x, i) }", "that are indexed"},
           {"coreml", "g (float[1,1,3] x) => (y) <float[1,1,2] w = {1, 2}> { y = ConvTranspose<pads = [0, 1]>(x, w) }",
            "all pads"},
           {"coreml",
            "g (float[1,1,4,4] x) => (y) <float[4] s = {1, 1, 1.5, 1.5}> { y = Resize<mode = \"linear\">(x, \"\", s) }",
            "whole numbers"},
           {"coreml",
            "g (float[1,1,4,4] x) => (y) <float[4] s = {1, 1, 0.5, 0.25}> { y = Resize<mode = \"linear\">(x, \"\", s) "
            "}",
            ""},
           {"tensorrt-10.15", "g (float16[1,1,2,6] x) => (y) { y = Attention(x, x, x) }", "a multiple of 8"},
           {"tensorrt-10.15", "g (float16[1,1,2,8] x) => (y) { y = Attention(x, x, x) }", ""},
           {"opencv-4.14", "g (float[2,2] x) => (y) <float[2] c = {1, 2}> { y = Add(x, c) }", "rank 1"},
           {"opencv-4.14", "g (float[2,2,1,1] x) => (y) <float[2,1,1] w = {1, 2}> { y = MatMul(x, w) }", "batch axes"},
           {"mnn-3.6", "g (float[2] x) => (y) <float a = {1}, float b = {0}> { y = Clip(x, a, b) }", "exceed"},
           {"mnn-3.6", "g (bool[2] c, float[2,2] a, float[2,1] b) => (y) { y = Where(c, a, b) }", "last input"},
           {"mnn-3.6", "g (float[2] x) => (y) <int64[1] a = {-3}, int64[1] b = {2}> { y = Slice(x, a, b) }",
            "no start"},
           {"ncnn", "g (float[2] x) => (y) { y = Max(x, x, x) }", "two inputs"},
           {"ncnn", "g (float[2] x) => (y) <float n = {3}> { y = Pow(x, n) }", "not whole"},
           {"qnn", "g (float[2,1] x) => (y) { y = LogSoftmax(x) }", "must not be 1"},
           {"qnn", "g (float[2,2] x) => (y) { y = LayerNormalization<axis = 0>(x, x) }", "the last"},
           {"qnn", "g (float[1,1,4,4] x) => (y) <float[4] s = {1, 1, 0.5, 0.5}> { y = Resize(x, \"\", s) }",
            "multiple"},
           {"qnn", "g (bool[2] x) => (y) <int64[1,1] i = {0}> { y = GatherND(x, i) }", "input 0 is bool"},
           {"qnn", "g (float[2] x) => (y) { y = SimplifiedLayerNormalization(x, x) }", ""},
           {"litert", "g (float[2,1] a, float[1,2] b) => (y) { y = Mul(a, b) }", "as large as"},
           {"litert", "g (float[2] a, float[1,1] b) => (y) { y = Mul(b, a) }", ""},
           {"litert", "g (bool[2] c, float[2] a, float b) => (y) { y = Where(c, a, b) }", "one shape"},
           {"litert", "g (bool[2] c, float[2] a) => (y) { y = Where(c, a, a) }", ""},
           {"webgpu", "g (float[2,3] x, float[1] w) => (y) { y = LayerNormalization(x, w) }", "normalised axes"},
           {"webgpu", "g (float[2,3] x, float[3] w) => (y) { y = LayerNormalization<axis = 0>(x, w) }",
            "normalised axes"},
           {"webgpu", "g (float[2,n] x, float[3] w) => (y) { y = LayerNormalization(x, w, w) }", ""},
           {"webgpu", "g (float[3] x, int64[2] i) => (y) { y = Gather(x, i) }", ""},
           {"webgpu", "g (int64[3] x, int64[2] i) => (y) { y = Gather(x, i) }", "forbidden type"},
       }) {
    const Graph graph = SharedToolkit().Inferred(Parse(text)).graph;
    const std::string found = Target::Builtin(name).WhyIllegal(graph.CallOf(graph.nodes().back())).value_or("");
    EXPECT_THAT(found, HasSubstr(why)) << text;
    EXPECT_EQ(found.empty(), *why == '\0') << text << found;
  }
}

}  // namespace
}  // namespace opexpand::test
