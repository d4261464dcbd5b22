// Target files, the limits that they state, the passes that meet their demands, and the preparation of models.
#include <gmock/gmock.h>

#include "opexpand/ir/walk.h"
#include "opexpand/surgery/interface.h"
#include "tests/support/support.h"

namespace opexpand::test {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

// Of the model's last node; empty if it is legal.
std::string WhyIllegal(const Target& target, const std::string& text) {
  const Graph graph = SharedToolkit().Inferred(Parse(text)).graph;
  return target.WhyIllegal(graph.CallOf(graph.nodes().back())).value_or("");
}

// Rewrites the prepared model, and checks the result against the original on ONNX Runtime.
Model Verified(const Model& original, const Model& prepared, const Target& target, const Feeds& frozen = {}) {
  Rewritten result = SharedToolkit().Rewrite(prepared, target);
  const Verification verification = SharedToolkit().Verify({original}, {result.model}, {.frozen_inputs = frozen});
  EXPECT_EQ(verification.verdict(), Verdict::kPassed) << ToString(verification);
  EXPECT_THAT(SharedToolkit().Rewrite(result.model, target).decisions, IsEmpty());
  return std::move(result.model);
}

Strings InputTypes(const Model& model) {
  Strings types;
  for (const GraphInput& input : model.graph.inputs) {
    types.push_back(Format("{} {}", model.graph.value(input.value).abstract, model.graph.value(input.value).name));
  }
  return types;
}

TEST(TargetFile, TheBuiltInOnesNameOnlyWhatExists) {
  for (const std::string& name : Target::BuiltinNames()) {
    EXPECT_EQ(ErrorOf([&] { TargetOf(std::string(Target::BuiltinText(name))); }), "") << name;
  }
}

TEST(TargetFile, AMistakeHasItsLineAndTheNearestName) {
  for (const auto& [toml, message] : std::map<std::string, std::string>{
           {"\nmax_rnak = 4", "mine.toml:2: unknown key 'max_rnak'; did you mean 'max_rank'?"},
           {"ops = [\n'Add',\n'Sofmax']", "mine.toml:3: unknown op 'Sofmax'; did you mean 'Softmax'?"},
           {"extends = 'qnm'", "mine.toml:1: unknown target 'qnm'; did you mean 'qnn'?"},
           {"[[allow]]\nops = 'Add'\ntypes = ['flaot32']", ":3: unknown type 'flaot32'; did you mean 'float32'?"},
           {"[[allow]]\nops = 'Conv'\nattributes.grop = 1", ":3: unknown Conv attribute 'grop'; did you mean 'group'?"},
           {"[[allow]]\nops = 'Gather'\ntensors.indics.min = 0", "did you mean 'indices'?"},
           {"[[allow]]\ntypes = 'bool'", ":1: [[allow]] needs the key 'ops'"},
           {"ops = ['Add']\nremove = ['Add']", ":2: Add is listed twice"},
           {"format = 2\nnew_key = 1", ":1: this opexpand reads only format 1"},
           {"format = '1'", ":1: format must be an integer"},
           {"extends = 'absent.TOML'", "there is no target file 'absent.TOML'"},
           {"opset = 99", "opset must be an integer from 11 to"},
           {"static_shapes = 'yes'", "static_shapes must be true or false"},
           {"\nops = [", "mine.toml:2: "},
           {"extends = 'absent.toml'", "there is no target file 'absent.toml'"},
       }) {
    EXPECT_THAT(ErrorOf([&] { TargetOf(toml); }), HasSubstr(message));
  }
}

TEST(TargetFile, ExtendsAFileBesideItButNotItself) {
  const std::string folder = ::testing::TempDir() + "opexpand_extends_";
  WriteFile(folder + "base.toml", "extends = 'qnn'\nremove = ['Relu']");
  WriteFile(folder + "top.toml", "extends = 'opexpand_extends_base.toml'\nops = ['Erf']");
  WriteFile(folder + "loop.toml", "extends = 'opexpand_extends_loop.toml'");
  const OpRegistry& ops = SharedToolkit().ops();
  const Target target = Target::Load(folder + "top.toml", ops);
  EXPECT_TRUE(target.Has(*ops.Get("Erf")) && target.Has(*ops.Get("Gelu")) && !target.Has(*ops.Get("Relu")));
  EXPECT_EQ(target.demands().max_rank, 5);
  EXPECT_THAT(ErrorOf([&] { Target::Load(folder + "loop.toml", ops); }), HasSubstr("in a circle"));
}

TEST(TargetLimits, EachKindIsChecked) {
  for (const auto& [name, text, why] : std::initializer_list<std::array<const char*, 3>>{
           {"tensorrt-8.4", "g (int64[2] x) => (y) { y = Add(x, x) }", ""},
           {"tensorrt-8.4", "g (int64[2] x) => (y) { y = ReduceSum(x) }", "input 0 is int64, not float32, float16"},
           {"tensorrt-8.4", "g (bool[2] c, int8[2] x) => (y) { y = Where(c, x, x) }", "input 1 is int8"},
           {"tensorrt-8.4", "g (float[1,1,4,4] x) => (y) { y = Conv(x, x) }", "input 'W' must be a constant"},
           {"tensorrt-8.4", "g (int32 x) => (y) { y = Range(x, x, x) }", ""},
           {"tensorrt-8.4", "g (float[2,3] x) => (y) { y = Flatten<axis=0>(x) }", "or else attribute 'axis' is 0"},
           {"tensorrt-8.4", "g (float[2,2] x) => (y) { y = Einsum<equation=\"ii->i\">(x) }", "diagonal"},
           {"tensorrt-10.15", "g (float[1,1,4] x) => (y) { y = MaxPool<kernel_shape=[2]>(x) }", "has rank 3, below 4"},
           {"tensorrt-10.15", "g (float[2] x) => (y, m) { y, m = LayerNormalization(x, x) }", "'Mean' must be absent"},
           {"rknn-2.3", "g (float[n,3] x) => (y) { y = Relu(x) }", "must have a fixed shape, not [n,3]"},
           {"rknn-2.3", "g (float[2,3] x) => (y) { y = LogSoftmax(x) }", "has a batch of 2, not 1"},
           {"qnn", "g (float[2] x) => (y) { y = LpNormalization<p=1>(x) }", "attribute 'p' is 1, not 2"},
           {"qnn", "g (float[2] x) => (y) <int64 i = {-1}> { y = Gather(x, i) }", "holds -1, below 0"},
           {"qnn", "g (float[2] x, int64 i) => (y) { y = Gather(x, i) }", ""},
           {"qnn", "g (float[1,1,1,1,1,1] x) => (y) { y = Relu(x) }", "must have a rank of at most 5"},
       }) {
    const std::string found = WhyIllegal(Target::Builtin(name), text);
    EXPECT_THAT(found, HasSubstr(why)) << text;
    EXPECT_EQ(found.empty(), *why == '\0') << found;
  }
}

TEST(TargetLimits, NotesAreOfTheOpsInUse) {
  const Model model = Parse("g (float[1,2,2] x) => (y) { y = IsNaN(x) }");
  EXPECT_THAT(Target::Builtin("qnn").NotesFor(model.graph),
              ElementsAre(HasSubstr("float16"), HasSubstr("IsNaN: it is")));
}

TEST(TargetLimits, DequantisedWeightsCountAsConstants) {
  const Model model = Parse(R"(g (float[1,1,2,2] x) => (float[1,1,2,2] y)
      <float s = {0.05}, uint8 z = {128}, uint8[1,1,1,1] w = {150}> {
    q = QuantizeLinear(x, s, z)
    a = DequantizeLinear(q, s, z)
    b = DequantizeLinear(w, s, z)
    y = Conv(a, b)
  })",
                            13);
  EXPECT_THAT(OpsOf(Verified(model, model, Target::Builtin("tensorrt-8.4")).graph),
              ElementsAre("Conv", "DequantizeLinear", "QuantizeLinear"));
}

