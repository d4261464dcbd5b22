// Runs each ONNX text file under tests/cases as a test. README.md describes their comments.
#include <algorithm>
#include <filesystem>
#include <regex>
#include <sstream>

#include <gmock/gmock.h>

#include "opexpand/measure/stated_values.h"
#include "opexpand/runtime/ort_session.h"
#include "tests/support/support.h"

namespace opexpand::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;
using testing::UnorderedElementsAreArray;

constexpr std::string_view kFolder = "tests/cases/";
constexpr std::string_view kExtension = ".onnxtxt";

Strings CaseFiles() {
  Strings paths;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(kFolder)) {
    if (entry.path().extension() == kExtension) paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

// The comment lines that are neither a directive, a stated value, nor prose.
Strings UnknownComments(const std::string& text) {
  static const std::regex kKnown(R"(# ((target|opset|dim|refused|expect (ops|with|without)) \S|\S+ = |[^a-z ]))");
  Strings unknown;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines >> std::ws, line);) {
    if (line.starts_with('#') && !std::regex_search(line, kKnown, std::regex_constants::match_continuous)) {
      unknown.push_back(line);
    }
  }
  return unknown;
}

TEST(Comments, MisspeltDirectivesAreFound) {
  EXPECT_THAT(
      UnknownComments("# Prose.\n# x = 1\n# target qnn\n# taget qnn\n #opset 13\n# expect op Add\n# refused\ng"),
      testing::ElementsAre("# taget qnn", "#opset 13", "# expect op Add", "# refused"));
}

struct Plan {
  std::string target;
  std::optional<int> opset;
};

class Case : public testing::TestWithParam<std::string> {
 protected:
  // The words after "# keyword ", on all such lines.
  Strings Directive(const std::string& keyword) const {
    Strings found;
    std::istringstream lines(text_);
    for (std::string line; std::getline(lines, line);) {
      if (!line.starts_with("# " + keyword + " ") || line.starts_with("# " + keyword + " = ")) continue;
      std::istringstream words(line.substr(keyword.size() + 2));
      for (std::string word; words >> word;) found.push_back(word);
    }
    return found;
  }

  std::vector<Plan> Plans() const {
    Strings targets = Directive("target");
    const Strings opsets = Directive("opset");
    if (targets.empty() && opsets.empty()) return {{"core"}, {"onnx", 13}, {"onnx", 11}};
    if (targets.empty()) targets = {"onnx"};
    std::vector<Plan> plans;
    for (const std::string& target : targets) {
      if (opsets.empty()) plans.push_back({target});
      for (const std::string& opset : opsets) plans.push_back({target, std::stoi(opset)});
    }
    return plans;
  }

  Model Load() const {
    Model model = SharedToolkit().Load(GetParam());
    for (const std::string& dim : Directive("dim")) {
      const int64_t size = std::stoll(dim.substr(dim.find('=') + 1));
      SetDims(model, {{dim.substr(0, dim.find('=')), {size, size}}});
    }
    return model;
  }

  static Model Rewritten(const Model& model, const Plan& plan) {
    return SharedToolkit().Rewrite(model, Target::Builtin(plan.target), {.opset = plan.opset}).model;
  }

  std::vector<Sample> Samples(const Model& model) const {
    Feeds inputs;
    Feeds expected;
    for (const auto& [name, json] : StatedValues(text_)) {
      for (const GraphInput& input : model.graph.inputs) {
        const GraphValue& value = model.graph.value(input.value);
        if (value.name == name) inputs[name] = TensorOf(json, value.abstract.dtype);
      }
      for (const GraphOutput& output : model.graph.outputs) {
        if (output.name == name) expected[name] = TensorOf(json, output.declared.dtype);
      }
      EXPECT_TRUE(inputs.contains(name) || expected.contains(name)) << name << " is neither an input nor an output";
    }
    if (!expected.empty()) return {{"the stated values", SeededSample(model, 0, {}, inputs).inputs, expected}};
    const OrtSession reference = OrtSession::FromFile(GetParam());
    std::vector<Sample> samples;
    for (int index = 0; index < kSeededSamples; ++index) {
      Sample& sample = samples.emplace_back(SeededSample(model, index, {}, inputs));
      const std::vector<Tensor> outputs = reference.Run(sample.inputs);
      for (size_t i = 0; i < outputs.size(); ++i) sample.expected[reference.output_names()[i]] = outputs[i];
    }
    return samples;
  }

