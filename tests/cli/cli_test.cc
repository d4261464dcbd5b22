// Drives the program from outside, as a user or a script does.
#include <cstdlib>
#include <filesystem>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>
#include <sys/wait.h>

#include "opexpand/formats/temporary_folder.h"
#include "opexpand/formats/tensor_file.h"
#include "tests/support/support.h"

namespace opexpand::test {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Cli : public testing::Test {
 protected:
  Cli() { std::filesystem::copy("examples/transformer_block.onnxtxt", File("block.onnxtxt")); }

  // Runs it in the test's folder, with an empty environment. Returns the exit code.
  int Opexpand(const std::string& arguments) {
    // NOLINTBEGIN(bugprone-command-processor): a shell is how users start it.
    const int status =
        std::system(Format("cd '{}' && env -i '{}' {} >out 2>err", folder_.path(), PROGRAM, arguments).c_str());
    // NOLINTEND(bugprone-command-processor)
    out = ReadFile(File("out"));
    err = ReadFile(File("err"));
    return WEXITSTATUS(status);
  }

  void WriteModel(const std::string& graph) const {
    WriteFile(File("m.onnxtxt"), R"(<ir_version: 10, opset_import: ["" : 20, "test" : 1]> )" + graph);
  }
  void WriteUnary(const std::string& op) const {
    WriteModel(Format(R"(g (float[n,3] x) => (float[?,3] y) {{ ["act"] y = {}(x) }})", op));
  }
  std::string File(std::string_view name) const { return folder_.File(name); }
  static std::string Plugin(std::string_view name) { return Format("'{}/{}.so'", PLUGINS, name); }

  std::string out;
  std::string err;

