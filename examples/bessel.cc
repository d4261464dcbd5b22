// A plugin with a kernel for the Bessel function J₀.
#include <cmath>

#include <opexpand/toolkit/plugin.h>

using namespace opexpand;

OPEXPAND_PLUGIN(toolkit) {
  const std::string op = "com.example.BesselJ0";
  toolkit.rules().Declare(op).Input("x").Output("y").Traits({OpTrait::kElementwise});
  const auto for_shapes = [](const Call& call) -> SizedKernel {
    return {[count = call.Input(0).shape.element_count().size()](const Buffers& buffers) {
      const auto* x = static_cast<const float*>(buffers.inputs[0]);
      auto* y = static_cast<float*>(buffers.outputs[0]);
      for (int64_t i = 0; i < count; ++i) y[i] = j0f(x[i]);
    }};
  };
  toolkit.kernels().Add(op, {DType::kFloat32}, Unprepared(for_shapes));
  toolkit.rules().AddSample(op, R"(# x = [0, 1, -2]
# y = [1, 0.7651977, 0.2238908]
(T[3] x) => (y) { y = com.example.BesselJ0(x) })");
}
