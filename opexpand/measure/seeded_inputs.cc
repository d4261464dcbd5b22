// Makes up inputs that a model should accept.
#include <algorithm>
#include <cctype>
#include <cmath>
#include <optional>
#include <set>

#include "opexpand/formats/counts.h"
#include "opexpand/ir/error.h"
#include "opexpand/measure/samples.h"
#include "opexpand/measure/seeding.h"

namespace opexpand {
namespace {

constexpr int64_t kMostSeededElements = int64_t{1} << 28;
constexpr int64_t kMostSeededElementsInAll = int64_t{1} << 30;

bool IsSetting(const std::string& name) {
  return Mentions(name, "scale") || Mentions(name, "speed") || Mentions(name, "temperature");
}

// Gives sizes to the dynamic dims of a model's inputs.
class DimChooser {
 public:
  DimChooser(const Model& model, const SampleStyle& style, DimSizes sizes, const Feeds& given)
      : model_(model), style_(style), sizes_(std::move(sizes)) {
    for (const GraphInput& input : model.graph.inputs) {
      const GraphValue& value = model.graph.value(input.value);
      const auto tensor = given.find(value.name);
      const Shape& shape = value.abstract.shape;
      if (tensor == given.end() || !shape.has_rank() || shape.rank() != tensor->second.rank()) continue;
      for (int64_t axis = 0; axis < shape.rank(); ++axis) {
        if (!shape[axis].symbol().empty()) sizes_[shape[axis].symbol()] = tensor->second.sizes()[axis];
      }
    }
  }

  Ints SizesOf(const GraphValue& input) {
    const Shape& shape = input.abstract.shape;
    if (!shape.has_rank()) ThrowUnsupported("can't make up input '{}', whose rank is unknown", input.name);
    Ints sizes;
    for (int64_t axis = 0; axis < shape.rank(); ++axis) {
      const Dim& dim = shape[axis];
      if (dim.is_static()) {
        sizes.push_back(dim.size());
      } else if (dim.symbol().empty()) {
        const auto placeholder = sizes_.find(DimLabel(input, axis));
        const int64_t usual = std::clamp(UsualSize(shape, axis, 0), dim.min(), dim.max());
        sizes.push_back(unnamed_[DimKey(input, axis)] = sizes_.contains(DimKey(input, axis))
                                                            ? sizes_.at(DimKey(input, axis))
                                                        : placeholder != sizes_.end() ? placeholder->second
                                                                                      : usual);
      } else {
        sizes.push_back(SizeOfName(dim.symbol(), UsualSize(shape, axis, std::ssize(sizes_))));
      }
    }
    return sizes;
  }

  std::string Label() const {
    Strings parts;
    for (const std::string& name : DimNames(model_.graph)) {
      if (sizes_.contains(name)) parts.push_back(Format("{}={}", name, sizes_.at(name)));
    }
    constexpr size_t kMostListed = 8;
    for (const auto& [key, size] : unnamed_) {
      if (parts.size() < kMostListed) parts.push_back(Format("{}={}", key, size));
    }
    return Join(parts, " ");
  }

  DimSizes All() const {
    DimSizes all = sizes_;
    all.insert(unnamed_.begin(), unnamed_.end());
    return all;
  }

 private:
  int64_t UsualSize(const Shape& shape, int64_t axis, int64_t names_so_far) const {
    if ((axis == 0 || style_.only_last_axes) && axis < shape.rank() - 1) return style_.batch;
    // Vision models halve an image up to five times.
    if (axis >= 2 && shape.rank() == 4 && (shape[1].MayBe(1) || shape[1].MayBe(3)) && !shape[3].is_static() &&
        !shape[2].is_static()) {
      return style_.image + (!style_.odd_image ? 0 : axis == 2 ? -1 : 1);
    }
    return style_.length == 0 ? 5 + 2 * (names_so_far % 6) : style_.length;
  }

  // Exporters name a dim that is a sum as such: "past_sequence_length + 1".
  int64_t SizeOfName(const std::string& name, int64_t usual) {
    if (const auto found = sizes_.find(name); found != sizes_.end()) return found->second;
    int64_t size = usual;
    if (const size_t plus = name.find('+'); plus != std::string::npos && name.size() < kLongestSum) {
      size = SizeOfTerm(name.substr(0, plus), usual) + SizeOfTerm(name.substr(plus + 1), usual);
    } else if (name == "total_sequence_length" && IsDimName("past_sequence_length")) {
      size = SizeOfName("past_sequence_length", usual) + SizeOfName("sequence_length", usual);
    }
    if (const auto bounds = model_.bounds.find(name); bounds != model_.bounds.end()) {
      const auto [min, max] = bounds->second;
      // The two samples differ even where the bounds exclude both usual sizes.
      size = std::clamp(size, min, max);
      if (size != usual && style_.seed % 2 == 0 && min < max) size += size == min ? 1 : -1;
    }
    if (size > kMostSeededElements) ThrowUnsupported("won't make up inputs whose dim '{}' is {}", name, size);
    return sizes_[name] = size;
  }