 private:
  TemporaryFolder folder_;
};

TEST_F(Cli, RewritesVerifiesAndBenchmarks) {
  ASSERT_EQ(Opexpand("rewrite block.onnxtxt -o core.onnx --target core --verify"), 0) << out << err;
  EXPECT_THAT(out, AllOf(HasSubstr("cosine"), HasSubstr("Verified on 5 of 5 samples"), Not(HasSubstr("not verified"))));
  EXPECT_FALSE(OpsOf(SharedToolkit().Load(File("core.onnx")).graph).contains("Attention"));
  EXPECT_EQ(Opexpand("verify block.onnxtxt core.onnx --dim seq=3 --json"), 0) << out << err;
  EXPECT_THAT(json::parse(out).at("samples")[0].at("label").get<std::string>(), HasSubstr("seq=3"));
  ASSERT_EQ(Opexpand("bench core.onnx --dim batch=1 --seconds 0 --json"), 0) << err;
  EXPECT_GT(json::parse(out).at("median_us"), 0);
}

TEST_F(Cli, RunsOnGivenInputs) {
  WriteUnary("Softsign");
  WriteTensor({"", TensorOf("[[1, -3, 0]]")}, File("input_0.pb"));
  for (const std::string inputs : {"--inputs .", "-i x=input_0.pb"}) {
    ASSERT_EQ(Opexpand("run m.onnxtxt --outputs results --profile " + inputs), 0) << err;
    EXPECT_EQ(Mismatch(ReadTensor(File("results/output_0.pb")).tensor, TensorOf("[[0.5, -0.75, 0]]")), "");
    EXPECT_THAT(out, HasSubstr("region("));
    std::filesystem::remove_all(File("results"));
  }
}

TEST_F(Cli, BadUsageGetsOneMessageAndLeavesTheOutput) {
  WriteFile(File("junk.onnx"), "not a model");
  WriteFile(File("old.onnx"), "old");
  WriteModel("g (float[2] a, int32[2] b) => (float[2] y) { y = Add(a, b) }");
  const std::string rewrite = "rewrite block.onnxtxt -o old.onnx --target core ";
  const std::pair<std::string, std::string> rows[] = {
      {"frobnicate", "frobnicate"},
      {"rewrite block.onnxtxt -o old.onnx", "--target"},
      {"rewrite missing.onnx -o old.onnx --target core", "missing.onnx"},
      {"rewrite junk.onnx -o old.onnx --target core", "junk.onnx"},
      {"rewrite block.onnxtxt -o old.onnx --target cor", "cor"},
      {"rewrite m.onnxtxt -o old.onnx --target core", "--implicit-casts"},
      {rewrite + "--opset 7", "opset 7"},
      {rewrite + "--dim seq", "NAME=SIZE"},
      {rewrite + "--dim seq=4x", "4x"},
      {rewrite + "--dim seq=9:3", "seq"},
      {rewrite + "--dim length=3", "batch, seq"},
      {rewrite + "--keep Gelo", "Gelu"},
      {rewrite + "--rtol 1", "--verify"},
      {rewrite + "--verify --inputs nowhere", "nowhere"},
      {rewrite + "--verify --ort-ops nothing.so", "nothing.so"},
      {rewrite + "--plugin nothing.so", "nothing.so"},
      {rewrite + "--plugin " + Plugin("no_entry_point"), "OPEXPAND_PLUGIN"},
      {rewrite + "--plugin " + Plugin("other_version"), "0.0.1"},
      {"run block.onnxtxt --inputs .", "'x'"},
      {"run block.onnxtxt --threads 0", "--threads"},
      {"show block.onnxtxt -o graph.bmp", ".svg"},
      {"rules Softmux", "Softmax"},
  };
  for (const auto& [arguments, words] : rows) {
    EXPECT_EQ(Opexpand(arguments), 2) << arguments;
    EXPECT_THAT(err, AllOf(testing::StartsWith("error: "), HasSubstr(words))) << arguments;
    EXPECT_EQ(std::ranges::count(err, '\n'), 1) << err;
    EXPECT_EQ(ReadFile(File("old.onnx")), "old") << arguments;
  }
}

TEST_F(Cli, FailedVerificationNamesTheRuleAndLeavesTheOutput) {
  WriteUnary("Softsign");
  WriteFile(File("old.onnx"), "old");
  EXPECT_EQ(Opexpand("rewrite m.onnxtxt -o old.onnx --target core --verify --plugin " + Plugin("faulty_rules")), 1);
  EXPECT_THAT(out, AllOf(HasSubstr("node 'act' (Softsign)"), HasSubstr("Rules used there: Softsign/wrong")));
  EXPECT_EQ(ReadFile(File("old.onnx")), "old");
}

TEST_F(Cli, ACustomOpIsVerifiedOnlyAgainstSomethingIndependent) {
  WriteUnary("test.Twice");
  const std::string rewrite = "rewrite m.onnxtxt -o r.onnx --target core --verify --plugin " + Plugin("faulty_rules");
  EXPECT_EQ(Opexpand(rewrite), 3);
  EXPECT_FALSE(std::filesystem::exists(File("r.onnx")));
  EXPECT_EQ(Opexpand(rewrite + " --ort-ops " + Plugin("ort_ops")), 0) << out << err;
  WriteTensor({"x", TensorOf("[[1, 2, 3]]")}, File("input_0.pb"));
  WriteTensor({"y", TensorOf("[[2, 4, 6]]")}, File("output_0.pb"));
  EXPECT_EQ(Opexpand(rewrite + " --inputs ."), 0) << out << err;
}

TEST_F(Cli, AFaultyRuleIsNamedWithItsPluginAndNode) {
  for (const std::string op : {"test.Throws", "test.WrongCount", "test.WrongType", "test.WrongShape"}) {
    WriteModel(Format(R"(g (float[2,3] x) => (float[2,3] y) {{ ["act"] y = {}(x) }})", op));
    const std::string rewrite = "rewrite m.onnxtxt -o r.onnx --target core --plugin " + Plugin("faulty_rules");
    EXPECT_EQ(Opexpand(rewrite), 1) << op;
    EXPECT_THAT(err, AllOf(HasSubstr("faulty_rules.so"), HasSubstr(op + "/mine"), HasSubstr("'act'")));
    ASSERT_EQ(Opexpand(rewrite + " --partial"), 0) << err;
    EXPECT_THAT(OpsOf(SharedToolkit().Load(File("r.onnx")).graph), testing::ElementsAre(op));
  }
}

TEST_F(Cli, ExpandAndKeepAdjustTheTarget) {
  ASSERT_EQ(Opexpand("rewrite block.onnxtxt -o a.onnx --target core --keep Softmax"), 0) << err;
  EXPECT_TRUE(OpsOf(SharedToolkit().Load(File("a.onnx")).graph).contains("Softmax"));
  ASSERT_EQ(Opexpand("rewrite block.onnxtxt -o b.onnx --target onnx --expand Gelu"), 0) << err;
  const std::set<std::string> ops = OpsOf(SharedToolkit().Load(File("b.onnx")).graph);
  EXPECT_TRUE(ops.contains("Attention") && !ops.contains("Gelu"));
}

TEST_F(Cli, CheckTellsWhatIsBlockedAndWhatToTry) {
  WriteModel("g (float[2] x) => (float[2] y) { a = Gelu(x)  b = Gelu(a)  y = test.Tail(b) }");
  ASSERT_EQ(Opexpand("check m.onnxtxt --target core --json"), 1) << err;
  const json findings = json::parse(out).at("findings");
  ASSERT_EQ(findings.size(), 2);
  EXPECT_EQ(findings[0].at("outcome"), "blocked");
  EXPECT_THAT(findings[0].at("advice").dump(), AllOf(HasSubstr("--to b"), HasSubstr("--plugin")));
  EXPECT_EQ(findings[1].at("op"), "Gelu");
  EXPECT_EQ(findings[1].at("count"), 2);
  EXPECT_EQ(Opexpand("check m.onnxtxt --target core"), 1);
  EXPECT_THAT(out, AllOf(HasSubstr("test.Tail is blocked"), HasSubstr("Gelu/")));
}

TEST_F(Cli, CheckProjectsTheSizeAndFindsNothingInAResult) {
  ASSERT_EQ(Opexpand("rewrite block.onnxtxt -o core.onnx --target core"), 0) << err;
  ASSERT_EQ(Opexpand("check block.onnxtxt --target core --json"), 0) << err;
  const double size = std::filesystem::file_size(File("core.onnx"));
  EXPECT_NEAR(json::parse(out).at("projected_bytes"), size, size / 2);
  EXPECT_EQ(Opexpand("check core.onnx --target core"), 0);
  EXPECT_THAT(out, HasSubstr("every node is legal"));
}

TEST_F(Cli, ReportNamesNodesOfTheWrittenFile) {
  WriteModel(R"(g (float16[2,4] x, float16[4] s) => (float16[2,4] y) { ["norm"] y = LayerNormalization(x, s) })");
  ASSERT_EQ(Opexpand("rewrite m.onnxtxt -o r.onnx --target core --report r.json"), 0) << err;
  const json report = json::parse(ReadFile(File("r.json")));
  const Model written = SharedToolkit().Load(File("r.onnx"));
  Strings names;
  for (const Node& node : written.graph.nodes()) names.push_back(node.name);
  EXPECT_EQ(report.at("nodes")[0].at("name"), "norm");
  EXPECT_EQ(report.at("nodes")[0].at("became").size(), names.size());
  const Strings pinned = report.at("keep_in_float32");
  EXPECT_THAT(pinned, AllOf(testing::IsSubsetOf(names), testing::Contains(HasSubstr("Sqrt"))));
}

TEST_F(Cli, ShowsBoundsTracesAndPictures) {
  ASSERT_EQ(Opexpand("show block.onnxtxt --dim seq=1:512"), 0) << err;
  EXPECT_THAT(out, HasSubstr(R"([batch,"seq{1..512}",16])"));
  ASSERT_EQ(Opexpand("rewrite block.onnxtxt -o core.onnx --target core --dim seq=1:8 -v"), 0) << err;
  EXPECT_THAT(err, HasSubstr("Gelu/"));
  EXPECT_EQ(Opexpand("run core.onnx --dim seq=9"), 2);
  ASSERT_EQ(Opexpand("show core.onnx -o graph.dot"), 0) << err;
  EXPECT_THAT(ReadFile(File("graph.dot")), AllOf(HasSubstr("subgraph cluster"), HasSubstr("Gelu: activated")));
}

TEST_F(Cli, RulesShowsWhereEachWasRegistered) {
  ASSERT_EQ(Opexpand("rules Softsign --plugin " + Plugin("faulty_rules")), 0) << err;
  EXPECT_THAT(out, AllOf(HasSubstr("Softsign/wrong"), HasSubstr("faulty_rules.cc:")));
}

}  // namespace
}  // namespace opexpand::test
