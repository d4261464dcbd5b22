// Properties that must hold for any model, tried on seeded random graphs of composite ops.
#include <random>

#include <gmock/gmock.h>

#include "opexpand/opexpand.h"
#include "tests/support/support.h"

namespace opexpand {
namespace {

using test::SharedToolkit;

constexpr int kSeeds = 12;
constexpr int kSteps = 10;

// All values are [batch, 4, 6]. The ops are continuous, so that rounding can't flip a result.
class RandomModel {
 public:
  RandomModel(int seed, Strings avoided) : random_(seed), avoided_(std::move(avoided)) {}

  Model Build() && {
    const Abstract type = {.dtype = DType::kFloat32, .shape = Dims{Dim::Symbol("batch"), 4, 6}};
    Values values = {e_.Input("a", type), e_.Input("b", type)};
    for (int i = 0; i < kSteps; ++i) values.push_back(Step(values.back(), values[Pick(values.size())]));
    Model model{.graph = e_.Finish({values.back(), values[kSteps / 2]}, {"y", "z"}), .opset = 21};
    return SharedToolkit().Parse(ModelText(model));
  }

 private:
  int64_t Pick(size_t count) { return static_cast<int64_t>(random_() % count); }

  std::string PickOp(Strings ops) {
    std::erase_if(ops, [&](const std::string& op) { return std::ranges::count(avoided_, op) > 0; });
    return ops[Pick(ops.size())];
  }

  Value Weights(const Ints& sizes) {
    std::vector<double> values(ElementCount(sizes));
    for (double& value : values) value = static_cast<double>(Pick(33) - 16) / 32;
    return e_.Constant(Tensor::FromDoubles(DType::kFloat32, sizes, values));
  }

  Value Step(Value x, Value other) {
    const Strings activations = {"Gelu",     "Softplus", "Mish", "HardSwish", "Elu",
                                 "Softsign", "Sigmoid",  "Neg",  "Abs",       "Selu"};
    const Strings reductions = {"ReduceMean", "ReduceL1", "ReduceL2", "ReduceLogSumExp", "ReduceMin"};
    const Strings merges = {"Sum", "Mean", "Max", "Min"};
    switch (Pick(11)) {
      case 0: return e_.Emit(PickOp(activations), {x});
      case 1: return x - e_.Reduce(PickOp(reductions), other, {1 + Pick(2)});
      case 2: return e_.Emit(PickOp(merges), {x, other, Weights({6})});
      case 3: return other + e_.Emit(PickOp({"Softmax", "LogSoftmax"}), {x}, {{"axis", Pick(3)}});
      case 4: return e_.Emit("LayerNormalization", {x, Weights({6}), Weights({6})}, {{"epsilon", 0.1}});
      case 5: return e_.Emit("InstanceNormalization", {x, Weights({4}), Weights({4})}, {{"epsilon", 0.1}});
      case 6:
        return e_.Reshape(
            e_.Emit("Gemm", {e_.MergeAxes(x, 0, 2), Weights({6, 6}), Weights({6})}, {{"transB", Pick(2)}}),
            e_.ShapeOf(x));
      case 7: return e_.Reshape(e_.SwapAxes(x, 1, 2), e_.ShapeOf(other));
      case 8: return e_.Emit("Trilu", {x}, {{"upper", Pick(2)}}) + other;
      case 9: return 0.5 * x * (1 + e_.Erf(x * 0.70710678));
      default: {
        const Values halves = e_.EmitMany("Split", {x}, {{"axis", 2}, {"num_outputs", 2}}, 2);
        return e_.Concat({halves[1], e_.Clip(halves[0], -1, 1)}, 2);
      }
    }
  }

  std::mt19937 random_;
  Strings avoided_;
  Emitter e_{SharedToolkit().ops(), SharedToolkit().infer()};
};

struct Destination {
  std::string target;
  std::optional<int> opset;
  Strings avoided;  // The ops that it can't be given.
};

void PrintTo(const Destination& destination, std::ostream* out) {
  *out << destination.target << ' ' << destination.opset.value_or(0);
}

class RandomGraphs : public testing::TestWithParam<Destination> {};

TEST_P(RandomGraphs, RewriteAgreesWithOnnxRuntimeAndIsFinal) {
  const Target target = Target::Builtin(GetParam().target);
  for (int seed = 0; seed < kSeeds; ++seed) {
    Model model = RandomModel(seed, GetParam().avoided).Build();
    SCOPED_TRACE(ModelText(model, false));
    if (target.demands().static_shapes || GetParam().target == "coreml") SetDims(model, {{"batch", {1, 1}}});
    const Model result = SharedToolkit().Rewrite(model, target, {.opset = GetParam().opset}).model;
    for (const Node& node : result.graph.nodes()) EXPECT_EQ(target.WhyIllegal(result.graph.CallOf(node)), std::nullopt);

    const Verification verification = SharedToolkit().Verify({model}, {result});
    EXPECT_EQ(verification.verdict(), Verdict::kPassed) << ToString(verification);

    const std::string written = ModelText(result);
    if (!DimNames(model.graph).empty()) {
      const Tensor empty = Tensor::Allocate(DType::kFloat32, {0, 4, 6});
      const Feeds inputs = {{"a", empty}, {"b", empty}};
      const auto check = [&](const std::vector<Tensor>& outputs) {
        for (const Tensor& output : outputs) EXPECT_EQ(output.sizes(), empty.sizes());
      };
      EXPECT_EQ(test::ErrorOf([&] { check(test::RunModel(SharedToolkit().Parse(written), inputs)); }), "");
    }
    EXPECT_EQ(ModelText(SharedToolkit().Rewrite(SharedToolkit().Parse(written), target).model), written);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Targets, RandomGraphs,
    testing::Values(Destination{"core"}, Destination{"core", 11}, Destination{"onnx", 11}, Destination{"onnx", 17},
                    Destination{"tensorrt-8.4"}, Destination{"tensorrt-10.15"}, Destination{"rknn-2.3"},
                    Destination{"qnn"}, Destination{"mnn-3.6"},  // It has no Log.
                    Destination{.target = "coreml", .avoided = {"ReduceLogSumExp", "LogSoftmax"}}));

}  // namespace
}  // namespace opexpand
