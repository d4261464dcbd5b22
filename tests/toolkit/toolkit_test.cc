// The ways to extend a Toolkit, and the advice that it gives.
#include <atomic>

#include <gmock/gmock.h>

#include "tests/support/support.h"

namespace opexpand::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

Model ParseWith(const Toolkit& toolkit, std::string_view graph) {
  return toolkit.Parse(Format(R"(<ir_version: 10, opset_import: ["" : 20, "test" : 1]> {})", graph));
}

Strings AdviceFor(const Toolkit& toolkit, std::string_view graph) {
  return toolkit.CheckModel({ParseWith(toolkit, graph)}, {.target = "core"}).assessment.findings.at(0).advice;
}

TEST(Toolkit, RunsAnOpOnItsOwnInferenceAndKernel) {
  Toolkit toolkit;
  toolkit.rules().Declare("test.Last").Input("x").Output("y");
  toolkit.cpp_infer().Register("test.Last", [](const Call& call, const ExpanderInfer&) -> Abstracts {
    return {{.dtype = call.Input(0).dtype, .shape = Shape::Scalar()}};
  });
  toolkit.kernels().Add("test.Last", {DType::kFloat32}, Unprepared([](const Call& call) -> SizedKernel {
                          return {[last = call.Input(0).shape[0].size() - 1](const Buffers& buffers) {
                            *static_cast<float*>(buffers.outputs[0]) =
                                static_cast<const float*>(buffers.inputs[0])[last];
                          }};
                        }));
  const Model model = ParseWith(toolkit, "g (float[n] x) => (float y) { last = test.Last(x)  y = Neg(last) }");
  EXPECT_EQ(Mismatch(toolkit.Compile(model).Run({{"x", TensorOf("[1, 2, 3]")}})[0], TensorOf("-3")), "");
}

TEST(Toolkit, AnotherInferenceSeesTheNodesThatRulesEmit) {
  struct Counting : ExpanderInfer {
    Counting(const ExpanderInfer& fallback, std::atomic<int>& counter) : inner(fallback), erfs(counter) {}
    Abstracts Infer(const Call& call) const override {
      erfs += static_cast<int>(call.op.name() == "Erf");
      return inner.Infer(call);
    }
    const ExpanderInfer& inner;
    std::atomic<int>& erfs;
  };
  std::atomic<int> erfs = 0;
  Toolkit toolkit;
  toolkit.SetInfer(std::make_unique<Counting>(toolkit.cpp_infer(), erfs));
  toolkit.Rewrite(ParseWith(toolkit, "g (float[n] x) => (float[n] y) { y = Gelu(x) }"), toolkit.FindTarget("core"));
  EXPECT_GT(erfs, 0);
}

TEST(Toolkit, AUsersDeclarationOfARuntimesOpTakesThePlaceOfOurs) {
  Toolkit toolkit;
  toolkit.rules().Declare("com.microsoft.MoE").Input("x").Output("y");
  toolkit.rules().Add("com.microsoft.MoE", "all-experts", [](Emitter&, const Op& op) { return -op.Input(0); });
  EXPECT_EQ(toolkit.rules().RulesFor("com.microsoft.MoE").size(), 1);
  EXPECT_THROW(toolkit.rules().Declare("com.microsoft.MoE"), Error);
}

TEST(Toolkit, FindsARegisteredTargetByName) {
  Toolkit toolkit;
  const Target target = Target::Parse("extends = 'core'\nops = ['Gelu']", "mine", toolkit.ops());
  toolkit.AddTarget(target);
  const Model model = ParseWith(toolkit, "g (float[n] x) => (float[n] y) { y = Gelu(x) }");
  EXPECT_THAT(OpsOf(toolkit.Rewrite(model, toolkit.FindTarget("mine")).model.graph), ElementsAre("Gelu"));
  EXPECT_THAT(ErrorOf([&] { toolkit.AddTarget(target); }), HasSubstr("mine"));
  EXPECT_THAT(ErrorOf([&] { toolkit.AddTarget(Target::Builtin("core")); }), HasSubstr("core"));
}

TEST(Assess, AdvisesWhatWouldUnblockANode) {
  Toolkit toolkit;
  const auto declare = [&](const char* op, const RuleBody& body) -> Rule& {
    toolkit.rules().Declare(op).Input("x").OptionalInput("setting").Output("y");
    return toolkit.rules().Add(op, "only", body);
  };
  declare("test.Sized", [](Emitter&, const Op& op) -> Values { return op.Input(0) / op.Input(0).static_size(0); });
  declare("test.Set", [](Emitter&, const Op& op) -> Values { return op.Input(0) * op.Input(1).number(); });
  declare("test.Rough", [](Emitter&, const Op& op) -> Values { return -op.Input(0); }).Approximate("roughly");
  EXPECT_THAT(AdviceFor(toolkit, "g (float[n,?] x) => (float[n,?] y) { y = test.Sized(x) }"),
              ElementsAre(HasSubstr("--shape x=")));
  EXPECT_THAT(AdviceFor(toolkit, "g (float[n,m] x) => (float[n,m] y) { y = test.Sized(x) }"),
              ElementsAre(AllOf(HasSubstr("--dim n="), testing::Not(HasSubstr("--dim m=")))));
  EXPECT_THAT(AdviceFor(toolkit, "g (float[n] x) => (float[n] y) { y = test.Rough(x) }"),
              ElementsAre(HasSubstr("--allow-approximate")));
  EXPECT_THAT(AdviceFor(toolkit, "g (float[n] x, float k) => (float[n] y) { y = test.Set(x, k) }").at(0),
              HasSubstr("--const k="));
}

}  // namespace
}  // namespace opexpand::test
