#include "opexpand/target/replaced_types.h"

#include <algorithm>
#include <cmath>

namespace opexpand::inline internal {
namespace {

// The scale of an int32 bias is the product of two others, and can be so small that float16 keeps under 7 of its bits.
bool LosesScale(const Call& call, const TypeMap& types) {
  constexpr double kLeastScale = 0x1p-18;
  if (!call.op.Is(OpTrait::kDequantizes) && !call.op.Is(OpTrait::kQuantizes)) return false;
  const Tensor& scale = call.Input(1).constant;
  if (!IsFloat(scale.dtype()) || Mapped(scale.dtype(), types) != DType::kFloat16) return false;
  return std::ranges::any_of(scale.ToDoubles(), [](double each) { return each != 0 && std::abs(each) < kLeastScale; });
}

}  // namespace

DType Mapped(DType dtype, const TypeMap& types) {
  const auto found = types.find(dtype);
  return found == types.end() ? dtype : found->second;
}

bool KeepsItsTypes(const Call& call, const TypeMap& types) {
  const auto is_opaque = [](const Abstract* value) { return value != nullptr && value->dtype == DType::kUnknown; };
  return !call.op.signature().declared() || call.op.Is(OpTrait::kReinterpretsBits) || LosesScale(call, types) ||
         std::ranges::any_of(call.inputs, is_opaque) || std::ranges::any_of(call.outputs, is_opaque);
}

DType ReplacedType(const Call& call, bool input, size_t index, const TypeMap& types) {
  const DType dtype = (input ? call.Input(index) : call.Output(index)).dtype;
  const DType mapped = Mapped(dtype, types);
  if (mapped == dtype || KeepsItsTypes(call, types)) return dtype;
  const OpSignature& signature = call.op.signature();
  if (input && std::ranges::count(signature.traits.int64_inputs, index) > 0 && mapped != DType::kInt64) return dtype;
  const Parameter* parameter = input ? signature.InputAt(index) : signature.OutputAt(index);
  return parameter != nullptr && signature.TypesOf(parameter->group).contains(mapped) ? mapped : dtype;
}

bool HasReplacedTypes(const Call& call, const TypeMap& types) {
  for (const bool input : {true, false}) {
    const auto& values = input ? call.inputs : call.outputs;
    for (size_t i = 0; i < values.size() && !call.op.Is(OpTrait::kCasts); ++i) {
      if (values[i] != nullptr && ReplacedType(call, input, i, types) != values[i]->dtype) return true;
    }
  }
  return false;
}

}  // namespace opexpand::inline internal
