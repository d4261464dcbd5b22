#include "opexpand/quantize/weight_rounding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "opexpand/emitter/emitter.h"
#include "opexpand/loops/parallel.h"

namespace opexpand::inline internal {

namespace {

// Feedback within a block costs its square for each channel. Later blocks still see what earlier ones have left.
constexpr int64_t kLongestBlock = 576;
// Part of what the samples show of an input's error is chance, and to fit all of it measures worse.
constexpr float kShareOfMisses = 0.5F;
// So many channels are rounded side by side.
constexpr int64_t kLanes = 32;

float Nearest(float weight, float scale, float largest_code) {
  return std::clamp(std::nearbyint(weight / scale), -largest_code, largest_code) * scale;
}

Runner CompileProduct(bool transposes_b, const Lab& lab) {
  Emitter e(lab.context.ops, lab.context.infer);
  const Value a = e.Input("a", {DType::kFloat32, Shape::OfRank(3)});
  const Value b = e.Input("b", {DType::kFloat32, Shape::OfRank(3)});
  return lab.compiler(/*fuse=*/true)({e.Finish(e.MatMul(a, transposes_b ? e.SwapAxes(b, 1, 2) : b), {"y"})});
}

void Centre(Tensor& rows) {
  const int64_t count = rows.sizes().back();
  for (float* line = rows.mutable_data<float>(); line < rows.data<float>() + rows.element_count(); line += count) {
    const auto mean = static_cast<float>(std::accumulate(line, line + count, 0.0) / static_cast<double>(count));
    std::for_each(line, line + count, [=](float& number) { number -= mean; });
  }
}

// Turns the lower half of a matrix of sums of squares into L, where L Lᵀ is that matrix with a heavier diagonal.
void Factorise(float* matrix, int64_t size, float damping) {
  float mean = 0;
  for (int64_t i = 0; i < size; ++i) mean += matrix[i * size + i] / static_cast<float>(size);
  for (int64_t i = 0; i < size; ++i) {
    float* row = matrix + i * size;
    // A channel that was all but silent on the samples may not be on other inputs.
    const float ridge = damping * (row[i] + 0.1F * mean) + 1e-20F;
    for (int64_t j = 0; j <= i; ++j) {
      const float* other = matrix + j * size;
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t k = 0; k < j; ++k) sum += row[k] * other[k];
      row[j] = j < i ? (row[j] - sum) / other[j] : std::sqrt(std::max(row[j] - sum, 0.0F) + ridge);
    }
  }
}

// One block of one group's weights. With e as their errors, it makes |Lᵀ e + L⁻¹ pull|² small.
struct Block {
  int64_t size;
  int64_t channels;
  const float* factor;  // L.
  const float* pull;    // [size, channels].
  float* weights;       // [channels, size], with `depth` between its rows. They are rounded in place.
  int64_t depth;
  float* errors;  // [channels, size].
  const float* scales;
  float largest_code;

  void RoundLanes(int64_t first) const {
    const int64_t lanes = std::min(kLanes, channels - first);
    std::vector<std::array<float, kLanes>> sums(size);
    for (int64_t i = 0; i < size; ++i) {
      std::array<float, kLanes> sum{};
      std::copy_n(pull + i * channels + first, lanes, sum.begin());
      for (int64_t j = 0; j < i; ++j) AddScaled(sum, -factor[i * size + j], sums[j]);
      for (int64_t lane = 0; lane < kLanes; ++lane) sums[i][lane] = sum[lane] / factor[i * size + i];
    }
    for (int64_t i = size - 1; i >= 0; --i) {
      std::array<float, kLanes> error{};
      for (int64_t lane = 0; lane < lanes; ++lane) {
        float& weight = weights[(first + lane) * depth + i];
        const float rounded =
            Nearest(weight + sums[i][lane] / factor[i * size + i], scales[first + lane], largest_code);
        errors[(first + lane) * size + i] = error[lane] = weight - rounded;
        weight = rounded;
      }
      for (int64_t j = 0; j < i; ++j) AddScaled(sums[j], factor[i * size + j], error);
    }
  }

  static void AddScaled(std::array<float, kLanes>& sum, float scale, const std::array<float, kLanes>& terms) {
#pragma GCC unroll 32
    for (int64_t lane = 0; lane < kLanes; ++lane) sum[lane] += scale * terms[lane];
  }
};

// Between the layout of the node's weights and [groups, channels, depth].
void CopyWeights(const WeightedProduct& product, float* own, float* by_channel, bool to_own) {
  for (int64_t channel = 0; channel < product.all_channels(); ++channel) {
    for (int64_t place = 0; place < product.depth; ++place) {
      float& a = own[product.IndexOf(channel, place)];
      float& b = by_channel[channel * product.depth + place];
      (to_own ? a : b) = to_own ? b : a;
    }
  }
}

}  // namespace

