// Seeded random chains of reshapes must keep their meaning where a size is 0, whether that copies or not.
#include <algorithm>
#include <random>

#include <gmock/gmock.h>

#include "opexpand/opexpand.h"
#include "tests/support/support.h"

namespace opexpand {
namespace {

using test::SharedToolkit;

constexpr int kSeeds = 40;
constexpr int kSteps = 3;

// Regroups the factors of x, which is [a, 3, b, 2].
class RandomChain {
 public:
  explicit RandomChain(int seed) : random_(seed) {}

  Model Build() && {
    Value y = x_;
    Values results;
    for (int i = 0; i < kSteps; ++i) {
      y = Step(y);
      results.push_back(e_.Emit("Shape", {y}));
    }
    results.push_back(y);
    return SharedToolkit().Parse(ModelText({.graph = e_.Finish(results, {"s", "t", "u", "y"}), .opset = 21}));
  }

 private:
  int64_t Pick(int64_t count) { return static_cast<int64_t>(random_() % count); }

  IntList Regrouped() {
    IntList sizes = Ints(1 + Pick(4), 1);
    for (int64_t factor = 0; factor < x_.rank(); ++factor) {
      Operand& size = sizes.items[Pick(std::ssize(sizes.items))];
      size = size * x_.size(factor);
    }
    return sizes;
  }

  Value Step(Value y) {
    IntList sizes = Regrouped();
    switch (Pick(7)) {
      case 0: return e_.Emit("Flatten", {y}, {{"axis", Pick(y.rank())}});
      case 1: return e_.SwapAxes(e_.Relu(y), 0, Pick(y.rank()));
      case 2: return e_.Emit("Softmax", {y}, {{"axis", Pick(y.rank())}});
      case 3: return e_.Emit("Reshape", {y, e_.List(sizes)}, {{"allowzero", 1}});
      case 4: sizes.items[Pick(std::ssize(sizes.items))] = -1; [[fallthrough]];
      default: return e_.Emit("Reshape", {y, e_.List(sizes)});
    }
  }

  std::mt19937 random_;
  Emitter e_{SharedToolkit().ops(), SharedToolkit().infer()};
  Value x_ = e_.Input("x", {.dtype = DType::kFloat32, .shape = Dims{Dim::Symbol("a"), 3, Dim::Symbol("b"), 2}});
};

class EmptyTensors : public testing::TestWithParam<std::tuple<const char*, int, bool>> {};

TEST_P(EmptyTensors, RewriteAgreesWithOnnxRuntime) {
  const auto [target, opset, simplify] = GetParam();
  int empty_runs = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    const Model model = RandomChain(seed).Build();
    const Model result =
        SharedToolkit().Rewrite(model, Target::Builtin(target), {.opset = opset, .simplify = simplify}).model;
    SCOPED_TRACE(ModelText(model) + ModelText(result));
    const OrtSession before = OrtSession::FromText(ModelText(model));
    const OrtSession after = OrtSession::FromText(ModelText(result));
    for (const auto& [a, b] : {std::pair(2, 5), {0, 5}, {2, 0}, {0, 0}}) {
      SCOPED_TRACE(Format("a={} b={}", a, b));
      const Feeds inputs = SeededSample(model, 0, {{"a", a}, {"b", b}}).inputs;
      std::vector<Tensor> expected;
      if (!test::ErrorOf([&] { expected = before.Run(inputs); }).empty()) continue;
      empty_runs += a * b == 0 ? 1 : 0;
      const auto check = [&](const std::vector<Tensor>& outputs) {
        for (size_t i = 0; i < expected.size(); ++i) EXPECT_EQ(test::Mismatch(outputs.at(i), expected[i]), "");
      };
      EXPECT_EQ(test::ErrorOf([&] { check(after.Run(inputs)); }), "");
      EXPECT_EQ(test::ErrorOf([&] { check(test::RunModel(model, inputs)); }), "") << "on the executor";
    }
  }
  EXPECT_GT(empty_runs, kSeeds);
}

INSTANTIATE_TEST_SUITE_P(Targets, EmptyTensors,
                         testing::Values(std::tuple("core", 11, false), std::tuple("onnx", 11, true),
                                         std::tuple("onnx", 13, false), std::tuple("core", 21, true),
                                         std::tuple("onnx", 21, true)));

}  // namespace
}  // namespace opexpand
