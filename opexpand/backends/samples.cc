#include "opexpand/backends/samples.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <set>

#include "opexpand/ir/walk.h"
#include "opexpand/measure/seen_sizes.h"

namespace opexpand::inline internal {
namespace {

using enum SampleKind;

// An emulator takes seconds to run such a model once.
constexpr int64_t kManyWeightBytes = 4 << 20;

bool IsUniform(const Tensor& tensor, const Tensor& first) {
  if (!IsCompute(tensor.dtype()) || !IsCompute(first.dtype()) || first.element_count() == 0) return false;
  return std::ranges::all_of(tensor.ToDoubles(), [&](double value) { return value == first.DoubleAt(0); });
}

// Backends compute integers in 32 bits or fewer.
bool Overflows(const Tensor& tensor) {
  const auto is_huge = [](double value) { return std::abs(value) >= LargestValue(DType::kInt32); };
  return IsInteger(tensor.dtype()) && std::ranges::any_of(tensor.ToDoubles(), is_huge);
}

class Chooser {
 public:
  Chooser(const Subject& original, const Model& prepared, const VerifyOptions& options, const Backend& backend,
          const Runtimes& runtimes)
      : model_(prepared),
        options_(options),
        backend_(backend),
        facts_(prepared.graph, {}, runtimes.context),
        original_(original, prepared, options.frozen_inputs, runtimes),
        source_(prepared, facts_, runtimes.context.infer, options.sizes, {},
                [this](const Feeds& inputs) { return RunOriginal(inputs); }) {}

  Samples Run() && {
    for (const Sample& sample : options_.samples) AddGiven(sample);
    const bool trusts_only_given = !samples_.inputs.empty() && !original_.refusal().empty();
    if (!trusts_only_given && !AddStyled(UsualStyle(0)) && samples_.inputs.empty()) {
      original_.TurnToExecutor();
      AddStyled(UsualStyle(0));
    }
    samples_.reference = trusts_only_given ? "the given outputs" : "the original on " + original_.description();
    if (samples_.inputs.empty() && !backend_.runs()) {
      return {.inputs = {refused_}, .expected = {{}}, .kinds = {kOrdinary}};
    }
    if (!trusts_only_given && !samples_.inputs.empty()) {
      AddVariety();
      MeasureChance();
    }
    if (backend_.runs()) RequireValuesToCompare();
    NoteUnvariedDims();
    return std::move(samples_);
  }

 private:
  Feeds Held(Feeds inputs) const {
    for (auto& [name, tensor] : inputs) tensor = AsBackendHolds(tensor, backend_);
    return inputs;
  }

  void Push(Feeds inputs, std::vector<Tensor> expected, SampleKind kind) {
    if (kind != kOrdinary) std::ranges::transform(expected, expected.begin(), WithoutInfinities);
    samples_.inputs.push_back(std::move(inputs));
    samples_.expected.push_back(std::move(expected));
    samples_.kinds.push_back(kind);
  }

  Attempt RunOriginal(const Feeds& inputs) { return original_.Run(Held(inputs)); }

  // Returns false if the original does not take it.
  bool Add(const std::optional<SoughtSample>& sought, SampleKind extreme_kind = kChosen) {
    if (!sought) return false;
    if (sought->reference.refusal) {
      if (refused_.empty()) refused_ = sought->sample.inputs;
      return false;
    }
    Feeds inputs = Held(sought->sample.inputs);
    if (std::ranges::count(samples_.inputs, inputs) > 0) return true;
    std::vector<Tensor> expected = InOrder(model_.graph, sought->reference.outputs);
    if (sought->extreme && std::ranges::any_of(expected, Overflows)) return false;
    Push(std::move(inputs), std::move(expected), sought->extreme ? extreme_kind : kOrdinary);
    return true;
  }

  bool AddStyled(const SampleStyle& style) { return Add(source_.Seek({style})); }

  void AddGiven(const Sample& sample) {
    const Feeds inputs = SeededSample(model_, 0, options_.sizes, InputsFor(model_.graph, sample.inputs)).inputs;
    if (Add(SoughtSample{{.inputs = inputs}, RunOriginal(inputs)})) return;
    if (sample.expected.empty()) {
      samples_.notes.push_back(Format("ONNX Runtime can't run the original on {}.", sample.label));
      return;
    }
    Push(inputs, InOrder(model_.graph, sample.expected), kOrdinary);
  }

  void AddVariety() {
    // A row that a mask hides entirely is rounding noise in 16 bits.
    const bool is_coarse = IsHalf(PrecisionOf(model_.graph, backend_));
    const Sample first = {.inputs = samples_.inputs.back()};
    SampleStyle second = UsualStyle(1);
    second.pads_left = !is_coarse;
    AddStyled(second);
    Add(source_.Seek({kShortest, {}, Wish::Sizes::kNew}));
    if (ConstantBytes(model_.graph) > kManyWeightBytes || !backend_.runs()) return;
    Add(source_.Seek({kOddImage, {}, Wish::Sizes::kNew}));
    AddStyled({.values = ValueKind::kZeros});
    AddStyled({.values = ValueKind::kUnit});
    for (int round = 0, rounds = Rounds(); round < rounds; ++round) {
      if (round > 0) AddStyled({.seed = 10 + round});
      AddStyled({.seed = 20 + round, .values = ValueKind::kTies});
      if (!is_coarse) AddStyled({.seed = 30 + round, .values = ValueKind::kMixed});
      Add(source_.Vary(first, Variation::kWideIntegers));
      Add(source_.Vary(first, Variation::kIndicesFromEnd));
      if (is_coarse) Add(source_.Vary(first, Variation::kStrainingFloats), kStrain);
    }
    if (HasUniformOutput()) AddSpecialFloats(first);
  }

