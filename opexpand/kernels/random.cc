// Uniform random numbers. Each is a hash of the seed and of how many the node has given, so threads change nothing.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <limits>
#include <memory>

#include "opexpand/ir/dispatch.h"
#include "opexpand/kernels/builtin.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::inline internal {
namespace {

// SplitMix64's output for this position of its sequence.
uint64_t Mixed(uint64_t position) {
  uint64_t bits = position * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// Nodes without a seed are numbered as they are loaded, so a program gives the same numbers each time that it is
// started.
uint64_t FirstPosition(const Operation& op) {
  static std::atomic<uint64_t> unseeded = uint64_t{1} << 32;
  return Mixed(1 + (op.HasAttr("seed") ? std::bit_cast<uint32_t>(op.Float("seed")) : unseeded++));
}

// Of as many bits as the type holds, so that none rounds up to 1.
int FractionBits(DType dtype) {
  return dtype == DType::kFloat64 ? 53 : dtype == DType::kFloat32 ? 24 : dtype == DType::kFloat16 ? 11 : 8;
}

PreparedKernel PrepareUniform(const Call& unsized) {
  return [next = std::make_shared<std::atomic<uint64_t>>(FirstPosition(unsized.op))](const Call& call) -> SizedKernel {
    const DType dtype = call.Output(0).dtype;
    if (!IsFloat(dtype) || !IsCompute(dtype)) ThrowUnsupported("no kernel runs {} to give {}", call, dtype);
    const int64_t count = call.Output(0).shape.element_count().size();
    const int bits = FractionBits(dtype);
    const double low = call.op.Float("low");
    const double step = std::ldexp(call.op.Float("high") - low, -bits);
    return {[=](const Buffers& buffers) {
      const uint64_t first = next->fetch_add(count);
      Dispatch(dtype, [&]<class T>() {
        ParallelFor(count, 16, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            static_cast<T*>(buffers.outputs[0])[i] =
                static_cast<T>(low + step * static_cast<double>(Mixed(first + i) >> (64 - bits)));
          }
        });
      });
    }};
  };
}

}  // namespace

void RegisterRandomKernels(KernelRegistry& kernels) {
  kernels.Add("RandomUniform", kFloatTypes, PrepareUniform);
  kernels.Add("RandomUniformLike", kComputeTypes, PrepareUniform);
}

}  // namespace opexpand::inline internal
