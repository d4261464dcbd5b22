#include "tests/fuzz/mutator/dice.h"

#include <array>
#include <limits>
#include <random>

#include <onnx/onnx_pb.h>

namespace opexpand::fuzz {
namespace {

using onnx::TensorProto;

constexpr auto kExtremeInts = std::to_array<int64_t>({63,
                                                      64,
                                                      65,
                                                      255,
                                                      256,
                                                      -129,
                                                      1000,
                                                      65536,
                                                      INT32_MAX,
                                                      INT32_MIN,
                                                      int64_t{1} << 31,
                                                      int64_t{1} << 32,
                                                      (int64_t{1} << 32) + 1,
                                                      int64_t{1} << 40,
                                                      int64_t{1} << 47,
                                                      int64_t{1} << 62,
                                                      -(int64_t{1} << 62),
                                                      INT64_MAX - 1,
                                                      INT64_MAX,
                                                      INT64_MIN + 1,
                                                      INT64_MIN});

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr auto kExtremeFloats = std::to_array<float>({-0.0F, 0.5F, 1e-3F, 1e-45F, 3e9F, 1e19F, -1e19F, 3e38F, kInfinity,
                                                      -kInfinity, std::numeric_limits<float>::quiet_NaN()});

constexpr auto kWords = std::to_array<const char*>({"",
                                                    "SAME_UPPER",
                                                    "SAME_LOWER",
                                                    "VALID",
                                                    "constant",
                                                    "reflect",
                                                    "edge",
                                                    "wrap",
                                                    "nearest",
                                                    "linear",
                                                    "cubic",
                                                    "reverse",
                                                    "bidirectional",
                                                    "not_larger",
                                                    "asymmetric",
                                                    "none",
                                                    "add",
                                                    "max",
                                                    "mean",
                                                    "tanh",
                                                    "Relu",
                                                    "align_corners",
                                                    "tf_crop_and_resize"});

constexpr auto kCommonTypes = std::to_array<int>({TensorProto::FLOAT, TensorProto::INT64, TensorProto::INT32,
                                                  TensorProto::FLOAT16, TensorProto::DOUBLE, TensorProto::BOOL});

std::mt19937& Engine() {
  static std::mt19937 engine;  // NOLINT(bugprone-random-generator-seed): SeedDice seeds it.
  return engine;
}

}  // namespace

void SeedDice(unsigned seed) { Engine().seed(seed); }

int Below(size_t count) { return static_cast<int>(Engine()() % count); }

int64_t AnyInt() { return OneIn(3) ? Pick(kExtremeInts) : Below(10) - 3; }

int64_t AnySize() { return OneIn(4) ? Pick(kExtremeInts) : Below(6); }

float AnyFloat() { return OneIn(2) ? Pick(kExtremeFloats) : static_cast<float>(Below(10) - 3); }

int AnyDType() { return OneIn(3) ? Below(TensorProto::DataType_MAX + 2) : Pick(kCommonTypes); }

std::string AnyWord(std::string old) {
  if (old.empty() || OneIn(2)) return Pick(kWords);
  const size_t size = old.size();
  old.resize(size + 8);
  old.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(old.data()), size, old.size()));
  return old;
}

std::string NewName() { return "v" + std::to_string(Below(100'000)); }

}  // namespace opexpand::fuzz
