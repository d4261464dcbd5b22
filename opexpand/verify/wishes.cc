#include "opexpand/verify/wishes.h"

#include <algorithm>
#include <cmath>

namespace opexpand::inline internal {
namespace {

// Past any window that only one model has, as far as the weights and the inputs' ranks make that affordable.
int64_t LongLength(const Graph& graph, const ModelPair& models) {
  constexpr double kLongestWindow = 4096;
  constexpr double kMostProducts = 1e10;
  constexpr double kMostElements = 1 << 17;
  std::vector<double> one_sided;
  std::ranges::set_symmetric_difference(models.original().Numbers(), models.rewritten().Numbers(),
                                        std::back_inserter(one_sided));
  double length = 300;
  for (const double number : one_sided) {
    if (std::abs(number) <= kLongestWindow && number == std::floor(number)) {
      length = std::max(length, std::abs(number) * 9 / 8 + 3);
    }
  }
  for (const GraphInput& input : graph.inputs) {
    const Shape& shape = graph.value(input.value).abstract.shape;
    if (!shape.has_rank() || shape.rank() < 2) continue;
    const auto lengths =
        std::count_if(shape.dims().begin() + 1, shape.dims().end(), [](const Dim& dim) { return !dim.is_static(); });
    if (lengths > 1) length = std::min(length, std::pow(kMostElements, 1.0 / static_cast<double>(lengths)));
  }
  const double affordable = kMostProducts / static_cast<double>(1 + models.original().ConstantElements());
  return static_cast<int64_t>(std::max(std::min(length, affordable), 20.0));
}

}  // namespace

std::vector<Wish> WishesFor(const Graph& graph, const ModelPair& models, const SampleSource& source) {
  using enum Wish::Sizes;
  std::vector<Wish> wishes = {{UsualStyle(0)}};
  // Each sample of a conversion needs disturbed runs.
  if (!models.narrowed() || !models.is_costly()) wishes.push_back({UsualStyle(1)});
  // Large values would overflow a 16-bit float by right, and it does not keep the rows that a mask hides entirely.
  if (!models.narrowed())
    wishes.push_back({{.seed = 2, .values = ValueKind::kMixed, .pads_left = true}, {}, kAsBefore});
  wishes.push_back({kShortest, {}, kNew});
  wishes.push_back({{.seed = 4, .batch = 1, .length = LongLength(graph, models), .image = 160}, {}, kNew});
  if (models.narrowed()) wishes.push_back({{.seed = 5, .values = ValueKind::kZeros}, {}, kAsBefore});
  for (Feeds& settings : source.Settings())
    wishes.push_back({{.seed = static_cast<int>(wishes.size()) + 1}, std::move(settings), kAsBefore});
  wishes.push_back({kOddImage, {}, kNew});
  return wishes;
}

}  // namespace opexpand::inline internal
