// Runs the numeric node tests of the onnx package: as they are, and after a rewrite that is written and read back.
// A rewritten one also runs on ONNX Runtime, since our reader and executor could share a fault with the writer.
#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include <gmock/gmock.h>
#include <unistd.h>

#include "opexpand/opexpand.h"
#include "tests/support/support.h"

namespace opexpand::test {
namespace {

constexpr int kLeastCases = 1350;
constexpr int kMostWithoutKernel = 8;  // ONNX Runtime lacks some types of Min, Max, Pow, Erf and TopK.

// Random and non-numeric ops, and the twins that ONNX has expanded itself.
constexpr std::string_view kLeftOut[] = {"_expanded",    "bernoulli", "training_dropout", "image_decoder",
                                         "tfidf",        "optional_", "ai_onnx_ml",       "bitcast",
                                         "test_adagrad", "test_adam", "momentum"};

// ONNX Runtime contradicts the expected values of these, so they need --allow-approximate.
constexpr const char* kAlwaysRefused[] = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"};

// Its own kernels fail these, where a target keeps the op.
constexpr std::string_view kFaultsOfOnnxRuntime[] = {"test_convinteger_with_padding", "test_maxunpool_export_4d",
                                                     "test_mvn_zero_variance", "test_negative_pad_axes",
                                                     "test_reduce_max_empty_set_bool"};

struct NodeTest {
  std::string name;
  Model model;
  Feeds inputs;
  std::vector<Tensor> expected;
};

bool IsNumeric(const Graph& graph) {
  return std::ranges::all_of(graph.inputs,
                             [&](const GraphInput& in) { return IsCompute(graph.value(in.value).abstract.dtype); }) &&
         std::ranges::all_of(graph.outputs, [](const GraphOutput& out) { return IsCompute(out.declared.dtype); });
}

// The tests feed axes, shapes and scales at run time, where exported models have constants.
bool IsParameter(const Graph& graph, size_t index, const Tensor& tensor) {
  const bool says_how = graph.node_count() == 1 && OpsOf(graph).contains("Resize");
  return index > 0 && tensor.rank() <= 1 && (says_how || kIndexTypes.contains(tensor.dtype()));
}

std::optional<NodeTest> Read(const std::filesystem::path& folder) {
  const std::string name = folder.filename();
  if (std::ranges::any_of(kLeftOut, [&](std::string_view part) { return name.find(part) != std::string::npos; })) {
    return {};
  }
  NodeTest test = {name, SharedToolkit().Load(folder / "model.onnx")};
  Graph& graph = test.model.graph;
  if (!IsNumeric(graph)) return {};
  const auto read = [&](std::string_view kind, size_t index) {
    return ReadTensor(folder / Format("test_data_set_0/{}_{}.pb", kind, index)).tensor;
  };
  const std::vector<GraphInput> inputs = std::exchange(graph.inputs, {});
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor tensor = read("input", i);
    GraphValue& value = graph.value(inputs[i].value);
    if (IsParameter(graph, i, tensor)) {
      value.abstract = Abstract::Of(tensor);
    } else {
      graph.inputs.push_back(inputs[i]);
      test.inputs[value.name] = tensor;
    }
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) test.expected.push_back(read("output", i));
  return test;
}

std::vector<NodeTest> ReadAll() {
  const char* root = std::getenv("ONNX_NODE_TESTS");
  if (root == nullptr) ThrowInvalid("ONNX_NODE_TESTS must name a folder that tools/node_tests.py has written");
  std::vector<NodeTest> tests;
  for (const auto& entry : std::filesystem::directory_iterator(root)) {
    if (auto test = Read(entry.path())) tests.push_back(std::move(*test));
  }
  return tests;
}

const std::vector<NodeTest>& AllTests() {
  static const std::vector<NodeTest> kTests = ReadAll();
  return kTests;
}

void ExpectOutputs(const NodeTest& test, const std::vector<Tensor>& outputs, std::string_view runner) {
  ASSERT_EQ(outputs.size(), test.expected.size()) << test.name;
  for (size_t i = 0; i < outputs.size(); ++i) {
    EXPECT_EQ(Mismatch(outputs[i], test.expected[i]), "") << test.name << ", output " << i << " on " << runner;
  }
}

// Returns false if it lacks a kernel.
bool CheckOnOnnxRuntime(const NodeTest& test, const std::string& path) {
  try {
    ExpectOutputs(test, OrtSession::FromFile(path).Run(test.inputs), "ONNX Runtime");
    return true;
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::kUnsupported) << test.name << ": " << error.what();
    return false;
  }
}

// Every case must be right, or one of the refusals; and each of those must still be refused.
void CheckAll(const std::function<Model(const NodeTest&)>& prepare, Strings refusals) {
  ASSERT_GE(AllTests().size(), kLeastCases);
  refusals.insert(refusals.end(), std::begin(kAlwaysRefused), std::end(kAlwaysRefused));
  for (const NodeTest& test : AllTests()) {
    const bool refused = std::ranges::count(refusals, test.name) > 0;
    try {
      ExpectOutputs(test, RunModel(prepare(test), test.inputs), "the executor");
      EXPECT_FALSE(refused) << test.name << " is no longer refused";
    } catch (const Error& error) {
      EXPECT_TRUE(refused && error.kind() == ErrorKind::kUnsupported) << test.name << ": " << error.what();
    }
  }
}

void CheckRewrites(std::string_view target_name, std::optional<int> opset, const Strings& refusals) {
  const Target target = Target::Builtin(target_name);
  const std::string path = Format("{}opexpand_node_{}.onnx", testing::TempDir(), getpid());
  int without_kernel = 0;
  CheckAll(
      [&](const NodeTest& test) {
        const Model result = SharedToolkit().Rewrite(test.model, target, {.opset = opset}).model;
        Toolkit::Save(result, path);
        const bool is_its_fault =
            std::ranges::count(kFaultsOfOnnxRuntime, test.name) > 0 && OpsOf(result.graph) == OpsOf(test.model.graph);
        if (!is_its_fault && !CheckOnOnnxRuntime(test, path)) ++without_kernel;
        return SharedToolkit().Load(path);
      },
      refusals);
  EXPECT_LE(without_kernel, kMostWithoutKernel);
  std::filesystem::remove(path);
}

TEST(OnnxNodes, Execute) {
  CheckAll([](const NodeTest& test) { return test.model; }, {});
}
TEST(OnnxNodes, ToCore) { CheckRewrites("core", {}, {}); }
TEST(OnnxNodes, ToOpset13) { CheckRewrites("onnx", 13, {}); }
TEST(OnnxNodes, ToOpset11) {
  // That opset has no bfloat16.
  Strings refusals;
  for (const NodeTest& test : AllTests()) {
    const auto is_bfloat16 = [](const Tensor& tensor) { return tensor.dtype() == DType::kBFloat16; };
    if (std::ranges::any_of(test.expected, is_bfloat16) ||
        std::ranges::any_of(test.inputs, is_bfloat16, &Feeds::value_type::second)) {
      refusals.push_back(test.name);
    }
  }
  CheckRewrites("onnx", 11, refusals);
}

}  // namespace
}  // namespace opexpand::test
