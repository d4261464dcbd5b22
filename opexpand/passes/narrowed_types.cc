#include "opexpand/passes/narrowed_types.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "opexpand/ir/error.h"
#include "opexpand/ir/walk.h"
#include "opexpand/ops/queries.h"

namespace opexpand::inline internal {
namespace {

// Importers saturate. So an extreme of the wide type still stands for infinity, where it is only compared or moved.
std::optional<std::string> Misfit(const Tensor& tensor, DType narrow, bool only_selects) {
  const double infinite = LargestValue(tensor.dtype());
  double largest = 0;
  for (int64_t i = 0, count = tensor.element_count(); i < count; ++i) {
    const double number = tensor.DoubleAt(i);
    if (!std::isfinite(number) || (only_selects && std::abs(number) >= infinite)) continue;
    if (number < LowestValue(narrow) || number > LargestValue(narrow)) {
      return IsFloat(narrow) ? Format("{:g}", number) : Format("{}", tensor.IntAt(i));
    }
    largest = std::max(largest, std::abs(number));
  }
  if (largest > 0 && static_cast<float>(largest) == 0) return Format("{:g}", largest);
  return std::nullopt;
}

// An index or a size that is valid is small.
bool ReadsAsNumber(const Node& node, size_t input) {
  const OpTraits& traits = node.op.traits();
  return !node.op.Is(OpTrait::kReadsOnlyShape) && std::ranges::count(traits.shape_inputs, input) == 0 &&
         std::ranges::count(traits.lookups, input, &TableLookup::indices) == 0;
}

}  // namespace

std::optional<std::string> WhyNarrowingBreaks(const Call& call, const Target& target) {
  if (target.narrowed_types().empty() || IsTrivial(call.op.signature())) return std::nullopt;
  const bool only_selects = call.op.Is(OpTrait::kSelects) || call.op.Is(OpTrait::kMovesData);
  const Attribute* filling = call.op.attributes().Find("value");
  std::vector<Tensor> constants;
  if (filling != nullptr && filling->As<Tensor>() != nullptr) constants.push_back(*filling->As<Tensor>());
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const bool is_clamped = std::ranges::count(call.op.traits().clamped_inputs, i) > 0;
    if (call.Has(i) && call.Input(i).constant && !is_clamped) constants.push_back(call.Input(i).constant);
  }
  for (const Tensor& constant : constants) {
    const auto narrow = target.narrowed_types().find(constant.dtype());
    if (narrow == target.narrowed_types().end()) continue;
    if (const auto number = Misfit(constant, narrow->second, only_selects || call.op.Is(OpTrait::kFills))) {
      return Format("{} narrows {} to {}, which can't hold the constant {}", target.name(), narrow->first,
                    narrow->second, *number);
    }
  }
  return std::nullopt;
}

Strings NarrowingWarnings(const Graph& graph, const Target& target) {
  if (target.narrowed_types().empty()) return {};
  std::map<DType, std::string> first_readers;
  ForEachNode(graph, [&](const Graph& owner, const Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kNoValue || !ReadsAsNumber(node, i)) continue;
      const Abstract& value = owner.value(node.inputs[i]).abstract;
      if (value.constant || value.elements || !target.narrowed_types().contains(value.dtype)) continue;
      if (!first_readers.contains(value.dtype)) first_readers[value.dtype] = owner.Describe(node);
    }
  });
  Strings warnings;
  for (const auto& [dtype, reader] : first_readers) {
    warnings.push_back(Format("{} narrows {} to {}, so such values must fit that at run time, from {} on",
                              target.name(), dtype, target.narrowed_types().at(dtype), reader));
  }
  return warnings;
}

}  // namespace opexpand::inline internal
