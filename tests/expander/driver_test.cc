#include <stdexcept>

#include <gmock/gmock.h>

#include "opexpand/formats/model_file.h"
#include "tests/support/support.h"

namespace opexpand {
namespace {

using test::ErrorOf;
using test::Mismatch;
using test::OpsOf;
using test::TensorOf;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class DriverTest : public testing::Test {
 protected:
  DriverTest() {
    for (const char* op : {"test.A", "test.B"}) toolkit.rules().Declare(op).Input("x").Output("y");
  }

  Rule& Add(const char* op, const char* name, Value (*formula)(Emitter&, Value)) {
    return toolkit.rules().Add(op, name, [formula](Emitter& e, const Op& node) { return formula(e, node.Input(0)); });
  }

  Model Parse(const std::string& graph) const {
    return toolkit.Parse(R"(<ir_version: 10, opset_import: ["" : 18, "test" : 1]>)" + graph);
  }

  Rewritten Rewrite(const std::string& graph, const RewriteOptions& options = {}) const {
    return toolkit.Rewrite(Parse(graph), Target::Builtin("core"), options);
  }

  const std::string one_node = "g (float[n,3] x) => (float[n,3] y) { [mine] y = test.A(x) }";
  Toolkit toolkit;
};

TEST_F(DriverTest, TakesTheFirstRuleThatEndsInLegalNodes) {
  Add("test.A", "declines", [](Emitter&, Value) -> Value { Decline("not today"); });
  Add("test.A", "dead-end", [](Emitter& e, Value x) { return e.Emit("test.B", {e.Cos(x)}); });
  Add("test.A", "works", [](Emitter& e, Value x) { return e.Relu(x); });
  Add("test.A", "late", [](Emitter& e, Value x) { return e.Exp(x); });
  const Graph graph = Rewrite(one_node).model.graph;
  ASSERT_THAT(OpsOf(graph), ElementsAre("Max"));
  const Node& node = graph.nodes().front();
  EXPECT_EQ(node.name, "mine/works/Max_0");
  EXPECT_EQ(node.origin->node, "mine");
  EXPECT_THAT(node.origin->rule, testing::StartsWith("test.A/works > Relu/"));
  EXPECT_EQ(graph.value(node.outputs[0]).name, "y");
}

TEST_F(DriverTest, APreferredRuleGoesBeforeABuiltInOne) {
  Add("Relu", "halves", [](Emitter& e, Value x) { return (x + e.Abs(x)) / 2; }).Preferred();
  EXPECT_THAT(OpsOf(Rewrite("g (float[2] x) => (float[2] y) { y = Relu(x) }").model.graph),
              ElementsAre("Abs", "Add", "Div"));
}

TEST_F(DriverTest, ListsEachRuleAndWhyItFailed) {
  Add("test.A", "declines", [](Emitter&, Value) -> Value { Decline("not today"); });
  Add("test.A", "throws", [](Emitter&, Value) -> Value { throw std::runtime_error("oops"); });
  Add("test.A", "retypes", [](Emitter& e, Value x) { return e.Cast(x, DType::kInt32); });
  Add("test.A", "rough", [](Emitter&, Value x) { return x; }).Approximate("to 1%");
  Add("test.A", "circles", [](Emitter& e, Value x) { return e.Emit("test.B", {x}); });
  Add("test.B", "circles", [](Emitter& e, Value x) { return e.Emit("test.A", {x}); });
  EXPECT_THAT(ErrorOf([&] { Rewrite(one_node); }),
              AllOf(HasSubstr("'mine' (test.A)"), HasSubstr("test.A/declines: not today"),
                    HasSubstr("test.A/throws: threw: oops"), HasSubstr("test.A/retypes: returned int32[n,3]"),
                    HasSubstr("--allow-approximate"), HasSubstr("leads back to itself")));
  EXPECT_THAT(OpsOf(Rewrite(one_node, {.partial = true}).model.graph), ElementsAre("test.A"));
  EXPECT_TRUE(Rewrite(one_node, {.lowering = {.allow_approximate = true}}).model.graph.nodes().empty());
}

TEST_F(DriverTest, AFailureThatACycleCausedIsNotRemembered) {
  Add("test.A", "through-b", [](Emitter& e, Value x) { return e.Emit("test.B", {x}); });
  Add("test.A", "direct", [](Emitter& e, Value x) { return e.Exp(x); });
  Add("test.B", "through-a", [](Emitter& e, Value x) { return e.Emit("test.A", {x}); });
  const Rewritten result = Rewrite("g (float[2] x) => (float[2] z) { y = test.A(x) z = test.B(y) }");
  EXPECT_THAT(OpsOf(result.model.graph), ElementsAre("Exp"));
}

TEST_F(DriverTest, ARuleThatNeverEndsMeetsTheLimits) {
  Add("test.A", "grows", [](Emitter& e, Value x) { return e.Slice(e.Emit("test.A", {e.Pad(x, 1, 0, 1)}), 1, 0, -1); });
  EXPECT_THAT(ErrorOf([&] { Rewrite(one_node); }), HasSubstr("can't be lowered"));
}

TEST_F(DriverTest, RulesThatMultiplyEachOtherMeetTheLimits) {
  const auto repeat = [&](const char* op, const char* inner) {
    toolkit.cpp_infer().Register(op, [](const Call& call, const ExpanderInfer&) { return Abstracts{call.Input(0)}; });
    toolkit.rules().Add(op, "repeats", [inner](Emitter& e, const Op& node) {
      Value x = node.Input(0);
      for (int i = 0; i < 1000; ++i) x = e.Emit(inner, {x});
      return x;
    });
  };
  repeat("test.A", "test.B");
  repeat("test.B", "Exp");
  EXPECT_THAT(ErrorOf([&] { Rewrite(one_node, {.opset = 18}); }), HasSubstr("nodes from repeated expansions"));
}

TEST_F(DriverTest, WhatFoldsIsLimitedInAll) {
  // Stands in for the kernels, and so spares the memory.
  int evaluated = 0;
  Context context = toolkit.context();
  context.evaluate = [&](const Call&) {
    ++evaluated;
    return std::vector{Tensor::FromInts({1})};
  };
  const Model model = Parse(
      "g () => (a, b, c) <float x = {1}, int64[1] s = {100000000}, int64[1] t = {100000001}, int64[1] u = {100000002}> "
      "{ a = Expand(x, s) b = Expand(x, t) c = Expand(x, u) }");
  const auto nothing = [](const Call&) { return std::optional<std::string>("illegal"); };
  EXPECT_THAT(OpsOf(Lower(model.graph, context, {.legality = nothing}).graph), ElementsAre("Expand"));
  EXPECT_EQ(evaluated, 2);
}

TEST_F(DriverTest, RegisteringANameTwiceGivesBothPlaces) {
  const RuleBody body = [](Emitter&, const Op& op) { return op.Input(0); };
  const int line = __LINE__;
  toolkit.rules().Add("test.A", "same", body);
  const std::string message = ErrorOf([&] { toolkit.rules().Add("test.A", "same", body); });
  EXPECT_THAT(message, AllOf(HasSubstr(Format("driver_test.cc:{}", line + 1)),
                             HasSubstr(Format("driver_test.cc:{}", line + 2))));
}

TEST_F(DriverTest, MixedTypesNeedTheFlag) {
  const std::string graph = "g (float[2] a, int32[2] b) => (float[2] y) { s = Add(a, b) y = Mul(s, b) }";
  EXPECT_THAT(ErrorOf([&] { Rewrite(graph); }), AllOf(HasSubstr("'s' (Add)"), HasSubstr("--implicit-casts")));
  const Model mended = Rewrite(graph, {.lowering = {.implicit_casts = true}}).model;
  EXPECT_EQ(mended.graph.node_count(), 3);
  const Feeds feeds = {{"a", TensorOf("[0.5, 1]")}, {"b", TensorOf("[2, -3]", DType::kInt32)}};
  EXPECT_EQ(Mismatch(test::RunModel(mended, feeds)[0], TensorOf("[5, 6]")), "");
}

TEST_F(DriverTest, ALegalConstantFoldsOnlyIfItDoesNotGrow) {
  const auto ops_for = [&](const char* op, int size) {
    return OpsOf(Rewrite(Format("g (float[1] x) => (float[{0}] y) <float[1] c = {{2}}, int64[1] s = {{{0}}}> "
                                "{{ big = {1}(c, s) y = Add(x, big) }}",
                                size, op))
                     .model.graph);
  };
  EXPECT_THAT(ops_for("Expand", 8), ElementsAre("Add"));
  EXPECT_THAT(ops_for("Expand", 100000), ElementsAre("Add", "Expand"));
  EXPECT_THAT(ops_for("Tile", 2000), ElementsAre("Add"));
  EXPECT_THAT(ops_for("Tile", 100000), ElementsAre("Add", "Expand", "Reshape"));
}

TEST_F(DriverTest, AnInputWithADefaultIsNotAConstant) {
  EXPECT_THAT(OpsOf(Rewrite("g (float[1] x = {2}) => (float[1] y) { y = Exp(x) }").model.graph), ElementsAre("Exp"));
}

TEST_F(DriverTest, BoundsJustifyNoRewrite) {
  Model model = Parse("g (float[n] x) => (int64[1] y) <int64[1] most = {8}> { s = Shape(x) y = Max(s, most) }");
  SetDims(model, {{"n", {1, 8}}});
  EXPECT_THAT(OpsOf(toolkit.Rewrite(model, Target::Builtin("core")).model.graph), ElementsAre("Max", "Shape"));
}

TEST_F(DriverTest, NodesThatNothingNeedsBlockNothing) {
  const Rewritten result = Rewrite("g (float[2] x) => (float[2] y) { unused = test.B(x) y = Exp(x) }");
  EXPECT_THAT(OpsOf(result.model.graph), ElementsAre("Exp"));
}

TEST_F(DriverTest, NamesTheProducerOfAnUnknownRank) {
  EXPECT_THAT(ErrorOf([&] { Rewrite("g (float[2] x) => (float[2] y) { [odd] t = test.Unknown(x) y = Hardmax(t) }"); }),
              HasSubstr("unknown after node 'odd' (test.Unknown)"));
}

TEST_F(DriverTest, RewritingAResultChangesNothing) {
  const Model block = toolkit.Load("examples/transformer_block.onnxtxt");
  for (const char* name : {"core", "onnx"}) {
    const std::string once = ModelText(toolkit.Rewrite(block, Target::Builtin(name), {.opset = 13}).model);
    const Rewritten again = toolkit.Rewrite(toolkit.Parse(once), Target::Builtin(name), {.opset = 13});
    EXPECT_EQ(ModelText(again.model), once) << name;
  }
}

TEST_F(DriverTest, AUsersPatternFusesWhereTheTargetHasItsOp) {
  toolkit.patterns().Add(
      "a", [](Emitter& e, Value x) { return x + e.Sin(x); }, [](Emitter& e, Value x) { return e.Emit("test.A", {x}); });
  Add("test.A", "formula", [](Emitter& e, Value x) { return x + e.Sin(x); });
  const Model model = Parse("g (float[n] x) => (float[n] y) { s = Sin(x) y = Add(s, x) }");
  Target target = Target::Builtin("core");
  EXPECT_THAT(toolkit.Rewrite(model, target).fusions, testing::IsEmpty());
  target.Keep("test.A");
  const Rewritten result = toolkit.Rewrite(model, target);
  EXPECT_THAT(OpsOf(result.model.graph), ElementsAre("test.A"));
  ASSERT_EQ(result.fusions.size(), 1);
  EXPECT_THAT(result.fusions[0].nodes, ElementsAre("s", "y"));
}

TEST_F(DriverTest, APatternSeesThroughDefaultsAndNegativeAxes) {
  toolkit.patterns().Add(
      "a",
      [](Emitter& e, Value x) {
        return e.Emit("Softmax", {x}, {{"axis", -1}}) * e.ReduceSum(e.Emit("Elu", {x}), {-1});
      },
      [](Emitter& e, Value x) { return e.Emit("test.A", {x}); });
  Add("test.A", "formula", [](Emitter&, Value x) { return x * x; });
  Target target = Target::Builtin("onnx");
  target.Keep("test.A");
  const auto fusions = [&](std::string_view softmax, std::string_view elu, int axis) {
    const std::string text = Format(
        "g (float[2,3] x) => (float[2,3] y) <int64[1] axes = {{{}}}> "
        "{{ s = {}(x) u = {}(x) r = ReduceSum(u, axes) y = Mul(s, r) }}",
        axis, softmax, elu);
    return toolkit.Rewrite(Parse(text), target).fusions.size();
  };
  EXPECT_EQ(fusions("Softmax", "Elu", -1), 1);
  EXPECT_EQ(fusions("Softmax<axis = 1>", "Elu<alpha = 1.0>", 1), 1);
  EXPECT_EQ(fusions("Softmax<axis = 0>", "Elu", 1), 0);
  EXPECT_EQ(fusions("Softmax", "Elu<alpha = 2.0>", 1), 0);
  EXPECT_EQ(fusions("Softmax", "Elu", -2), 0);
}

}  // namespace
}  // namespace opexpand
