#include "opexpand/measure/sample_source.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "opexpand/measure/differences.h"

namespace opexpand::inline internal {
namespace {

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

bool IsIndex(const GraphValue& input) { return kIndexTypes.contains(input.abstract.dtype); }

}  // namespace

std::vector<Feeds> SampleSource::Settings() const {
  constexpr size_t kMostSettings = 6;
  const Graph& graph = model_.graph;
  std::vector<Feeds> settings;
  for (const GraphInput& input : graph.inputs) {
    const GraphValue& value = graph.value(input.value);
    if (!value.abstract.shape.is_static() || !value.abstract.shape.element_count().Is(1) ||
        given_.contains(value.name)) {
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
      if (!IsCompute(value.abstract.dtype) || settings.size() == kMostSettings) break;
      settings.push_back(
          {{value.name, Tensor::FromDoubles(value.abstract.dtype, value.abstract.shape.sizes(), {number})}});
    }
  }
  return settings;
}

// What only a run can tell is met by trying other lengths: shorter ones for a long sample, and else longer ones.
std::vector<SampleStyle> SampleSource::StylesFor(const Wish& wish) const {
  const bool is_for_its_sizes = wish.sizes == Wish::Sizes::kNew;
  std::vector<SampleStyle> styles = {wish.style};
  if (!wish.style.values) styles[0].values = taken_values_;
  const auto also = [&](int64_t length, int64_t image) {
    SampleStyle& style = styles.emplace_back(SampleStyle(styles[0]));
    std::tie(style.batch, style.length, style.image) = std::tuple(1, length, image);
  };
  if (is_for_its_sizes && wish.style.length > 1 && !wish.style.odd_image) {
    for (const int64_t divisor : {2, 4, 8}) also(std::max<int64_t>(wish.style.length / divisor, 17), 128);
  } else if (!is_for_its_sizes && !taken_sizes_) {
    // A detector may fail on an image in which it finds nothing.
    if (!wish.style.values) styles.emplace_back(wish.style).values = ValueKind::kUnit;
    for (const auto& [length, image] : {std::pair(1, 32), {32, 224}, {64, 256}, {256, 320}, {512, 512}}) {
      also(length, image);
    }
    for (const int64_t length : {256, 512, 4096}) {
      also(length, length);
      styles.back().only_last_axes = true;
    }
  }
  return styles;
}

bool SampleSource::TryChanged(SoughtSample& sought, const Change& change) const {
  Feeds inputs = sought.sample.inputs;
  for (const GraphInput& input : model_.graph.inputs) {
    const GraphValue& value = model_.graph.value(input.value);
    if (!inputs.contains(value.name) || given_.contains(value.name) || !IsCompute(value.abstract.dtype)) continue;
    if (facts_[value.name].from_layout && !IndexesComputedData(model_.graph, input.value)) continue;
    Tensor& tensor = inputs.at(value.name);
    if (tensor.element_count() == 0 || !change(value, input.value, 0)) continue;
    tensor = Filled(tensor.dtype(), tensor.sizes(),
                    [&](int64_t i) { return *change(value, input.value, tensor.DoubleAt(i)); });
  }
  if (inputs == sought.sample.inputs) return false;
  Attempt attempt = run_(inputs);
  if (attempt.refusal) return false;
  std::tie(sought.sample.inputs, sought.reference) = std::pair(std::move(inputs), std::move(attempt));
  return true;
}

std::optional<SoughtSample> SampleSource::Seek(const Wish& wish) try {
  Feeds given = given_;
  given.insert(wish.settings.begin(), wish.settings.end());
  std::optional<SoughtSample> first;
  std::set<std::pair<std::map<std::string, Ints>, std::optional<ValueKind>>> tried;
  for (const SampleStyle& style : StylesFor(wish)) {
    const bool keeps_sizes = taken_sizes_ && wish.sizes == Wish::Sizes::kAsBefore;
    DimSizes sizes = keeps_sizes ? *taken_sizes_ : SeekSizes(model_, style, sizes_, given, infer_);
    const std::map<std::string, Ints> shapes = StyledShapes(model_, style, sizes, given);
    if (!tried.emplace(shapes, style.values).second ||
        (wish.sizes == Wish::Sizes::kNew && taken_shapes_.contains(shapes)))
      continue;
    SoughtSample sought = {StyledSample(model_, style, sizes, given, &facts_), {}, wish.style.values.has_value()};
    for (const auto& [name, tensor] : wish.settings)
      sought.sample.label += Format(", {}={:g}", name, tensor.DoubleAt(0));
    sought.reference = run_(sought.sample.inputs);
    // Seeded integers may be out of range for what they index.
    for (int limit = 4; sought.reference.refusal && !first && limit > 0; --limit) {
      TryChanged(sought, [&](const GraphValue& input, ValueId, double element) {
        return IsIndex(input) && !wish.settings.contains(input.name)
                   ? std::optional(std::fmod(std::abs(element), limit))
                   : std::nullopt;
      });
    }
    if (!sought.reference.refusal) {
      if (!taken_sizes_ && !sought.extreme) taken_values_ = style.values;
      if (!taken_sizes_) taken_sizes_ = sizes;
      taken_shapes_.insert(shapes);
      return sought;
    }
    if (!first) first = std::move(sought);
  }
  return first;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::kUnsupported) throw;
  return SoughtSample{{.label = "seeded inputs"}, {.refusal = error}};
}

std::optional<SoughtSample> SampleSource::Vary(const Sample& sample, Variation variation) {
  // Beyond what a 16-bit float holds exactly, and with products that a 32-bit one does.
  constexpr double kWide = 4000;
  constexpr double kAllBits = 1 << 30;

  constexpr auto kWords =
      std::to_array({"wide integers", "indices from the end", "large floats", "NaN and infinities"});
  SoughtSample sought = {
      {Format("{}, with {}", sample.label, kWords.at(static_cast<size_t>(variation))), sample.inputs}, {}, true};
  std::map<ValueId, bool> fits;  // Asking the graph for each element would take too long.
  const auto ask = [&](ValueId id, bool (*holds)(const Graph&, ValueId)) {
    if (!fits.contains(id)) fits[id] = holds(model_.graph, id);
    return fits[id];
  };
  size_t count = 0;
  for (const double limit : {9, 4, 3, 2, 1}) {
    const Change change = [&](const GraphValue& input, ValueId id, double element) -> std::optional<double> {
      const bool is_free = !facts_[input.name].is_parameter;
      if (variation == Variation::kIndicesFromEnd) {
        return IsIndex(input) && ask(id, IndexesComputedData) ? std::optional(random_.Integer(-limit, limit - 1))
                                                              : std::nullopt;
      }
      if (variation == Variation::kWideIntegers) {
        if (!IsIndex(input) || !is_free) return std::nullopt;
        return ask(id, MeetsBitwiseOp) ? random_.Integer(-kAllBits, kAllBits) : random_.Integer(1, kWide);
      }
      if (!IsFloat(input.abstract.dtype) || !is_free) return std::nullopt;
      if (variation == Variation::kStrainingFloats) return random_.Integer(-kStrainingSize, kStrainingSize);
      return std::array{element, std::numeric_limits<double>::quiet_NaN(), kInfinity, -kInfinity}[count++ % 4];
    };
    if (TryChanged(sought, change)) return sought;
    if (variation != Variation::kIndicesFromEnd) break;
  }
  return std::nullopt;
}

}  // namespace opexpand::inline internal
