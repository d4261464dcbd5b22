#include "opexpand/formats/model_file.h"

#include <cmath>

#include "tests/formats/protos.h"

namespace opexpand::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using ModelFile = FileTest;

std::string Wiring(const onnx::GraphProto& graph) {
  Strings nodes;
  for (const auto& node : graph.node()) {
    nodes.push_back(Format("{}={}({})", Join(node.output(), ","), node.op_type(), Join(node.input(), ",")));
  }
  return Join(nodes, " ");
}

TEST_F(ModelFile, KeepsWhatItDoesNotUnderstand) {
  onnx::ModelProto source = ProtoOf(R"(
    <ir_version: 10, opset_import: ["": 21, "local": 3, "unused": 2], producer_name: "p", producer_version: "1",
     domain: "d", model_version: 4, doc_string: "about", metadata_props: ["key": "value"]>
    g (float[n,2] "a \"b\" 名") => (float[rows,2] y) <float[n,2] t> {
      [first] t = local.Unknown <ints = [1, 2], text = "x"> ("a \"b\" 名", "", w)
      y = local.Other (t)
    })");
  onnx::GraphProto& graph = *source.mutable_graph();
  onnx::TensorProto& weight = *graph.add_initializer();
  weight.set_name("w");
  weight.set_data_type(onnx::TensorProto::FLOAT8E5M2);
  weight.set_raw_data("\x3c");
  weight.set_doc_string("of the weight");
  graph.set_doc_string("of the graph");
  graph.mutable_input(0)->set_doc_string("of the input");
  graph.mutable_input(0)->mutable_type()->set_denotation("IMAGE");
  graph.mutable_output(0)->set_doc_string("of the output");
  graph.mutable_value_info(0)->set_doc_string("of the value");
  graph.mutable_node(0)->set_doc_string("of the node");
  onnx::AttributeProto& level = *graph.mutable_node(graph.node_size() - 1)->add_attribute();
  level.set_name("level");
  level.set_type(onnx::AttributeProto::INT);
  level.set_i(3);
  level.set_doc_string("of the attribute");
  graph.mutable_node(0)->add_metadata_props()->set_key("stack");
  EXPECT_EQ(Written(Loaded(source)).SerializeAsString(), source.SerializeAsString());
}

TEST_F(ModelFile, SortsNodesAndTakesMinusOneForADynamicDim) {
  const onnx::ModelProto written =
      Written(Parse("g (float[-1] x) => (float[-1] y) <float[7,7] t> { y = Neg(t) t = Abs(x) }"));
  EXPECT_EQ(Wiring(written.graph()), "t=Abs(x) y=Neg(t)");
  EXPECT_FALSE(written.graph().input(0).type().tensor_type().shape().dim(0).has_dim_value());
  EXPECT_EQ(written.graph().value_info(0).type().tensor_type().shape().dim_size(), 1);
}

TEST_F(ModelFile, AnInitializerIsADefaultFromIrVersion4) {
  const std::string graph = "g (float x, float w = {2}) => (float y) { y = Mul(x, w) }";
  EXPECT_EQ(Written(Parse(WithHeader(graph, 8, 3))).graph().input_size(), 1);
  const Model model = Parse(WithHeader(graph, 9, 4));
  EXPECT_FALSE(model.graph.value(model.graph.inputs.at(1).value).abstract.constant);
  const onnx::ModelProto written = Written(model);
  EXPECT_EQ(written.graph().input(1).name(), written.graph().initializer(0).name());
}

TEST_F(ModelFile, InterfaceNamesWinAndTwinsGetAnIdentity) {
  Model model = Parse("g (float x) => (float y, float x) { t = Neg(x) u = Abs(t) y = Neg(u) }");
  Graph& graph = model.graph;
  graph.value(graph.node(0).outputs[0]).name = "y";
  graph.value(graph.node(1).outputs[0]).name = "";
  graph.node(1).name = "abs";
  graph.AddOutput(graph.outputs[0].value, "twin");
  graph.AddOutput(graph.inputs[0].value, "copy");
  EXPECT_EQ(Wiring(Written(model).graph()), "y_n1=Neg(x) abs=Abs(y_n1) y=Neg(abs) twin=Identity(y) copy=Identity(x)");
}