  // An output of few elements is right by chance too easily.
  int Rounds() const {
    constexpr int64_t kEnoughElements = 128;
    constexpr int64_t kMostRounds = 6;
    int64_t fewest = kEnoughElements;
    for (const Tensor& output : samples_.expected[0]) fewest = std::clamp<int64_t>(output.element_count(), 1, fewest);
    return static_cast<int>(std::min(kEnoughElements / fewest, kMostRounds));
  }

  bool HasUniformOutput() const {
    const auto is_uniform = [&](int64_t i) {
      return std::ranges::all_of(samples_.expected,
                                 [&](const auto& each) { return IsUniform(each[i], samples_.expected[0][i]); });
    };
    return std::ranges::any_of(AxisRange(0, std::ssize(model_.graph.outputs)), is_uniform);
  }

  // An output that never changes may be a test for them.
  void AddSpecialFloats(const Sample& first) {
    if (!Add(source_.Vary(first, Variation::kSpecialFloats)) || !HasUniformOutput()) return;
    samples_.inputs.pop_back();
    samples_.expected.pop_back();
    samples_.kinds.pop_back();
  }

  void MeasureChance() {
    bool may_be_random = false;
    ForEachNode(model_.graph,
                [&](const Graph&, const Node& node) { may_be_random |= node.op.effect() == Effect::kRandom; });
    std::set<size_t> random;
    for (size_t sample = 0; may_be_random && sample < samples_.inputs.size(); ++sample) {
      Results runs;
      while (runs.size() < kDrawsForChance)
        runs.push_back(InOrder(model_.graph, original_.Run(samples_.inputs[sample]).outputs));
      for (size_t i = 0; i < model_.graph.outputs.size(); ++i) {
        std::vector<Tensor> draws;
        for (const std::vector<Tensor>& run : runs) draws.push_back(run[i]);
        if (!IsCompute(draws[0].dtype()) || std::ranges::count(draws, draws[0]) == kDrawsForChance) continue;
        random.insert(i);
        // The expected value is a draw too.
        draws.push_back(samples_.expected[sample][i]);
        std::erase_if(draws, [](const Tensor& draw) { return !draw; });
        samples_.chances[{sample, i}] = ChanceOf(draws);
      }
    }
    for (const size_t i : random) {
      samples_.notes.push_back(
          Format("Output '{}' is random, so only its distribution was compared.", model_.graph.outputs[i].name));
    }
  }

  void NoteUnvariedDims() {
    SeenSizes sizes;
    for (const Feeds& inputs : samples_.inputs) sizes.Add(inputs);
    for (const auto& [dim, size] : sizes.UnvariedDims(model_.graph)) {
      samples_.notes.push_back(Format("Dim '{}' is dynamic, but was asked about only at size {}.", dim, size));
    }
  }

  // As a detector's map is on noise, where it finds nothing.
  void NoteIfFaint(size_t output) {
    const auto is_faint = [&](const std::vector<Tensor>& expected) {
      return IsFloat(expected[output].dtype()) && std::ranges::none_of(expected[output].ToDoubles(), [](double value) {
               return std::abs(value) >= kLeastScale;
             });
    };
    if (!std::ranges::all_of(samples_.expected, is_faint)) return;
    samples_.notes.push_back(
        Format("Output '{}' stayed under {} on every sample, so it shows little. Give a real sample with --inputs.",
               model_.graph.outputs[output].name, kLeastScale));
  }

  void RequireValuesToCompare() {
    if (samples_.inputs.empty()) {
      ThrowUnsupported(
          "nothing says what the backend must compute, since the original can't be run: {}\n"
          "Give inputs, and outputs that you trust, with --inputs",
          original_.refusal());
    }
    size_t blank = 0;
    for (size_t i = 0; i < model_.graph.outputs.size(); ++i) {
      const auto says_something = [&](const std::vector<Tensor>& expected) {
        return IsCompute(expected[i].dtype()) &&
               std::ranges::any_of(expected[i].ToDoubles(), [](double value) { return !std::isnan(value); });
      };

      if (std::ranges::any_of(samples_.expected, says_something)) {
        NoteIfFaint(i);
        continue;
      }
      ++blank;
      samples_.notes.push_back(
          Format("Output '{}' held no number to compare on any sample.", model_.graph.outputs[i].name));
    }
    if (blank == model_.graph.outputs.size()) {
      ThrowUnsupported("no sample makes the original give a number to compare; give one that does with --inputs");
    }
  }

  const Model& model_;
  const VerifyOptions& options_;
  const Backend& backend_;
  ValueFacts facts_;
  Original original_;
  SampleSource source_;
  Feeds refused_;
  Samples samples_;
};

}  // namespace

Samples ChooseSamples(const Subject& original, const Model& prepared, const VerifyOptions& options,
                      const Backend& backend, const Runtimes& runtimes) {
  return Chooser(original, prepared, options, backend, runtimes).Run();
}

}  // namespace opexpand::inline internal
