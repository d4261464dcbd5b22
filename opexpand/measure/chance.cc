#include "opexpand/measure/chance.h"

#include <algorithm>
#include <cmath>

#include "opexpand/ir/text.h"

namespace opexpand::inline internal {
namespace {

// Sixteen normal draws span about 3.5 deviations, so this leaves a false alarm to one case in 100,000.
constexpr double kSpans = 3;

std::pair<double, double> MeanAndDeviation(const Tensor& tensor) {
  std::vector<double> values = tensor.ToDoubles();
  std::erase_if(values, [](double value) { return !std::isfinite(value); });
  const auto count = static_cast<double>(values.size());
  double mean = 0;
  double variance = 0;
  for (const double value : values) mean += value / count;
  for (const double value : values) variance += (value - mean) * (value - mean) / count;
  return {mean, std::sqrt(variance)};
}

bool IsFinite(const Tensor& tensor) {
  return std::ranges::all_of(tensor.ToDoubles(), [](double value) { return std::isfinite(value); });
}

template <class Figure>
double Span(const std::vector<Tensor>& draws, const Figure& figure) {
  std::vector<double> figures;
  for (const Tensor& draw : draws) {
    if (const double value = figure(draw); std::isfinite(value)) figures.push_back(value);
  }
  return figures.empty() ? 0 : std::ranges::max(figures) - std::ranges::min(figures);
}

}  // namespace

Chance ChanceOf(const std::vector<Tensor>& draws) {
  Chance chance = {.mean = Span(draws, [](const Tensor& draw) { return MeanAndDeviation(draw).first; }),
                   .deviation = Span(draws, [](const Tensor& draw) { return MeanAndDeviation(draw).second; }),
                   .count = Span(draws, [](const Tensor& draw) { return static_cast<double>(draw.element_count()); })};
  for (int64_t i = 0; chance.count == 0 && i < draws[0].element_count(); ++i) {
    chance.element = std::max(chance.element, Span(draws, [&](const Tensor& draw) { return draw.DoubleAt(i); }));
  }
  return chance;
}

double LeewayOf(const Chance& chance) { return kSpans * chance.element; }

std::string DistributionMismatch(const Tensor& actual, const Tensor& draw, const Chance& chance, double atol) {
  if (std::abs(static_cast<double>(actual.element_count() - draw.element_count())) > kSpans * chance.count) {
    return Format("it has {} random elements, not about {}", actual.element_count(), draw.element_count());
  }
  if (IsFinite(draw) && !IsFinite(actual)) return "some of its random elements are not finite";
  const auto [mean, deviation] = MeanAndDeviation(actual);
  const auto [its_mean, its_deviation] = MeanAndDeviation(draw);
  if (std::abs(mean - its_mean) <= kSpans * chance.mean + atol &&
      std::abs(deviation - its_deviation) <= kSpans * chance.deviation + atol) {
    return "";
  }
  return Format("its random elements have mean {:.3g} and deviation {:.3g}, not about {:.3g} and {:.3g}", mean,
                deviation, its_mean, its_deviation);
}

}  // namespace opexpand::inline internal
