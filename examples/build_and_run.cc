// Builds a graph with mixed types and a dynamic dim, expands it into primitives, verifies that, and runs it.
#include <cstdio>

#include <opexpand/opexpand.h>

using namespace opexpand;

int main() try {
  const Toolkit toolkit;

  Emitter e(toolkit.ops(), toolkit.infer());
  const Value counts = e.Input("counts", {.dtype = DType::kInt32, .shape = Dims{Dim::Symbol("rows"), 3}});
  const Value weights = e.Input("weights", {.dtype = DType::kFloat32, .shape = Dims{3}});
  // The integers are cast to float32, and the 1 becomes a float32 constant.
  const Model model = {.graph = e.Finish(e.Softmax(counts * weights + 1), {"shares"}), .opset = 18};

  const Model core = toolkit.Rewrite(model, Target::Builtin("core")).model;
  fmt::print("{}\n", ModelText(core, /*whole=*/false));

  const Verification verification = toolkit.Verify({model}, {core});
  fmt::print("{}\n", verification);

  const Feeds inputs = {{"counts", Tensor::FromInts(DType::kInt32, {2, 3}, {0, 0, 0, 4, 2, 0})},
                        {"weights", Tensor::FromDoubles(DType::kFloat32, {3}, {0.25, 0.5, 1})}};
  fmt::print("shares = {}\n", toolkit.Compile(core).Run(inputs)[0]);
  return verification.verdict() == Verdict::kPassed ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
