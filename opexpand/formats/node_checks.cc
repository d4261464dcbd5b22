#include "opexpand/formats/node_checks.h"

#include <algorithm>
#include <array>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

bool IsRuntimes(const OpSignature& op) { return op.domain.empty() || op.domain == "com.microsoft"; }

std::string UnknownPart(Node& node) {
  const OpSignature& op = node.op.signature();
  for (const auto& [name, attribute] : node.op.attributes()) {
    if (op.FindAttribute(name) == nullptr) return Format("has the unknown attribute '{}'", name);
  }
  if (!IsRuntimes(op)) return "";
  const auto is_spare = [](const ValueIds& values, const Parameter* last) {
    return last == nullptr && values.back() == kNoValue;
  };
  while (!node.inputs.empty() && is_spare(node.inputs, op.InputAt(node.inputs.size() - 1))) node.inputs.pop_back();
  while (!node.outputs.empty() && is_spare(node.outputs, op.OutputAt(node.outputs.size() - 1))) node.outputs.pop_back();
  if (!node.inputs.empty() && op.InputAt(node.inputs.size() - 1) == nullptr) {
    return Format("has the unknown input {}", node.inputs.size() - 1);
  }
  const bool has_more_outputs = !node.outputs.empty() && op.OutputAt(node.outputs.size() - 1) == nullptr;
  return has_more_outputs ? Format("has the unknown output {}", node.outputs.size() - 1) : "";
}

}  // namespace

void CheckVariadic(const std::vector<Parameter>& parameters, const ValueIds& values, std::string_view kind) {
  if (parameters.empty() || parameters.back().arity != Arity::kVariadic || parameters.back().group.empty()) return;
  for (size_t i = parameters.size() - 1; i < std::max(values.size(), parameters.size()); ++i) {
    if (i >= values.size() || (values[i] == kNoValue && kind == "input")) ThrowInvalid("lacks {} {}", kind, i);
  }
}

// ONNX Runtime reads any value but 1 of these as false, and of other flags as true. ONNX defines only 0 and 1.
void CheckFlags(const Operation& op) {
  constexpr auto kFlags = std::to_array<std::string_view>(
      {"ceil_mode", "do_rotary", "exclusive", "interleaved", "is_causal", "keepdims", "largest", "noop_with_empty_axes",
       "reverse", "rotary_interleaved", "saturate", "sorted", "unidirectional"});
  const OpSignature& signature = op.signature();
  if (!signature.declared() || (!signature.standard && signature.domain != "com.microsoft")) return;
  for (const auto& [name, attribute] : op.attributes()) {
    const auto* value = attribute.As<int64_t>();
    if (value != nullptr && *value != 0 && *value != 1 && std::ranges::count(kFlags, name) > 0) {
      ThrowInvalid("{} is {}, but must be 0 or 1", name, *value);
    }
  }
}

void StandInForLaterForm(Node& node) {
  const OpSignature& op = node.op.signature();
  if (op.standard || !op.declared()) return;
  const std::string unknown = UnknownPart(node);
  if (unknown.empty()) return;
  OpSignature stand_in = *OpSignature::Undeclared(op.domain, op.type());
  stand_in.unknown_part = "the node " + unknown;
  node.op = {std::make_shared<const OpSignature>(std::move(stand_in)), std::move(node.op.attributes())};
}

}  // namespace opexpand::inline internal
