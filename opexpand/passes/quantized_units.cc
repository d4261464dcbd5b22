#include "opexpand/passes/quantized_units.h"

#include <algorithm>
#include <map>
#include <set>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

std::string FirstFew(const std::set<std::string>& labels) {
  constexpr size_t kShown = 5;
  Strings shown;
  for (auto label = labels.begin(); label != labels.end() && shown.size() < kShown; ++label) {
    shown.push_back(Format("'{}'", *label));
  }
  return labels.size() > kShown ? Format("{} and {} more", Join(shown), labels.size() - kShown) : Join(shown);
}

}  // namespace

bool HasZeroPoint(const Node& node) { return node.inputs.size() > 2 && node.inputs[2] != kNoValue; }

bool WidensByteInput(const Graph& graph, const Node& node) {
  const auto is_number = [&](ValueId id, double number) {
    const Tensor& constant = graph.value(id).abstract.constant;
    return IsCompute(constant.dtype()) && constant.element_count() == 1 && constant.DoubleAt(0) == number;
  };
  const bool widens = node.op.Is(OpTrait::kCasts) ? IsFloat(node.op.DTypeAttr("to"))
                                                  : node.op.name() == kDequantize && is_number(node.inputs[1], 1) &&
                                                        (!HasZeroPoint(node) || is_number(node.inputs[2], 0));
  return widens && graph.value(node.inputs[0]).abstract.dtype == DType::kUInt8 &&
         std::ranges::count(graph.inputs, node.inputs[0], &GraphInput::value) > 0;
}

bool IsQuantized(const Graph& graph) {
  return std::ranges::any_of(
      graph.nodes(), [&](const Node& node) { return node.op.name() == kDequantize && !WidensByteInput(graph, node); });
}

Strings QuantizationWarnings(const Graph& result, const std::vector<Decision>& decisions) {
  std::set<std::string> in_floats;
  std::set<std::string> slow;
  for (const Decision& decision : decisions) {
    const auto is_arithmetic = [](const std::string& rule) { return rule.ends_with("uantizeLinear/arithmetic"); };
    const auto emulates = [](const std::string& rule) {
      return rule.ends_with("Integer/int32") || rule.ends_with("Integer/float32-digits");
    };
    if (std::ranges::any_of(decision.rules, emulates)) slow.insert(decision.node);
    const bool folded = decision.outcome == Decision::Outcome::kFolded && decision.op == kDequantize;
    if (folded || std::ranges::any_of(decision.rules, is_arithmetic)) in_floats.insert(decision.node);
  }
  // A unit is broken if a rule's last op feeds a QuantizeLinear, and reads another op of that rule in floats.
  std::set<std::string> broken;
  for (const Node& node : result.nodes()) {
    const Node* last = node.op.name() == kQuantize ? ProducerOf(result, node.inputs[0]) : nullptr;
    if (last == nullptr || !last->origin) continue;
    const std::string& source = last->origin->node;
    for (const ValueId operand : last->Operands()) {
      const Node* inner = ProducerOf(result, operand);
      if (inner == nullptr || !IsFloat(result.value(operand).abstract.dtype) || inner->op.name() == kDequantize) {
        continue;
      }
      if (inner->origin && inner->origin->node == source) broken.insert(source);
    }
  }
  Strings warnings;
  if (!in_floats.empty()) warnings.push_back("quantisation became float arithmetic at " + FirstFew(in_floats));
  if (!slow.empty()) {
    warnings.push_back("a product of bytes is computed exactly in 32 bits, which may be many times slower, at " +
                       FirstFew(slow));
  }
  if (!broken.empty()) {
    warnings.push_back("a quantised unit became several ops, with floats between them, at " + FirstFew(broken));
  }
  return warnings;
}

}  // namespace opexpand::inline internal
