// Passes that a user adds, and through them the Rewriter.
#include <gmock/gmock.h>

#include "tests/support/support.h"

namespace opexpand::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr std::string_view kBranches = R"(g (float[2] x, bool c) => (float[2] y) {
  a = Abs(x)
  y = If(c) <then_branch = t () => (float[2] p) { p = Abs(a) }, else_branch = e () => (float[2] q) { q = Neg(a) }> })";

Model ParseWith(const Toolkit& toolkit, std::string_view graph) {
  return toolkit.Parse(Format(R"(<ir_version: 10, opset_import: ["" : 20]> {})", graph));
}

Tensor Result(const Toolkit& toolkit, const Model& model, bool condition) {
  const Feeds feeds = {{"x", TensorOf("[-3, 2]")}, {"c", TensorOf(condition ? "true" : "false", DType::kBool)}};
  return toolkit.Compile(model).Run(feeds)[0];
}

PassRegistry::Body ExpandingAbs(const RuleBody& body) {
  return [body](Rewriter& rewriter, const Target&) {
    for (NodeId id = 0; id < rewriter.graph().node_count(); ++id) {
      if (rewriter.node(id).op.name() == "Abs") rewriter.Expand(id, "mine", body);
    }
  };
}

TEST(Pipeline, AUsersPassReachesSubgraphsAndIsLegalisedWhereverItRuns) {
  Strings places = PassRegistry::BuiltinNames();
  places.emplace_back();
  for (const std::string& before : places) {
    SCOPED_TRACE(before);
    Toolkit toolkit;
    const auto by_relu = [](Emitter& e, const Op& op) { return e.Relu(op.Input(0)) + e.Relu(-op.Input(0)); };
    toolkit.passes().Add("no-abs", ExpandingAbs(by_relu), before);
    const Model result = toolkit.Rewrite(ParseWith(toolkit, kBranches), Target::Builtin("core")).model;
    EXPECT_THAT(OpsOf(result.graph), AllOf(Not(Contains("Abs")), Not(Contains("Relu"))));
    EXPECT_THAT(result.graph.node(0).origin->rule, HasSubstr("Abs/mine"));
    EXPECT_EQ(Mismatch(Result(toolkit, result, true), TensorOf("[3, 2]")), "");
    EXPECT_EQ(Mismatch(Result(toolkit, result, false), TensorOf("[-3, -2]")), "");
  }
}

TEST(Pipeline, EditsOfAllKindsCombine) {
  Toolkit toolkit;
  toolkit.passes().Add("edit", [](Rewriter& rewriter, const Target&) {
    // Sqrt goes, Floor gets a Neg in front, and Exp becomes a product.
    rewriter.Expand(2, "double", [](Emitter&, const Op& op) { return op.Input(0) * 2; });
    rewriter.Forward(rewriter.node(0).outputs[0], rewriter.node(0).inputs[0]);
    Node floor = rewriter.node(1);
    const ValueId negated = rewriter.AddValue({});
    rewriter.Infer(
        rewriter.Insert({.op = rewriter.context().ops.Get("Neg"), .inputs = floor.inputs, .outputs = {negated}}));
    floor.inputs = {negated};
    rewriter.Replace(1, floor);
  });
  const Model model = ParseWith(toolkit, "g (float[2] x) => (float[2] y) { a = Sqrt(x) b = Floor(a) y = Exp(b) }");
  const Model result = toolkit.Rewrite(model, Target::Builtin("onnx")).model;
  EXPECT_THAT(OpsOf(result.graph), ElementsAre("Floor", "Mul", "Neg"));
  EXPECT_EQ(Mismatch(toolkit.Compile(result).Run({{"x", TensorOf("[-3.5, 2.5]")}})[0], TensorOf("[6, -6]")), "");
}

TEST(Pipeline, AFaultyPassIsNamedAndOneThatDeclinesChangesNothing) {
  const auto rewrite_with = [](const RuleBody& body) {
    Toolkit toolkit;
    toolkit.passes().Add("faulty", ExpandingAbs(body));
    return OpsOf(toolkit.Rewrite(ParseWith(toolkit, kBranches), Target::Builtin("onnx")).model.graph);
  };
  EXPECT_THAT(ErrorOf([&] { rewrite_with([](Emitter&, const Op& op) { return op.Input(0) < 0; }); }),
              AllOf(HasSubstr("pass faulty"), HasSubstr("returned bool[2]")));
  EXPECT_THAT(rewrite_with([](Emitter&, const Op&) -> Values { Decline("no"); }), Contains("Abs"));
}

TEST(Pipeline, RefusesBadNames) {
  PassRegistry passes;
  EXPECT_THAT(ErrorOf([&] { passes.Add("fuse", nullptr); }), HasSubstr("already"));
  EXPECT_THAT(ErrorOf([&] { passes.Add("../up", nullptr); }), HasSubstr("can't be named"));
  EXPECT_THAT(ErrorOf([&] { passes.Add("mine", nullptr, "legalize"); }), HasSubstr("legalise, guard, merge-axes"));
}

}  // namespace
}  // namespace opexpand::test
