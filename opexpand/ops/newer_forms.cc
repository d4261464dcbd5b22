#include "opexpand/ops/newer_forms.h"

#include "opexpand/ir/error.h"
#include "opexpand/ir/model.h"
#include "opexpand/ops/op_versions.h"

namespace opexpand::inline internal {
namespace {

// ONNX added version 25 of Attention only after it had released opset 27.
const OpVersion* VersionKnownAt(const OpHistory& history, int opset) {
  return history.At(
      opset <= kBaseOpset && history.newest().signature->name == "Attention" ? 24 : std::max(opset, kBaseOpset));
}

std::string NewerAttribute(const Call& call, const OpSignature& known, const OpSignature& newest) {
  for (const auto& [name, value] : call.op.attributes()) {
    const bool added = known.FindAttribute(name) == nullptr && newest.FindAttribute(name) != nullptr;
    if (added && call.op.signature().FindAttribute(name)->default_value != value) return Format("attribute '{}'", name);
  }
  return "";
}

std::string NewerOperand(const Call& call, const OpSignature& known) {
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (call.HasOutput(i) && known.OutputAt(i) == nullptr) return Format("output {}", i);
  }
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.Has(i)) continue;
    const Parameter* parameter = known.InputAt(i);
    if (parameter == nullptr) return Format("input {}", i);
    const DType dtype = call.Input(i).dtype;
    const DTypeSet added =
        call.op.signature().TypesOf(call.op.signature().InputAt(i)->group) - known.TypesOf(parameter->group);
    if (dtype != DType::kUnknown && added.contains(dtype)) return Format("{} for '{}'", dtype, parameter->name);
  }
  return "";
}

}  // namespace

bool IsNewerChoice(std::string_view op, std::string_view attribute, std::string_view value, int since) {
  return since < 29 && (op == "ScatterND" || op == "ScatterElements") && attribute == "reduction" && value == "mean";
}

std::string NewerValue(const Call& call, int since) {
  const Operation& op = call.op;
  if (op.name() == "Mod" && since < 28 && !op.Flag("fmod") && IsFloat(call.Input(0).dtype)) return "fmod = 0 on floats";
  if (since >= 29) return "";
  if (op.name() == "Gemm") {
    const Shape& a = call.Input(0).shape;
    return (a.has_rank() ? a.rank() != 2 : op.IntOr("any_rank", 0) != 0) ? "an A of another rank than 2" : "";
  }
  for (const auto& [name, attribute] : op.attributes()) {
    const auto* choice = attribute.As<std::string>();
    if (choice != nullptr && IsNewerChoice(op.name(), name, *choice, since)) return Format("{} '{}'", name, *choice);
  }
  if (op.name() != "ScatterND") return "";
  const Shape& indices = call.Input(1).shape;
  const bool indexes_nothing = indices.has_rank() && indices.rank() > 0 && indices[-1].Is(0);
  return indexes_nothing ? "empty index tuples" : "";
}

std::optional<std::string> WhyNewerThan(const Call& call, int opset) {
  const OpSignature& signature = call.op.signature();
  if (!signature.unknown_part.empty()) return signature.unknown_part;
  if (opset >= kNewestOpset || !signature.standard || !signature.domain.empty()) return std::nullopt;
  const OpHistory* history = FindOpHistory(signature.name);
  const OpVersion* known = history != nullptr ? VersionKnownAt(*history, opset) : nullptr;
  if (known == nullptr || known == &history->newest()) return std::nullopt;
  for (const std::string& part : {NewerAttribute(call, *known->signature, *history->newest().signature),
                                  NewerOperand(call, *known->signature), NewerValue(call, known->since)}) {
    if (!part.empty()) return Format("it was written for version {} of the op, which lacks {}", known->since, part);
  }
  return std::nullopt;
}

}  // namespace opexpand::inline internal