TEST(Fit, MergesAxesAroundEachKindOfOp) {
  const Target target = TargetOf("extends = 'onnx'\nmax_rank = 4");
  for (const char* batch : {"2", "n"}) {
    for (const char* nodes : {
             "b = Transpose<perm=[0,1,3,2,4,5]>(a)",
             "b = Transpose<perm=[0,5,3,1,4,2]>(a)",
             "c = Tanh(a) d = Mul(c, k) b = Add(d, a)",
             "c = ReduceMean(a, two) b = Sub(a, c)",
             "c = Softmax<axis=3>(a) b = ReduceSum<keepdims=0>(c, two)",
             "c, d = Split<axis=4, num_outputs=2>(a) b = Concat<axis=1>(d, c)",
             "c = Slice(a, one, two, two) s = Shape(a) b = Expand(c, s)",
             "c = Unsqueeze(a, one) d = Neg(c) b = Squeeze(d, one)",
         }) {
      SCOPED_TRACE(Format("{} at batch {}", nodes, batch));
      const Model model = Parse(Format(R"(g (float[{0},72] x) => (float[{0},?] y)
          <int64[6] six = {{0,2,3,1,4,3}}, int64[2] flat = {{0,-1}}, int64[1] one = {{1}}, int64[1] two = {{2}},
           float[3] k = {{1,2,3}}> {{ a = Reshape(x, six) {1} y = Reshape(b, flat) }})",
                                       batch, nodes));
      const Model result = Verified(model, model, target);
      for (const GraphValue& value : result.graph.values()) EXPECT_LE(value.abstract.shape.rank(), 4);
    }
  }
}

