#include "opexpand/ops/queries.h"

#include <algorithm>

namespace opexpand::inline internal {

size_t DataInputCount(const Call& call) {
  const Parameter* first = call.op.signature().InputAt(0);
  const bool variadic = first != nullptr && first->arity == Arity::kVariadic;
  return variadic || call.op.Is(OpTrait::kBroadcasts) ? call.inputs.size() : 1;
}

bool IsTrivial(const OpSignature& op) {
  return op.standard && (op.traits.contains(OpTrait::kHoldsConstant) || op.traits.contains(OpTrait::kIdentity));
}

bool BroadcastsImplicitly(const Call& call) {
  const auto differs = [&](const Abstract* input) { return input != nullptr && input->shape != call.Input(0).shape; };
  return call.op.Is(OpTrait::kBroadcasts) && std::ranges::any_of(call.inputs, differs);
}

bool IsLimit(const Call& call) {
  const auto is_float = [](const Abstract* value) { return value == nullptr || IsFloat(value->dtype); };
  return call.op.Is(OpTrait::kElementwise) && call.op.Is(OpTrait::kSelects) &&
         std::ranges::all_of(call.inputs, is_float) && std::ranges::all_of(call.outputs, is_float);
}

bool MayBeAnyInteger(const Operation& op, size_t input) {
  using enum OpTrait;
  if (input == 0) return op.Is(kElementwise) || op.Is(kMovesData) || op.Is(kReduces) || op.Is(kReadsOnlyShape);
  return op.Is(kBroadcasts) && (op.Is(kSelects) || op.Is(kCommutative) || op.Is(kAdds));
}

bool IsAboveRank(const Call& call, int64_t max_rank) {
  const auto is_above = [&](const Abstract* value) {
    return value != nullptr && value->shape.has_rank() && value->shape.rank() > max_rank;
  };
  return std::ranges::any_of(call.inputs, is_above) || std::ranges::any_of(call.outputs, is_above);
}

}  // namespace opexpand::inline internal