TEST_F(ModelFile, SubgraphsCaptureThroughEveryLevelAndShadowNothing) {
  const Model model = Parse(R"(g (bool c, float x) => (float y, float t) {
    y = If(c) <then_branch = a () => (float t) { t = If(c) <then_branch = aa () => (float late) {},
                                                            else_branch = ab () => (float k) <float k = {7}> {}> },
               else_branch = b () => (float x) {}>
    late = Neg(x)
    t = Abs(x)
  })");
  const Model back = Loaded(Written(model));
  EXPECT_EQ(RunModel(back, {{"c", TensorOf("true", DType::kBool)}, {"x", TensorOf("3")}})[0].DoubleAt(0), -3);
  EXPECT_EQ(RunModel(back, {{"c", TensorOf("false", DType::kBool)}, {"x", TensorOf("3")}})[0].DoubleAt(0), 3);
}

TEST_F(ModelFile, InlinesFunctionsWithTheirOwnOpsetsAndDefaults) {
  const Model model =
      Parse(WithHeader(R"(g (float[2] x) => (float[1,2] y, float[2] same) { y, same = local.Outer <k = 3.0> (x) }
    <domain: "local", opset_import: ["": 11, "local": 1]>
    Outer <k> (a, limit) => (b, a) { s = local.Scale <by: float = @k> (a)  t = local.Scale (s)  c = Clip(t, limit)
                                     b = Unsqueeze <axes = [0]> (c) }
    <domain: "local", opset_import: ["": 13]>
    Scale <by: float = 10.0> (a) => (b) { f = Constant <value_float: float = @by> ()  b = Mul(a, f) })"));
  const std::vector<Tensor> results = RunModel(model, {{"x", TensorOf("[1, -2]")}});
  EXPECT_EQ(Mismatch(results[0], TensorOf("[[30, -60]]")), "");
  EXPECT_EQ(Mismatch(results[1], TensorOf("[1, -2]")), "");
  EXPECT_EQ(Written(model).functions_size(), 0);
}

TEST_F(ModelFile, DensifiesSparseInitializers) {
  onnx::ModelProto proto = ProtoOf(
      WithHeader("g () => (float[2,2] y) <float[2] w = {5, 6}, int64[2,2] i = {0, 1, 1, 0}> { y = Identity(w) }"));
  onnx::SparseTensorProto& sparse = *proto.mutable_graph()->add_sparse_initializer();
  *sparse.mutable_values() = proto.graph().initializer(0);
  *sparse.mutable_indices() = proto.graph().initializer(1);
  *sparse.mutable_dims() = sparse.indices().dims();
  proto.mutable_graph()->clear_initializer();
  EXPECT_THAT(RunModel(Loaded(proto), {})[0].ToDoubles(), ElementsAre(0, 5, 6, 0));
  sparse.mutable_indices()->set_int64_data(1, 2);
  EXPECT_THAT(ErrorOf([&] { Loaded(proto); }), HasSubstr("initializer 'w': has the index 2"));
}

TEST_F(ModelFile, BoundsAndOriginsReadBack) {
  Model model = Parse("g (float[seq] x) => (float[seq] y) { y = Neg(x) }");
  SetDims(model, {{"seq", {1, 512}}});
  model.graph.node(0).origin = std::make_shared<const Origin>("ln", "LayerNormalization", "two-pass");
  const Model back = Loaded(Written(model));
  EXPECT_EQ(back.bounds, model.bounds);
  EXPECT_EQ(back.graph.node(0).origin->rule, "two-pass");
  EXPECT_EQ(Written(back).SerializeAsString(), Written(model).SerializeAsString());
}

TEST_F(ModelFile, TextKeepsEveryBitAndName) {
  Model model = Parse(
      R"(g (float["a b"] "float") => (float["a b"] "x\\\"y") { ["1 node"] "x\\\"y" = Elu <alpha = 0.123456789> ("float") })");
  const std::vector<double> values = {1.0 / 3, -0.0, 1e-45, 5e-324, 16777217, INFINITY, -INFINITY, NAN};
  for (const DType dtype : kComputeTypes.ToVector()) {
    model.graph.AddOutput(model.graph.AddConstant(Tensor::FromDoubles(dtype, {8}, values)), ToString(dtype));
  }
  const std::string text = ModelText(model);
  EXPECT_EQ(Written(Parse(text)).SerializeAsString(), Written(model).SerializeAsString()) << text;
  std::string windows = "\xEF\xBB\xBF# A comment.\r\n";
  for (const char letter : text) windows += letter == '\n' ? std::string("\r\n") : std::string(1, letter);
  WriteFile(Path("MODEL.ONNXTXT"), windows);
  EXPECT_EQ(ModelText(SharedToolkit().Load(Path("MODEL.ONNXTXT"))), text);
}

TEST_F(ModelFile, PicksTheIrVersionOfTheOpset) {
  for (const auto& [opset, ir_version] : {std::pair{11, 6}, {13, 7}, {17, 8}, {19, 9}, {22, 10}, {23, 11}, {25, 13}}) {
    EXPECT_EQ(Written(Parse("g (float x) => (float y) { y = Neg(x) }", opset)).ir_version(), ir_version);
  }
}