TEST(Fit, RefusesAnInputAboveTheRank) {
  const Model model = Parse("g (float[2,2,2,2,2,2] x) => (y) { y = Relu(x) }");
  EXPECT_THAT(ErrorOf([&] { SharedToolkit().Rewrite(model, Target::Builtin("qnn")); }), HasSubstr("rank of at most 5"));
}

TEST(Fit, MakesBroadcastsExplicit) {
  const Model model = Parse(R"(g (float[n,1] x, float[1,m] z, float[?] u, float[1] v) => (y, w) <float k = {2}> {
    a = Add(x, z)
    c = Less(a, k)
    y = Where(c, x, a)
    w = Mul(u, v)
  })");
  const Model result = Verified(model, model, TargetOf("extends = 'onnx'\nexplicit_broadcasts = true"));
  for (const Node& node : result.graph.nodes()) {
    if (node.op.name() == "Expand" || node.op.name() == "Shape") continue;
    const Call call = result.graph.CallOf(node);
    for (const Abstract* input : call.inputs) EXPECT_EQ(ToString(input->shape), ToString(call.Output(0).shape));
  }
}

constexpr const char* kWideModel = R"(g (int64[n] i, double[n] x, bool c) => (int64[?] j, double[n] y)
    <int64 k = {3}, int64[1] from = {1}, int64[1] to = {9223372036854775807}, double h = {0.5}> {
  a = Mul(i, k)
  j = Slice(a, from, to)
  s = Shape(i)
  b = If<then_branch=t () => (double[n] p) { p = Mul(x, h) }, else_branch=e () => (double[n] q) { q = Neg(x) }>(c)
  y = Reshape(b, s)
})";

TEST(Fit, KeepsWideTypesOnlyWhereTheInterfaceOrOnnxDemands) {
  const Model model = Parse(kWideModel);
  const Model result = Verified(model, model, TargetOf("extends = 'onnx'\nforbidden_types = ['int64', 'float64']"));
  EXPECT_EQ(InputTypes(result), InputTypes(model));
  ForEachNode(result.graph, [](const Graph& owner, const Node& node) {
    if (node.op.name() == "Cast" || node.op.name() == "Shape") return;
    EXPECT_EQ(BitWidth(owner.value(node.outputs[0]).abstract.dtype), 32) << owner.Describe(node);
  });
}

void Convert(Model& model, const TypeMap& types) {
  model = SharedToolkit()
              .RewriteModel({model}, {.fit = {.target = "onnx", .preparation = {.conversions = types}}})
              .rewritten.model;
}

TEST(Fit, WarnsOfNumbersThatTheBackendNarrows) {
  const auto warnings = [](const char* target, const char* node) {
    const Model model = Parse(Format("g (int64[2] i, float[5] x) => (y) {{ y = {} }}", node), 13);
    return SharedToolkit().Rewrite(model, Target::Builtin(target)).warnings;
  };
  EXPECT_THAT(warnings("tensorrt-8.4", "Mul(i, i)"), ElementsAre(HasSubstr("narrows int64 to int32")));
  EXPECT_THAT(warnings("tensorrt-8.4", "Gather(x, i)"), IsEmpty());
  EXPECT_THAT(warnings("core", "Mul(i, i)"), IsEmpty());
}