Tensor RoundToNearest(const WeightedProduct& product, const WeightGrid& grid) {
  Tensor rounded = Tensor::Allocate(DType::kFloat32, product.weights.sizes());
  const float* from = product.weights.data<float>();
  ForEachChannelRun(rounded, product.weights_axis, [&](int64_t channel, float* to, int64_t count) {
    for (int64_t i = 0; i < count; ++i) to[i] = Nearest(*from++, grid.scales[channel], grid.largest_code);
  });
  return rounded;
}

FeedbackRounder::FeedbackRounder(const Lab& lab)
    : plain_(CompileProduct(false, lab)), transposing_(CompileProduct(true, lab)) {}

Tensor FeedbackRounder::Multiply(const Tensor& a, const Tensor& b, bool transposes_b) const {
  Attempt attempt = (transposes_b ? transposing_ : plain_)({{"a", a}, {"b", b}});
  if (attempt.refusal) throw Error(*attempt.refusal);
  return attempt.outputs.at("y");
}

Tensor FeedbackRounder::Round(const WeightedProduct& product, const WeightGrid& grid, const Batch& inputs,
                              const Batch& exact_inputs) const {
  constexpr int64_t kMostElements = 16 << 20;
  const int64_t groups = product.groups;
  const int64_t channels = product.channels;
  const int64_t depth = product.depth;
  const int64_t most_rows =
      std::min(std::max<int64_t>(32 * depth, 4096), kMostElements / (groups * std::max(depth, channels)));
  Tensor rows = product.Rows(inputs, most_rows);
  Tensor misses = product.Rows(exact_inputs, most_rows);
  const int64_t count = rows.sizes().back();
  if (count < 2 || misses.sizes() != rows.sizes()) return RoundToNearest(product, grid);
  std::transform(misses.data<float>(), misses.data<float>() + misses.element_count(), rows.data<float>(),
                 misses.mutable_data<float>(),
                 [](float exact, float rounded) { return kShareOfMisses * (exact - rounded); });
  if (product.takes_bias()) {
    Centre(rows);
    Centre(misses);
  }
  Tensor weights = Tensor::Allocate(DType::kFloat32, {groups, channels, depth});
  CopyWeights(product, Tensor(product.weights).mutable_data<float>(), weights.mutable_data<float>(), /*to_own=*/false);
  Tensor residuals = Multiply(weights, misses, false);  // [groups, channels, rows].

  // The fewer rows there are for each weight, the more of what they show is chance.
  const float damping = 0.003F + 0.15F * static_cast<float>(depth) / static_cast<float>(count);
  const int64_t blocks = groups > 1 ? 1 : (depth + kLongestBlock - 1) / kLongestBlock;
  for (int64_t index = 0; index < blocks; ++index) {
    const int64_t start = index * depth / blocks;
    const int64_t size = (index + 1) * depth / blocks - start;
    const Tensor part(DType::kFloat32, {groups, size, count}, rows.storage(),
                      rows.bytes().subspan(start * count * sizeof(float), groups * size * count * sizeof(float)));
    Tensor factors = Multiply(part, part, true);
    const Tensor pulls = Multiply(part, residuals, true);
    Tensor errors = Tensor::Allocate(DType::kFloat32, {groups, channels, size});
    ParallelFor(groups, size * size * size, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group)
        Factorise(factors.mutable_data<float>() + group * size * size, size, damping);
    });
    const int64_t tasks = (channels + kLanes - 1) / kLanes;
    ParallelFor(groups * tasks, size * size * kLanes, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task / tasks * channels;
        Block{size,
              channels,
              factors.data<float>() + task / tasks * size * size,
              pulls.data<float>() + first * size,
              weights.mutable_data<float>() + first * depth + start,
              depth,
              errors.mutable_data<float>() + first * size,
              grid.scales.data() + first,
              grid.largest_code}
            .RoundLanes(task % tasks * kLanes);
      }
    });
    if (index + 1 == blocks) break;
    const Tensor added = Multiply(errors, part, false);
    std::transform(added.data<float>(), added.data<float>() + added.element_count(), residuals.data<float>(),
                   residuals.mutable_data<float>(), std::plus());
  }
  // Inputs that are not finite leave nothing to go by.
  if (!std::all_of(weights.data<float>(), weights.data<float>() + weights.element_count(),
                   [](float weight) { return std::isfinite(weight); })) {
    return RoundToNearest(product, grid);
  }
  Tensor rounded = Tensor::Allocate(DType::kFloat32, product.weights.sizes());
  CopyWeights(product, rounded.mutable_data<float>(), weights.mutable_data<float>(), /*to_own=*/true);
  return rounded;
}

}  // namespace opexpand::inline internal
