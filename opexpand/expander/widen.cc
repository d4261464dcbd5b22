#include "opexpand/expander/widen.h"

#include <algorithm>
#include <deque>

namespace opexpand::inline internal {
namespace {

bool Selects(const Call& call) {
  if (!call.op.Is(OpTrait::kSelects)) return false;
  if (call.op.HasAttr("reduction")) return call.op.String("reduction") == "none";
  // The maximum of nothing is the type's lowest value, which does not narrow to another type's.
  return !call.op.Is(OpTrait::kReduces) || !call.Input(0).shape.element_count().Is(0);
}

std::vector<DType> WiderTypes(const Call& call, DType dtype) {
  if (IsHalf(dtype)) return {DType::kFloat32};
  std::vector<DType> wider;
  if (!IsCompute(dtype) || IsFloat(dtype) || BitWidth(dtype) == 64) return wider;
  const bool selects = Selects(call);
  if (selects || (IsInteger(dtype) && call.op.Is(OpTrait::kWrapsAround))) {
    wider.push_back(BitWidth(dtype) < 32 ? DType::kInt32 : DType::kInt64);
  }
  if (selects) wider.push_back(BitWidth(dtype) < 32 ? DType::kFloat32 : DType::kFloat64);
  return wider;
}

bool InGroup(const Parameter* parameter, const std::string& group) {
  return parameter != nullptr && parameter->group == group;
}

}  // namespace

bool Widening::Suffices(const Call& call, const Legality& legality) const {
  std::deque<Abstract> widened;
  const auto widen = [&](const Abstract*& operand, const Parameter* parameter) {
    if (operand == nullptr || !InGroup(parameter, group)) return;
    operand = &widened.emplace_back(Abstract{.dtype = to, .shape = operand->shape});
  };
  Call wide = call;
  for (size_t i = 0; i < wide.inputs.size(); ++i) widen(wide.inputs[i], call.op.signature().InputAt(i));
  for (size_t i = 0; i < wide.outputs.size(); ++i) widen(wide.outputs[i], call.op.signature().OutputAt(i));
  return !legality(wide);
}

Rule Widening::AsRule(const std::string& op_name) const {
  const auto body = [*this](Emitter& e, const Op& op) {
    Values inputs = op.Inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (op.Has(i) && InGroup(op.signature().InputAt(i), group)) inputs[i] = e.Cast(inputs[i], to);
    }
    Values outputs = e.Emit(op, IntList(inputs).items, {}, op.output_count());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (InGroup(op.signature().OutputAt(i), group)) outputs[i] = e.Cast(outputs[i], from);
    }
    return outputs;
  };
  return {.op = op_name, .name = Format("{}-as-{}", from, to), .body = body, .opset = kNewestOpset};
}

void RequireNoWidening(const Graph& patch, const TypeMap& narrowed) {
  if (narrowed.empty()) return;
  // Indices are cast to int64 only because an op takes nothing else, and are never cast back.
  enum State : uint8_t { kOther, kWidened, kComputedWide };
  std::vector<State> states(patch.value_count(), kOther);
  const auto type_of = [&](ValueId value) { return patch.value(value).abstract.dtype; };
  const auto decline = [](DType wide) { Decline("computes in {}, which the target forbids", wide); };
  for (const Node& node : patch.nodes()) {
    if (node.op.Is(OpTrait::kCasts)) {
      const DType from = type_of(node.inputs[0]);
      const DType to = type_of(node.outputs[0]);
      if (states[node.inputs[0]] == kComputedWide && to != DType::kBool) decline(from);
      if (!narrowed.contains(to) || from == DType::kBool || IsFloat(from) > IsFloat(to)) continue;
      if (IsInteger(from) && BitWidth(from) >= 32 && from != narrowed.at(to)) decline(to);
      states[node.outputs[0]] = kWidened;
      continue;
    }
    const bool computes = !node.op.Is(OpTrait::kSelects) || node.op.HasAttr("reduction");
    for (const ValueId output : node.outputs) {
      for (const ValueId input : node.Operands()) {
        if (output == kNoValue || states[input] == kOther || type_of(input) != type_of(output)) continue;
        states[output] = std::max(states[output], computes ? kComputedWide : states[input]);
      }
    }
  }
}

std::vector<Widening> WideningsOf(const Call& call) {
  std::vector<Widening> widenings;
  const OpSignature& signature = call.op.signature();
  // Only its traits can tell that an op from elsewhere means the same in another type.
  const bool is_known = signature.standard || call.op.Is(OpTrait::kSelects) || call.op.Is(OpTrait::kWrapsAround);
  if (!is_known || call.op.Is(OpTrait::kTypeIsMeaning) || call.op.HasSubgraphs()) return widenings;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Parameter* parameter = signature.InputAt(i);
    if (!call.Has(i) || parameter == nullptr || parameter->group.empty()) continue;
    if (std::ranges::count(widenings, parameter->group, &Widening::group) > 0) continue;
    for (const DType to : WiderTypes(call, call.Input(i).dtype)) {
      if (signature.TypesOf(parameter->group).contains(to)) {
        widenings.push_back({parameter->group, call.Input(i).dtype, to});
      }
    }
  }
  return widenings;
}

}  // namespace opexpand::inline internal