TEST(Prepare, ConvertsWeightsInputsAndOutputs) {
  const Model original = Parse(kWideModel);
  Model model = original;
  Convert(model, {{DType::kInt64, DType::kInt32}, {DType::kFloat64, DType::kFloat32}});
  const Model result = Verified(original, model, Target::Builtin("onnx"));
  EXPECT_THAT(InputTypes(result), ElementsAre("int32[n] i", "float32[n] x", "bool[] c"));
  EXPECT_EQ(result.graph.outputs[0].declared.dtype, DType::kInt32);
}

TEST(Prepare, RefusesAValueThatDoesNotFit) {
  const auto error = [](const char* text, const TypeMap& types) {
    Model model = Parse(text);
    return ErrorOf([&] { Convert(model, types); });
  };
  EXPECT_THAT(error("g (int64 x) => (y) <int64 k = {3000000000}> { y = Add(x, k) }", {{DType::kInt64, DType::kInt32}}),
              HasSubstr("'k' holds 3000000000, which does not fit int32"));
  EXPECT_THAT(error("g (float x) => (y) { y = Neg(x) }", {{DType::kFloat32, DType::kInt32}}),
              HasSubstr("can't convert"));
}

TEST(Prepare, KeepsAScaleThatFloat16WouldLose) {
  Model model = Parse("g (int32[1] x) => (float[1] y) <float s = {1e-8}> { y = DequantizeLinear(x, s) }");
  Convert(model, {{DType::kFloat32, DType::kFloat16}});
  const Tensor y = test::RunModel(model, {{"x", TensorOf("[300000000]", DType::kInt32)}})[0];
  EXPECT_EQ(test::Mismatch(y, TensorOf("[3]", DType::kFloat16)), "");
}

TEST(Prepare, FixesShapesAndFreezesInputs) {
  const Model original = Parse(kWideModel);
  Model model = original;
  EXPECT_THAT(ErrorOf([&] { FixInputShape(model, "i", {2, 2}); }), HasSubstr("has shape [n], which can't be [2,2]"));
  EXPECT_THAT(ErrorOf([&] { FreezeInput(model, "c"); }), HasSubstr("has no default"));
  FixInputShape(model, "i", {4});
  const Tensor no = TensorOf("false", DType::kBool);
  FreezeInput(model, "c", no);
  const Model result = Verified(original, model, Target::Builtin("onnx"), {{"c", no}});
  EXPECT_THAT(InputTypes(result), ElementsAre("int64[4] i", "float64[4] x"));
  EXPECT_THAT(OpsOf(result.graph), Contains("Neg"));
  EXPECT_THAT(OpsOf(result.graph), Not(Contains("If")));
}

TEST(Prepare, CutsAtNamedTensors) {
  const Model original = Parse(R"(g (float[n,4] x, float[1] unused) => (y) {
    left, right = Split<axis=1, num_outputs=2>(x)
    sum = Add(left, right)
    y = Sqrt(sum)
  })");
  const auto cut = [&](const Strings& from, const Strings& to) {
    Model model = original;
    CutModel(model, from, to, SharedToolkit().infer());
    return model;
  };
  const Model middle = cut({"left"}, {"sum"});
  EXPECT_THAT(InputTypes(middle), ElementsAre("float32[n,4] x", "float32[n,2] left"));
  const Feeds inputs = {{"x", TensorOf("[[1, 2, 3, 4]]")}, {"left", TensorOf("[[10, 20]]")}};
  EXPECT_EQ(Mismatch(RunModel(middle, inputs)[0], TensorOf("[[13, 24]]")), "");
  EXPECT_THAT(InputTypes(cut({"sum"}, {})), ElementsAre("float32[n,2] sum"));
  EXPECT_THAT(ErrorOf([&] { cut({"rigth"}, {}); }), HasSubstr("did you mean 'right'?"));
  EXPECT_THAT(ErrorOf([&] { cut({"sum"}, {"left"}); }), HasSubstr("no output depends on 'sum'"));
}

}  // namespace
}  // namespace opexpand::test