TEST_F(ModelFile, RefusesFilesThatAreNoModels) {
  const std::string whole = ProtoOf(WithHeader("g (float x) => (float y) { y = Neg(x) }")).SerializeAsString();
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "is empty"},
      {whole.substr(0, whole.size() / 2), "is not an ONNX model, or is cut short"},
      {"\x08\x07", "is not an ONNX model: it has no graph"},
      {"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"},
      {"PK\x03\x04rest", "is a ZIP archive or a pickle, such as a PyTorch checkpoint"},
      {"<ir_version: 8>", "looks like ONNX text"},
  };
  for (const auto& [bytes, cause] : cases) {
    WriteFile(Path("bad.onnx"), bytes);
    EXPECT_THAT(ErrorOf([&] { SharedToolkit().Load(Path("bad.onnx")); }), HasSubstr("bad.onnx: " + cause));
  }
  EXPECT_THAT(ErrorOf([&] { SharedToolkit().Load(Path("")); }), HasSubstr("is a folder"));
}

// Each function calls the next one `calls` times.
std::string CallTree(int depth, int calls) {
  std::string text = "g (float x) => (float y) { y = local.F0(x) }";
  for (int level = 0; level < depth; ++level) {
    text += Format(R"( <domain: "local"> F{} (t0) => (t{}) {{)", level, calls);
    for (int i = 0; i < calls; ++i) text += Format(" t{} = local.F{}(t{})", i + 1, level + 1, i);
    text += "}";
  }
  return text;
}

std::string NestedIfs(int depth) {
  if (depth == 0) return "g () => (float x) {}";
  return Format("g () => (float y) {{ y = If(c) <then_branch = {}, else_branch = g () => (float x) {{}}> }}",
                NestedIfs(depth - 1));
}

TEST(MalformedModel, IsRefusedWithItsCause) {
  const auto body = [](const std::string& nodes) { return "g (bool c, float x) => (float y) " + nodes; };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {body("{ t = Neg(y) y = Neg(t) }"), "a cycle through node"},
      {body("{ y = Neg(ghost) }"), "node 'y' (Neg): nothing produces its input 'ghost'"},
      {body("{ }"), "output 'y': nothing produces it"},
      {body("{ y = Neg(x) y = Abs(x) }"), "node 'y' (Abs): the name 'y' is defined twice"},
      {body("{ y = Add(x) }"), "lacks input 1"},
      {body("{ y = Neg(x, x) }"), "has 2 inputs"},
      {body("{ y = Concat <axis = 0> () }"), "lacks input 0"},
      {body("{ y = Max(x, , x) }"), "lacks input 1"},
      {body("{ y = Softmax <axis = 1.5> (x) }"), "attribute 'axis' is a float"},
      {body("{ y = Softmax <flatten = 1> (x) }"), "unknown attribute 'flatten'"},
      {body("{ y = Softmax <axis = 0, axis = 1> (x) }"), "attribute 'axis' twice"},
      {body("{ y = Squeeze <axes = [0]> (x) }"), "unknown attribute 'axes'"},
      {body("{ y = Gelu(x) }"), "is not in opset 18; it came with 20"},
      {body("{ y = Constant() }"), "exactly one attribute"},
      {body("<float[3] y = {1, 2}> {}"), "initializer 'y': float32[3] needs 12 bytes, but has 8"},
      {body("<float[-2] y = {1, 2}> {}"), "-2"},
      {"g (float[4000000000,4000000000] x) => (float x) {}", "input 'x'"},
      {"g (float[2] x = {1, 2}, float[2] x) => (float[2] x) {}", "defined twice"},
      {body("{ y = Neg <k = 99999999999999999999> (x) }"), "out of range"},
      {body("{ y = Neg(x"), "(line: 1 column: "},
      {body("{ y = local.F(x) } <domain: \"local\"> F (a) => (b) { b = local.F(a) }"), "function local.F is recursive"},
      {CallTree(40, 2), "exceeds the limit of 2000000 nodes"},
      {CallTree(100, 1), "functions nest deeper"},
      {body(NestedIfs(13).substr(std::string("g () => (float y) ").size())), "subgraphs nest deeper"},
      {NestedIfs(200), "brackets nest deeper"},
  };
  for (const auto& [graph, cause] : cases) {
    EXPECT_THAT(ErrorOf([&] { ParseModelText(WithHeader(graph), SharedToolkit().ops()); }), HasSubstr(cause)) << graph;
  }
}

}  // namespace
}  // namespace opexpand::test