  int64_t SizeOfTerm(std::string term, int64_t usual) {
    std::erase(term, ' ');
    const std::optional<int32_t> number = ParseCount<int32_t>(term);
    return number ? *number : SizeOfName(term, usual);
  }

  bool IsDimName(const std::string& name) const { return std::ranges::count(DimNames(model_.graph), name) > 0; }

  static constexpr size_t kLongestSum = 200;

  const Model& model_;
  SampleStyle style_;
  DimSizes sizes_;
  DimSizes unnamed_;
};

// The fewest entries that a table is sure to have along an axis.
int64_t TableSize(const Graph& graph, ValueId table, int64_t axis) {
  while (table != kNoValue && graph.value(table).producer != kNoNode &&
         !graph.value(table).abstract.shape.is_static()) {
    const Node& node = graph.node(graph.value(table).producer);
    const bool keeps_shape = node.op.Is(OpTrait::kElementwise) && !node.op.Is(OpTrait::kBroadcasts);
    table = keeps_shape && !node.inputs.empty() ? node.inputs[0] : kNoValue;
  }
  if (table == kNoValue) return 1;
  const Shape& shape = graph.value(table).abstract.shape;
  if (!shape.has_rank() || axis < -shape.rank() || axis >= shape.rank()) return 1;
  return std::max<int64_t>(shape[axis].min(), 1);
}

// The smallest table that the input indexes, directly or after being moved about; nullopt if it indexes none.
std::optional<int64_t> IndexLimit(const Graph& graph, ValueId input) {
  std::set<ValueId> reached = {input};
  std::optional<int64_t> limit;
  for (const Node& node : graph.nodes()) {
    const auto carries = [&](size_t slot) { return slot < node.inputs.size() && reached.contains(node.inputs[slot]); };
    if ((node.op.Is(OpTrait::kMovesData) || node.op.Is(OpTrait::kCasts)) && carries(0)) {
      reached.insert(node.outputs.begin(), node.outputs.end());
      reached.erase(kNoValue);
    }
    for (const TableLookup& lookup : node.op.traits().lookups) {
      if (!carries(lookup.indices) || lookup.table >= node.inputs.size()) continue;
      const int64_t size = TableSize(graph, node.inputs[lookup.table], node.op.IntOr("axis", 0));
      limit = std::min(limit.value_or(size), size);
    }
  }
  return limit;
}

// Gives the element at a flat index. `tokens` is the length of a padded sequence, if the model takes one.
std::function<double(int64_t)> ElementSource(const Graph& graph, ValueId input, const Ints& sizes, int64_t tokens,
                                             bool pads_left, Random& random) {
  const std::string& name = graph.value(input).name;
  const DType dtype = graph.value(input).abstract.dtype;
  const int64_t row = sizes.empty() ? 1 : sizes.back();
  if (Mentions(name, "mask")) {
    // The first row by a third, and the others by one token.
    if (pads_left) return [=](int64_t i) { return i % row >= std::min(row - 1, i < row ? (row + 2) / 3 : 1) ? 1 : 0; };
    const int64_t padding_starts = ElementCount(sizes) - row / 4;
    return [=](int64_t i) { return i < padding_starts ? 1 : 0; };
  }
  if (IsFloat(dtype)) {
    if (IsSetting(name)) {
      return [&](int64_t) { return 0.5 + random.Uniform(); };
    }
    return [&](int64_t) { return random.Normal(); };
  }
  if (dtype == DType::kBool) return [&](int64_t) { return random.Integer(0, 1); };
  if (ByteWidth(dtype) == 1) {
    // Any value but 0: dividing by that would stop the reference with a signal.
    return [=, &random](int64_t) {
      const double value = random.Integer(LowestValue(dtype), LargestValue(dtype) - 1);
      return value < 0 ? value : value + 1;
    };
  }
  const std::optional<int64_t> limit = IndexLimit(graph, input);
  if (Mentions(name, "position")) return [=](int64_t i) { return i % row % limit.value_or(row); };
  if (limit) return [=, &random](int64_t) { return random.Integer(0, *limit - 1); };
  if (Mentions(name, "length") && tokens > 0) return [=](int64_t i) { return std::max<int64_t>(tokens - i, 1); };
  // Small enough not to overflow, and safe to divide by.
  return [&](int64_t) { return random.Integer(1, 9); };
}

// Of the inputs that have neither a default nor a given value.
std::map<std::string, Ints> ShapesToMakeUp(const Graph& graph, const Feeds& given, DimChooser& dims) {
  std::map<std::string, Ints> shapes;
  for (const GraphInput& input : graph.inputs) {
    const GraphValue& value = graph.value(input.value);
    if (!input.default_value && !given.contains(value.name)) shapes[value.name] = dims.SizesOf(value);
  }
  return shapes;
}

void CheckSizes(const std::map<std::string, Ints>& shapes) {
  int64_t total = 0;
  for (const auto& [name, shape] : shapes) {
    if (ElementCount(shape) > kMostSeededElements) {
      ThrowUnsupported("won't make up input '{}', which is as large as [{}]", name, Join(shape, ","));
    }
    total += ElementCount(shape);
  }
  if (total > kMostSeededElementsInAll) ThrowUnsupported("won't make up inputs of {} elements in all", total);
}

}  // namespace

bool internal::Mentions(std::string name, std::string_view word) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return name.find(word) != std::string::npos;
}

