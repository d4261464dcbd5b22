#include "opexpand/quantize/sample_set.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "opexpand/measure/random.h"

namespace opexpand::inline internal {

namespace {

constexpr size_t kFewest = 8;
constexpr int64_t kMost = 128;
constexpr int64_t kMostBytes = int64_t{256} << 20;

std::string HowToGive(const Graph& graph) {
  Strings inputs;
  for (const GraphInput& input : graph.inputs) {
    const GraphValue& value = graph.value(input.value);
    if (!input.default_value) inputs.push_back(Format("'{}' ({})", value.name, value.abstract));
  }
  return Format("give at least {} real samples, and better 64, with --inputs: a folder of .npz files that each hold {}",
                kFewest, Join(inputs));
}

void RequireFinite(const Feeds& inputs) {
  for (const auto& [name, tensor] : inputs) {
    if (!IsFloat(tensor.dtype())) continue;
    const std::vector<double> numbers = tensor.ToDoubles();
    if (std::ranges::any_of(numbers, [](double number) { return std::isnan(number); }))
      ThrowInvalid("input '{}' holds NaN, which no range can", name);
  }
}

size_t HashOf(const Feeds& inputs) {
  size_t hash = 0;
  for (const auto& [name, tensor] : inputs)
    hash = 31 * hash + std::hash<std::string_view>()({tensor.data<char>(), tensor.bytes().size()});
  return hash;
}

}  // namespace

SampleSet ChooseCalibrationSamples(const Model& model, const Lab& lab) {
  if (!lab.for_each_given) ThrowInvalid("--quantize takes its ranges from real inputs; {}", HowToGive(model.graph));
  SampleSet set;
  std::vector<Sample> kept;
  std::set<size_t> hashes;
  int64_t room = kMost;
  Random random(0);
  lab.for_each_given(model.graph, [&](const Sample& sample) {
    lab.Announce(Format("Reading sample {}", ++set.given));
    Feeds inputs = WithContext([&] { return sample.label; },
                               [&] {
                                 CheckInputs(model, sample.inputs);
                                 RequireFinite(sample.inputs);
                                 return InputsFor(model.graph, sample.inputs);
                               });
    // A twin among those held out would flatter the result.
    if (!hashes.insert(HashOf(inputs)).second) return;
    int64_t bytes = 1;
    for (const auto& [name, tensor] : inputs) bytes += std::ssize(tensor.bytes());
    room = std::clamp<int64_t>(kMostBytes / bytes, kFewest, room);
    // Shuffled as they come, since a folder is often sorted by class.
    const auto place = static_cast<size_t>(random.Integer(0, static_cast<double>(hashes.size() - 1)));
    kept.push_back({sample.label, std::move(inputs)});
    if (place < kept.size()) std::swap(kept[place], kept.back());
    if (std::ssize(kept) > room) kept.resize(room);
  });
  if (kept.size() < kFewest) {
    const std::string found = std::cmp_equal(hashes.size(), set.given) ? Format("{} samples are too few", set.given)
                              : hashes.size() == 1
                                  ? Format("the {} samples are all alike", set.given)
                                  : Format("only {} of the {} samples differ", hashes.size(), set.given);
    ThrowInvalid("{}; {}", found, HowToGive(model.graph));
  }
  const auto first_held = kept.end() - std::ssize(kept) / 4;
  set.calibration.assign(kept.begin(), first_held);
  set.held_out.assign(first_held, kept.end());
  return set;
}

}  // namespace opexpand::inline internal
