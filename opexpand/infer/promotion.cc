#include "opexpand/infer/promotion.h"

#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

// The indices of the group's inputs whose dtype is known.
std::vector<size_t> TypedMembers(const Call& call, const std::string& group) {
  std::vector<size_t> members;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Parameter* parameter = call.op.signature().InputAt(i);
    if (call.Has(i) && parameter != nullptr && parameter->group == group && call.Input(i).dtype != DType::kUnknown) {
      members.push_back(i);
    }
  }
  return members;
}

// Floats go first, since one of them gives uint64 and int64 a common type in whatever order they come.
DType GroupType(const Call& call, const std::string& group) {
  const std::vector<size_t> members = TypedMembers(call, group);
  DType common = DType::kUnknown;
  for (const size_t member : members) {
    if (common == DType::kUnknown || IsFloat(call.Input(member).dtype)) common = call.Input(member).dtype;
  }
  for (const size_t member : members) {
    if (const std::optional<DType> promoted = Promote(common, call.Input(member).dtype)) {
      common = *promoted;
      continue;
    }
    Strings described;
    for (const size_t i : members) {
      described.push_back(
          Format("input {} ('{}') is {}", i, call.op.signature().InputAt(i)->name, call.Input(i).dtype));
    }
    ThrowInvalid("{}: no type holds all of its operands: {}", call.op.name(), Join(described));
  }
  return common;
}

}  // namespace

std::optional<DType> Promote(DType a, DType b) {
  if (a == b) return a;
  if (!IsCompute(a) || !IsCompute(b)) return std::nullopt;
  if (a == DType::kBool || b == DType::kBool) return a == DType::kBool ? b : a;
  if (IsFloat(a) != IsFloat(b)) return IsFloat(a) ? a : b;
  if (IsHalf(a) && IsHalf(b)) return DType::kFloat32;
  if (IsUnsigned(a) == IsUnsigned(b)) return BitWidth(a) > BitWidth(b) ? a : b;
  const auto [with_sign, without_sign] = IsSigned(a) ? std::pair(a, b) : std::pair(b, a);
  if (without_sign != DType::kUInt8) return std::nullopt;
  return with_sign == DType::kInt8 ? DType::kInt16 : with_sign;
}

std::vector<DType> CommonInputTypes(const Call& call) {
  std::vector<DType> dtypes(call.inputs.size(), DType::kUnknown);
  const Parameter* previous = nullptr;
  DType common = DType::kUnknown;
  for (size_t i = 0; i < dtypes.size(); ++i) {
    if (!call.Has(i)) continue;
    const Parameter* parameter = call.op.signature().InputAt(i);
    if (parameter == nullptr || parameter->group.empty()) {
      dtypes[i] = call.Input(i).dtype;
      continue;
    }
    if (previous == nullptr || previous->group != parameter->group) common = GroupType(call, parameter->group);
    previous = parameter;
    dtypes[i] = common;
  }
  return dtypes;
}

DType SignatureOutputType(const Call& call, size_t output) {
  const Parameter* parameter = call.op.signature().OutputAt(output);
  if (parameter == nullptr || parameter->group.empty()) return DType::kUnknown;
  if (const DType common = GroupType(call, parameter->group); common != DType::kUnknown) return common;
  const std::vector<DType> allowed = call.op.signature().TypesOf(parameter->group).ToVector();
  return allowed.size() == 1 ? allowed[0] : DType::kUnknown;
}

}  // namespace opexpand
