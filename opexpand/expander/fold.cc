#include "opexpand/expander/fold.h"

#include <algorithm>

#include "opexpand/emitter/simplify.h"
#include "opexpand/ir/file_storage.h"

namespace opexpand::inline internal {

std::optional<std::vector<Tensor>> InferredResults(const Call& call, const std::vector<bool>& wanted, bool empty_too) {
  std::vector<Tensor> tensors(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!wanted[i]) continue;
    const Abstract& output = call.Output(i);
    const bool empty =
        empty_too && IsCompute(output.dtype) && output.shape.is_static() && output.shape.element_count().Is(0);
    tensors[i] = empty ? Tensor::Allocate(output.dtype, output.shape.sizes()) : KnownContents(output);
    if (!tensors[i]) return std::nullopt;
  }
  return tensors;
}

std::optional<std::vector<Tensor>> FoldCall(const Call& call, const Evaluator& evaluate, int64_t most_bytes) {
  if (call.op.effect() != Effect::kPure) return std::nullopt;
  std::vector<bool> present;
  Dim bytes = 0;
  for (const Abstract* output : call.outputs) {
    present.push_back(output != nullptr);
    if (output == nullptr) continue;
    if (!output->shape.is_static()) return std::nullopt;
    bytes = bytes + ByteCount(output->dtype, output->shape.sizes());
  }
  if (auto inferred = InferredResults(call, present)) return inferred;

  const auto is_constant = [](const Abstract* input) { return input == nullptr || input->constant; };
  if (!std::ranges::all_of(call.inputs, is_constant)) return std::nullopt;
  if (call.op.Is(OpTrait::kOnlyReshapes)) return {{call.Input(0).constant.Reshaped(call.Output(0).shape.sizes())}};
  if (!evaluate || bytes.max() > most_bytes) return std::nullopt;
  std::optional<std::vector<Tensor>> results = evaluate(call);
  // Or else a pass that changes all the weights would hold them twice.
  for (const Abstract* input : call.inputs) {
    if (input != nullptr) ReleaseIfInFile(input->constant);
  }
  return results;
}

}  // namespace opexpand::inline internal
