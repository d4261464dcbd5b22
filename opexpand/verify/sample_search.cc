#include "opexpand/verify/sample_search.h"

#include <cmath>

#include "opexpand/verify/size_search.h"

namespace opexpand::inline internal {

SampleSearch::SampleSearch(const Model& source, ModelPair& models, const VerifyOptions& options,
                           const ExpanderInfer& infer)
    : source_(source), models_(models), options_(options), infer_(infer), wishes_{{UsualStyle(0)}} {
  // Each sample of a conversion needs disturbed runs.
  if (!models.narrowed() || !models.is_costly()) wishes_.push_back({UsualStyle(1)});
  // Large values would overflow a 16-bit float by right, and it does not keep the rows that a mask hides entirely.
  if (!models.narrowed()) wishes_.push_back({{.seed = 2, .values = Probe::kMixed, .pads_left = true}});
  wishes_.push_back({{.seed = 3, .batch = 1, .length = 1, .image = 32}, {}, true});
  const int64_t length = LongLength();
  wishes_.push_back({{.seed = 4, .batch = 1, .length = length, .image = 160}, {}, true});
  if (models.narrowed()) wishes_.push_back({{.seed = 5, .values = Probe::kZeros}});
  WishForSettings();
}

// Past any window that only one model has, as far as the weights and the inputs' ranks make that affordable.
int64_t SampleSearch::LongLength() const {
  constexpr double kLongestWindow = 4096;
  constexpr double kMostProducts = 1e10;
  constexpr double kMostElements = 1 << 17;
  std::vector<double> one_sided;
  std::ranges::set_symmetric_difference(models_.original().Numbers(), models_.rewritten().Numbers(),
                                        std::back_inserter(one_sided));
  double length = 300;
  for (const double number : one_sided) {
    if (std::abs(number) <= kLongestWindow && number == std::floor(number)) {
      length = std::max(length, std::abs(number) * 9 / 8 + 3);
    }
  }
  for (const GraphInput& input : source_.graph.inputs) {
    const Shape& shape = source_.graph.value(input.value).abstract.shape;
    if (!shape.has_rank() || shape.rank() < 2) continue;
    const auto lengths =
        std::count_if(shape.dims().begin() + 1, shape.dims().end(), [](const Dim& dim) { return !dim.is_static(); });
    if (lengths > 1) length = std::min(length, std::pow(kMostElements, 1.0 / static_cast<double>(lengths)));
  }
  const double affordable = kMostProducts / static_cast<double>(1 + models_.original().ConstantElements());
  return static_cast<int64_t>(std::max(std::min(length, affordable), 20.0));
}

// An input of one element that is compared with a constant, or decides a branch, gets each value that matters.
void SampleSearch::WishForSettings() {
  constexpr size_t kMostSettings = 6;
  const Graph& graph = source_.graph;
  std::vector<std::pair<const GraphValue*, double>> settings;
  for (const GraphInput& input : graph.inputs) {
    const GraphValue& value = graph.value(input.value);
    if (!value.abstract.shape.is_static() || !value.abstract.shape.element_count().Is(1) ||
        options_.frozen_inputs.contains(value.name)) {
      continue;
    }
    std::set<double> numbers;
    if (value.abstract.dtype == DType::kBool) numbers = {0, 1};
    std::set<ValueId> copies = {input.value};
    for (const Node& node : graph.nodes()) {
      if (std::ranges::none_of(node.inputs, [&](ValueId operand) { return copies.contains(operand); })) continue;
      if (node.op.Is(OpTrait::kCasts) || node.op.Is(OpTrait::kOnlyReshapes) || node.op.Is(OpTrait::kIdentity)) {
        copies.insert(node.outputs[0]);
      }
      for (const ValueId operand : node.inputs) {
        const Tensor constant = operand == kNoValue ? Tensor() : graph.value(operand).abstract.constant;
        if (!node.op.Is(OpTrait::kDiscontinuous) || !IsCompute(constant.dtype()) || constant.element_count() != 1) {
          continue;
        }
        numbers.insert(constant.DoubleAt(0));
        if (!node.op.Is(OpTrait::kCommutative)) numbers.insert({constant.DoubleAt(0) - 1, constant.DoubleAt(0) + 1});
      }
    }
    for (const double number : numbers) {
      if (IsCompute(value.abstract.dtype) && settings.size() < kMostSettings) settings.emplace_back(&value, number);
    }
  }
  for (const auto& [input, number] : settings) {
    const Tensor tensor = Tensor::FromDoubles(input->abstract.dtype, input->abstract.shape.sizes(), {number});
    wishes_.push_back({{.seed = static_cast<int>(wishes_.size()) + 1}, {{input->name, tensor}}});
  }
}

std::optional<SoughtSample> SampleSearch::Seek(const Wish& wish) {
  Feeds given = options_.frozen_inputs;
  given.insert(wish.settings.begin(), wish.settings.end());
  // What only a run can tell is met by trying other lengths: shorter ones for a long sample, and else longer ones.
  std::vector<SampleStyle> styles = {wish.style};
  if (!wish.style.values) styles[0].values = taken_values_;
  const auto also = [&](int64_t length, int64_t image) {
    SampleStyle& style = styles.emplace_back(SampleStyle(styles[0]));
    std::tie(style.batch, style.length, style.image) = std::tuple(1, length, image);
  };
  if (wish.is_for_its_sizes && wish.style.length > 1) {
    for (const int64_t divisor : {2, 4, 8}) also(std::max<int64_t>(wish.style.length / divisor, 17), 128);
  } else if (!wish.is_for_its_sizes && !taken_sizes_) {
    // A detector may fail on an image in which it finds nothing.
    if (!wish.style.values) styles.emplace_back(wish.style).values = Probe::kUnit;
    for (const auto& [length, image] : {std::pair(1, 32), {32, 224}, {64, 256}, {256, 320}, {512, 512}}) {
      also(length, image);
    }
    for (const int64_t length : {256, 512, 4096}) {
      also(length, length);
      styles.back().only_last_axes = true;
    }
  }
  std::optional<SoughtSample> first;
  std::set<std::pair<std::map<std::string, Ints>, std::optional<Probe>>> tried;
  for (const SampleStyle& style : styles) {
    const bool keeps_sizes = taken_sizes_ && !wish.is_for_its_sizes && next_ > kSeededSamples;
    DimSizes sizes = keeps_sizes ? *taken_sizes_ : SeekSizes(source_, style, options_.sizes, given, infer_);
    const std::map<std::string, Ints> shapes = StyledShapes(source_, style, sizes, given);
    if (!tried.emplace(shapes, style.values).second || (wish.is_for_its_sizes && taken_shapes_.contains(shapes))) {
      continue;
    }
    SoughtSample sought = {
        StyledSample(source_, style, sizes, given, &models_.original().facts()), {}, wish.style.values.has_value()};
    for (const auto& [name, tensor] : wish.settings) {
      sought.sample.label += Format(", {}={:g}", name, tensor.DoubleAt(0));
    }
    sought.reference = models_.RunOriginal(sought.sample.inputs);
    if (!sought.reference.refusal) {
      if (!taken_sizes_ && !sought.extreme) taken_values_ = style.values;
      if (!taken_sizes_) taken_sizes_ = sizes;
      taken_shapes_.insert(shapes);
      return sought;
    }
    if (!first) first = std::move(sought);
  }
  return first;
}

std::optional<SoughtSample> SampleSearch::Next() {
  while (next_ < wishes_.size()) {
    try {
      if (std::optional<SoughtSample> sought = Seek(wishes_[next_++])) return sought;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnsupported) throw;
      return SoughtSample{{.label = "seeded inputs"}, {.refusal = error}};
    }
  }
  return std::nullopt;
}

}  // namespace opexpand::inline internal