SampleStyle internal::UsualStyle(int index) {
  return index % 2 == 0 ? SampleStyle{.seed = index}
                        : SampleStyle{.seed = index, .batch = 1, .length = 16, .image = 96};
}

std::string internal::DimKey(const GraphValue& input, int64_t axis) {
  const std::string name = input.abstract.shape[axis].symbol();
  return name.empty() ? Format("{}[{}]", input.name, axis) : name;
}

bool internal::IsMask(const GraphValue& input, bool gates) { return gates && Mentions(input.name, "mask"); }

bool internal::DescribesLayout(const GraphValue& input, bool gates) {
  const bool counts =
      Mentions(input.name, "position") || Mentions(input.name, "length") || Mentions(input.name, "seqlen");
  return IsMask(input, gates) || (counts && IsInteger(input.abstract.dtype));
}

Sample internal::StyledSample(const Model& model, const SampleStyle& style, DimSizes sizes, Feeds given,
                              const ValueFacts* facts) {
  const Graph& graph = model.graph;
  DimChooser dims(model, style, std::move(sizes), given);
  for (const GraphInput& input : graph.inputs) {
    const GraphValue& value = graph.value(input.value);
    if (input.default_value || given.contains(value.name) || IsCompute(value.abstract.dtype)) continue;
    ThrowUnsupported("can't make up input '{}', which is {}", value.name, value.abstract);
  }
  const std::map<std::string, Ints> shapes = ShapesToMakeUp(graph, given, dims);
  CheckSizes(shapes);
  Random random(style.seed);
  int64_t tokens = 0;
  for (const GraphInput& input : graph.inputs) {
    const GraphValue& value = graph.value(input.value);
    if (input.default_value) continue;
    if (!given.contains(value.name)) {
      const Ints& shape = shapes.at(value.name);
      const DType dtype = value.abstract.dtype;
      const bool is_free = style.values && facts != nullptr && !(*facts)[value.name].from_layout &&
                           !(*facts)[value.name].is_parameter && !IsSetting(value.name);
      given[value.name] =
          is_free ? DrawTensor(*style.values, dtype, shape, {}, random)
                  : Filled(dtype, shape, ElementSource(graph, input.value, shape, tokens, style.pads_left, random));
    }
    if (const Tensor& tensor = given[value.name]; tokens == 0 && tensor.rank() >= 2) tokens = tensor.sizes()[1];
  }
  const std::string label = dims.Label();
  return {.label = Format("seed {}{}{}{}", style.seed, style.values ? ", " + ToString(*style.values) : "",
                          label.empty() ? "" : ", ", label),
          .inputs = std::move(given)};
}

std::map<std::string, Ints> internal::StyledShapes(const Model& model, const SampleStyle& style, DimSizes& sizes,
                                                   const Feeds& given) {
  DimChooser dims(model, style, sizes, given);
  std::map<std::string, Ints> shapes = ShapesToMakeUp(model.graph, given, dims);
  sizes = dims.All();
  return shapes;
}

Sample SeededSample(const Model& model, int index, DimSizes sizes, Feeds given) {
  return StyledSample(model, UsualStyle(index), std::move(sizes), std::move(given));
}

}  // namespace opexpand
