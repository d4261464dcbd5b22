// The vector kernel of MaxPool, against one element at a time.
#include "opexpand/kernels/window_maxima.h"

#include <cmath>
#include <random>

#include "instruction_sets.h"

namespace opexpand::pooling {
namespace {

using WindowMaxima = OnEachInstructionSet;
INSTANTIATE_TEST_SUITE_P(, WindowMaxima, testing::ValuesIn(InstructionSets()), InstructionSetName);

template <class T>
void ExpectMaxima(DType dtype, int64_t channels) {
  constexpr int64_t kWidth = 6;
  constexpr TapSpan kDown = {1, 3};
  const std::vector<TapSpan> across = {{0, 1}, {0, 3}, {2, 6}};
  std::mt19937 random(channels);
  std::vector<T> image(4 * kWidth * channels);
  for (T& element : image) {
    element = static_cast<T>(static_cast<int>(random() % 256) - 128);
    if constexpr (std::is_floating_point_v<T>) element = random() % 50 == 0 ? NAN : element;
  }
  std::vector<T> maxima(across.size() * channels);
  FindMaxima(dtype, {image.data(), kWidth, channels, kDown, across, maxima.data()});
  for (int64_t i = 0; i < std::ssize(maxima); ++i) {
    double expected = -HUGE_VAL;
    for (int64_t y = kDown.first; y < kDown.end; ++y) {
      for (int64_t x = across[i / channels].first; x < across[i / channels].end; ++x) {
        const auto value = static_cast<double>(image[(y * kWidth + x) * channels + i % channels]);
        if (std::isnan(value) || value > expected) expected = value;
      }
    }
    const auto actual = static_cast<double>(maxima[i]);
    ASSERT_TRUE(actual == expected || (std::isnan(actual) && std::isnan(expected))) << i << " of " << channels;
  }
}

TEST_P(WindowMaxima, OfAnyCountOfChannelsKeepEachNaNInItsPlace) {
  for (const int64_t channels : {1, 7, 16, 75, 331}) {
    ExpectMaxima<float>(DType::kFloat32, channels);
    ExpectMaxima<int8_t>(DType::kInt8, channels);
    ExpectMaxima<uint8_t>(DType::kUInt8, channels);
  }
}

}  // namespace
}  // namespace opexpand::pooling
