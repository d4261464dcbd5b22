#include "opexpand/backends/samples.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <set>

#include "opexpand/ir/walk.h"
#include "opexpand/verify/size_search.h"

namespace opexpand::inline internal {
namespace {

using enum SampleKind;

// An emulator takes seconds to run such a model once.
constexpr int64_t kManyWeightBytes = 4 << 20;

bool IsLarge(const Graph& graph) {
  int64_t bytes = 0;
  for (const GraphValue& value : graph.values()) bytes += std::ssize(value.abstract.constant.bytes());
  ForEachNode(graph, [&](const Graph&, const Node& node) {
    for (const auto& [name, attribute] : node.op.attributes()) {
      if (const auto* tensor = attribute.As<Tensor>()) bytes += std::ssize(tensor->bytes());
    }
  });
  return bytes > kManyWeightBytes;
}

// Token ids are never negative, but an index into computed data may be.
bool IndexesComputedData(const Graph& graph, ValueId input) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return node.inputs.size() > 1 && node.inputs[1] == input && node.op.Is(OpTrait::kSelects) &&
           !graph.value(node.inputs[0]).abstract.constant;
  });
}

// An op that takes nothing but integers works on their bits, and then all of those count.
bool MeetsBitwiseOp(const Graph& graph, ValueId input) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    if (!node.op.Is(OpTrait::kElementwise) || node.op.Is(OpTrait::kDequantizes) ||
        std::ranges::count(node.inputs, input) == 0) {
      return false;
    }
    const Parameter* first = node.op.signature().InputAt(0);
    return first != nullptr && (node.op.signature().TypesOf(first->group) - kIntegerTypes).empty();
  });
}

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
        runtimes_(runtimes),
        facts_(prepared.graph, {}, runtimes.context),
        original_(original, prepared, options.frozen_inputs, runtimes) {}

  Samples Run() && {
    for (const Sample& sample : options_.samples) AddGiven(sample);
    const bool trusts_only_given = !samples_.inputs.empty() && !original_.refusal().empty();
    if (!trusts_only_given && !AddFirst() && samples_.inputs.empty()) {
      original_.TurnToExecutor();
      AddFirst();
    }
    samples_.reference = trusts_only_given ? "the given outputs" : "the original on " + original_.description();
    if (samples_.inputs.empty() && !backend_.runs()) {
      return {.inputs = {Seeded(UsualStyle(0))}, .expected = {{}}, .kinds = {kOrdinary}};
    }
    if (!trusts_only_given && !samples_.inputs.empty()) {
      AddVariety();
      ExemptRandomOutputs();
    }
    if (backend_.runs()) RequireValuesToCompare();
    return std::move(samples_);
  }

 private:
  using Change = std::function<std::optional<double>(const GraphInput& input, double element)>;

  Feeds Seeded(const SampleStyle& style) const {
    const DimSizes sizes = SeekSizes(model_, style, options_.sizes, {}, runtimes_.context.infer);
    return StyledSample(model_, style, sizes, {}, &facts_).inputs;
  }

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

  // Returns false if the original does not take them.
  bool Add(const Feeds& drawn, SampleKind kind) {
    Feeds inputs = Held(drawn);
    if (std::ranges::count(samples_.inputs, inputs) > 0) return true;
    std::optional<std::vector<Tensor>> expected = original_.Run(inputs);
    if (!expected || (kind != kOrdinary && std::ranges::any_of(*expected, Overflows))) return false;
    Push(std::move(inputs), *std::move(expected), kind);
    return true;
  }

  void AddGiven(const Sample& sample) {
    const Feeds inputs = SeededSample(model_, 0, options_.sizes, InputsFor(model_.graph, sample.inputs)).inputs;
    if (Add(inputs, kOrdinary)) return;
    if (sample.expected.empty()) {
      samples_.notes.push_back(Format("ONNX Runtime can't run the original on {}.", sample.label));
      return;
    }
    std::vector<Tensor> expected;
    expected.reserve(model_.graph.outputs.size());
    for (const GraphOutput& output : model_.graph.outputs) {
      expected.push_back(sample.expected.contains(output.name) ? sample.expected.at(output.name) : Tensor());
    }
    Push(inputs, std::move(expected), kOrdinary);
  }

  Feeds Changed(Feeds inputs, const Change& change) const {
    for (const GraphInput& input : model_.graph.inputs) {
      const GraphValue& value = model_.graph.value(input.value);
      if (!inputs.contains(value.name)) continue;
      if (DescribesLayout(value) && !IndexesComputedData(model_.graph, input.value)) continue;
      Tensor& tensor = inputs.at(value.name);
      std::vector<double> elements = tensor.ToDoubles();
      for (double& element : elements) element = change(input, element).value_or(element);
      if (!elements.empty()) tensor = Tensor::FromDoubles(tensor.dtype(), tensor.sizes(), elements);
    }
    return inputs;
  }

  const GraphValue& ValueOf(const GraphInput& input) const { return model_.graph.value(input.value); }
  bool IsIndex(const GraphInput& input) const { return kIndexTypes.contains(ValueOf(input).abstract.dtype); }
  bool IsFree(const GraphInput& input) const { return !facts_[ValueOf(input).name].is_parameter; }

  bool IsReal(const GraphInput& input) const { return IsFloat(ValueOf(input).abstract.dtype) && IsFree(input); }

  // Seeded integers may be out of range for what they index, so smaller ones are tried too.
  bool AddStyled(const SampleStyle& style) {
    const Feeds seeded = Seeded(style);
    const SampleKind kind = style.values ? kProbe : kOrdinary;
    if (Add(seeded, kind)) return true;
    return std::ranges::any_of(Ints{4, 3, 2, 1}, [&](int64_t limit) {
      const Change reduce = [&](const GraphInput& input, double element) {
        return IsIndex(input) ? std::optional(std::fmod(std::abs(element), limit)) : std::nullopt;
      };
      return Add(Changed(seeded, reduce), kind);
    });
  }

  bool AddFirst() {
    return AddStyled(UsualStyle(0)) || AddStyled({.batch = 1, .length = 32, .image = 224, .values = Probe::kUnit});
  }

  void AddVariety() {
    // A row that a mask hides entirely is rounding noise in 16 bits.
    const bool is_coarse = IsHalf(PrecisionOf(model_.graph, backend_));
    const Feeds first = samples_.inputs.back();
    SampleStyle second = UsualStyle(1);
    second.pads_left = !is_coarse;
    AddStyled(second);
    if (IsLarge(model_.graph) || !backend_.runs()) return;
    AddStyled({.values = Probe::kZeros});
    AddStyled({.values = Probe::kUnit});
    for (int round = 0, rounds = Rounds(); round < rounds; ++round) {
      if (round > 0) AddStyled({.seed = 10 + round});
      AddStyled({.seed = 20 + round, .values = Probe::kTies});
      if (!is_coarse) AddStyled({.seed = 30 + round, .values = Probe::kMixed});
      AddWideIntegers(first);
      AddIndicesFromEnd(first);
      if (is_coarse) AddStrain(first);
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

  void AddWideIntegers(const Feeds& usual) {
    // Beyond what a 16-bit float holds exactly, and with products that a 32-bit one does.
    constexpr double kWide = 4000;
    constexpr double kAllBits = 1 << 30;
    const Change widen = [&](const GraphInput& input, double) -> std::optional<double> {
      if (!IsIndex(input) || !IsFree(input)) return std::nullopt;
      return MeetsBitwiseOp(model_.graph, input.value) ? random_.Integer(-kAllBits, kAllBits)
                                                       : random_.Integer(1, kWide);
    };
    Add(Changed(usual, widen), kProbe);
  }

  void AddIndicesFromEnd(const Feeds& usual) {
    for (const double limit : {9, 4, 3, 2, 1}) {
      const Change draw = [&](const GraphInput& input, double) {
        const bool applies = IsIndex(input) && IndexesComputedData(model_.graph, input.value);
        return applies ? std::optional(random_.Integer(-limit, limit - 1)) : std::nullopt;
      };
      if (Add(Changed(usual, draw), kProbe)) return;
    }
  }

  void AddStrain(const Feeds& usual) {
    const Change enlarge = [&](const GraphInput& input, double) {
      return IsReal(input) ? std::optional(random_.Integer(-kStrainingSize, kStrainingSize)) : std::nullopt;
    };
    Add(Changed(usual, enlarge), kStrain);
  }

  bool HasUniformOutput() const {
    const auto is_uniform = [&](int64_t i) {
      return std::ranges::all_of(samples_.expected,
                                 [&](const auto& each) { return IsUniform(each[i], samples_.expected[0][i]); });
    };
    return std::ranges::any_of(AxisRange(0, std::ssize(model_.graph.outputs)), is_uniform);
  }

  // An output that never changes may be a test for them.
  void AddSpecialFloats(const Feeds& first) {
    constexpr double kInfinite = std::numeric_limits<double>::infinity();
    size_t count = 0;
    Add(Changed(first,
                [&](const GraphInput& input, double element) {
                  const double choices[] = {std::numeric_limits<double>::quiet_NaN(), kInfinite, -kInfinite, element};
                  return IsReal(input) ? std::optional(choices[count++ % std::size(choices)]) : std::nullopt;
                }),
        kProbe);
    if (!HasUniformOutput() || samples_.inputs.size() == 1) return;
    samples_.inputs.pop_back();
    samples_.expected.pop_back();
    samples_.kinds.pop_back();
  }

  void ExemptRandomOutputs() {
    bool may_be_random = false;
    ForEachNode(model_.graph,
                [&](const Graph&, const Node& node) { may_be_random |= node.op.effect() == Effect::kRandom; });
    if (!may_be_random) return;
    const std::vector<Tensor> again = original_.Run(samples_.inputs[0]).value_or(samples_.expected[0]);
    for (size_t i = 0; i < again.size(); ++i) {
      if (again[i] == samples_.expected[0][i]) continue;
      for (std::vector<Tensor>& expected : samples_.expected) expected[i] = Tensor();
      samples_.notes.push_back(Format("Output '{}' is random, and was not compared.", model_.graph.outputs[i].name));
      random_outputs_.insert(i);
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
      if (random_outputs_.contains(i)) continue;
      if (std::ranges::any_of(samples_.expected, says_something)) {
        NoteIfFaint(i);
        continue;
      }
      ++blank;
      samples_.notes.push_back(Format("Output '{}' held no number on any sample.", model_.graph.outputs[i].name));
    }
    if (blank == model_.graph.outputs.size()) {
      ThrowUnsupported("no sample makes the original give a number to compare; give one that does with --inputs");
    }
  }

  const Model& model_;
  const VerifyOptions& options_;
  const Backend& backend_;
  const Runtimes& runtimes_;
  ValueFacts facts_;
  Original original_;
  Samples samples_;
  std::set<size_t> random_outputs_;
  Random random_{0};
};

}  // namespace

Samples ChooseSamples(const Subject& original, const Model& prepared, const VerifyOptions& options,
                      const Backend& backend, const Runtimes& runtimes) {
  return Chooser(original, prepared, options, backend, runtimes).Run();
}

}  // namespace opexpand::inline internal