  static void CheckOnExecutor(const Model& model, const std::vector<Sample>& samples) {
    const Executor executor = SharedToolkit().Compile(model);
    for (const Sample& sample : samples) {
      const std::vector<Tensor> outputs = executor.Run(sample.inputs);
      for (size_t i = 0; i < outputs.size(); ++i) {
        const auto expected = sample.expected.find(model.graph.outputs[i].name);
        if (expected == sample.expected.end()) continue;
        EXPECT_EQ(Mismatch(outputs[i], expected->second), "")
            << expected->first << " on the executor, " << sample.label;
      }
    }
  }

  void CheckOps(const std::set<std::string>& ops) const {
    if (const Strings all = Directive("expect ops"); !all.empty()) {
      EXPECT_THAT(ops, UnorderedElementsAreArray(all));
    }
    EXPECT_THAT(ops, IsSupersetOf(Directive("expect with")));
    for (const std::string& op : Directive("expect without")) {
      EXPECT_NE(SharedToolkit().ops().Find(op), nullptr) << op << " is no op, so no result could have it";
      EXPECT_THAT(ops, Not(Contains(op)));
    }
  }

  void CheckRewrite(const Model& model, const Plan& plan, const std::vector<Sample>& samples) const {
    const Model result = Rewritten(model, plan);
    CheckOps(OpsOf(result.graph));
    const Verification verification = SharedToolkit().Verify({model, GetParam()}, {result}, {.samples = samples});
    EXPECT_EQ(verification.verdict(), Verdict::kPassed) << ToString(verification);
    // A verdict does not rest on the executor, but these tests are of the executor too.
    for (const RunCheck& run : verification.samples.at(0).runs) {
      if (run.runner == "ONNX Runtime") continue;
      EXPECT_EQ(run.verdict, Verdict::kPassed) << run.runner << ": " << ToString(verification);
    }
    CheckOnExecutor(result, samples);
  }

 private:
  std::string text_ = ReadFile(GetParam());
};

TEST_P(Case, Holds) {
  ASSERT_THAT(UnknownComments(ReadFile(GetParam())), testing::IsEmpty());
  if (const Strings words = Directive("refused"); !words.empty()) {
    EXPECT_THAT(Directive("expect"), testing::IsEmpty()) << "a refusal leaves no result to expect anything of";
    for (const Plan& plan : Plans()) {
      EXPECT_THAT(ErrorOf([&] { Rewritten(Load(), plan); }), HasSubstr(Join(words, " ")));
    }
    return;
  }
  const Model model = Load();
  const std::vector<Sample> samples = Samples(model);
  EXPECT_EQ(ErrorOf([&] { CheckOnExecutor(model, samples); }), "");
  for (const Plan& plan : Plans()) {
    SCOPED_TRACE(Format("--target {}{}", plan.target, plan.opset ? Format(" --opset {}", *plan.opset) : ""));
    EXPECT_EQ(ErrorOf([&] { CheckRewrite(model, plan, samples); }), "");
  }
}

std::string CaseName(const testing::TestParamInfo<std::string>& path) {
  std::string name = path.param.substr(kFolder.size(), path.param.size() - kFolder.size() - kExtension.size());
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(Files, Case, testing::ValuesIn(CaseFiles()), CaseName);

}  // namespace
}  // namespace opexpand::test
