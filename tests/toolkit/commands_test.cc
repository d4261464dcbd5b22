// The commands, as a program calls them: with no files, and reports as data.
#include <filesystem>

#include <gmock/gmock.h>

#include "opexpand/formats/temporary_folder.h"
#include "tests/support/support.h"

namespace opexpand::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kScaled = "g (float[n,2] x, float k) => (float[n,2] y) { a = Mul(x, k) y = Softsign(a) }";

TEST(Commands, PrepareRewriteVerifyAndRunInMemory) {
  const Toolkit& toolkit = SharedToolkit();
  const Model model = toolkit.LoadBytes(Toolkit::SaveBytes(Parse(kScaled)));
  const ModelPreparation preparation = {.dims = {{"n", {1, 1}}}, .constants = {{"k", TensorOf("3")}}};
  const RewriteReport report = toolkit.RewriteModel(
      {model}, {.fit = {.target = "core", .preparation = preparation}, .verify = ComparisonRequest()});
  EXPECT_EQ(report.verification.value().verdict(), Verdict::kPassed);
  EXPECT_EQ(report.findings.at(0).decision.op, "Softsign");
  EXPECT_THAT(ToJson(report), HasSubstr(R"("outcome": "expanded")"));

  const Model result = toolkit.LoadBytes(Toolkit::SaveBytes(report.rewritten.model));
  const RunReport run = toolkit.RunModel({result}, {.execution = {.values = {{"x", TensorOf("[[1, -3]]")}}}});
  EXPECT_EQ(run.outputs.at(0).name, "y");
  EXPECT_EQ(Mismatch(run.outputs[0].tensor, TensorOf("[[0.75, -0.9]]")), "");
  EXPECT_THAT(toolkit.ShowModel({result}), HasSubstr("float[1,2] x"));
  EXPECT_GE(toolkit.BenchModel({result}, {.seconds = 0}).runs, 5);
}

TEST(Commands, AResultThatFailsIsNotWritten) {
  Toolkit toolkit;
  toolkit.rules().Add("Softsign", "wrong", [](Emitter& e, const Op& op) { return e.Tanh(op.Input(0)); }).Preferred();
  const TemporaryFolder folder;
  const RewriteReport report = toolkit.RewriteModel({Parse(kScaled)}, {.fit = {.target = "core"},
                                                                       .verify = ComparisonRequest(),
                                                                       .output = folder.File("m.onnx"),
                                                                       .report = folder.File("r.json")});
  EXPECT_FALSE(report.accepted());
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(Commands, BytesAreThoseOfTheFile) {
  const Model model = SharedToolkit().Load("examples/transformer_block.onnxtxt");
  const TemporaryFolder folder;
  Toolkit::Save(model, folder.File("m.onnx"));
  EXPECT_EQ(Toolkit::SaveBytes(model), ReadFile(folder.File("m.onnx")));
  EXPECT_THAT(ErrorOf([] { SharedToolkit().LoadBytes("GGUF"); }), HasSubstr("not an ONNX model"));
}

// After the first pass the graph still has a Mish, which opset 13 lacks.
TEST(Commands, EachPassIsTracedAndDumpedEvenIfNoOpsetSpellsIt) {
  Toolkit toolkit;
  toolkit.passes().Add("idle", [](Rewriter&, const Target&) {});
  const TemporaryFolder folder;
  Strings traced;
  const auto trace = [&](const std::string& line) {
    if (line.starts_with("pass ")) traced.push_back(line.substr(0, line.find(',')));
  };
  const CheckRequest request = {
      .target = "onnx", .opset = 13, .dump_passes = folder.File("d"), .observer = {.trace = trace}};
  const Model model = Parse("g (float[2] x) => (float[2] y) { y = Mish(x) }");
  EXPECT_EQ(toolkit.CheckModel({model}, request).assessment.blocked_nodes, 0);
  EXPECT_THAT(traced, ElementsAre("pass idle: 1 node", "pass legalise: 3 nodes", "pass clean-up: 3 nodes"));
  EXPECT_THAT(toolkit.ShowModel({toolkit.Load(folder.File("d/01-idle.onnx"))}), HasSubstr("y = Mish (x)"));
  const std::string last = folder.File("d/03-clean-up.onnx");
  EXPECT_THAT(OpsOf(toolkit.Load(last).graph), ElementsAre("Mul", "Softplus", "Tanh"));
  EXPECT_THAT(ErrorOf([&] { toolkit.CheckModel({toolkit.Load(last), last}, request); }),
              HasSubstr("the place of the model"));
}

}  // namespace
}  // namespace opexpand::test
