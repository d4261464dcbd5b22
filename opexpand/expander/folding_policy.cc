#include "opexpand/expander/folding_policy.h"

#include <algorithm>

#include "opexpand/emitter/form.h"
#include "opexpand/expander/fold.h"
#include "opexpand/ir/file_storage.h"
#include "opexpand/ir/limits.h"

namespace opexpand::inline internal {
namespace {

// Latent values are computed although they may never be needed, so only while that is cheap.
constexpr int64_t kMaxLatentBytes = 1 << 20;

// Up to this size, a constant is better than the nodes that a rule would compute it with.
constexpr int64_t kWorthNodes = 16 << 10;

// Unbounded while a shape is dynamic.
int64_t OutputBytes(const Call& call) {
  Dim bytes = 0;
  for (const Abstract* output : call.outputs) {
    if (output == nullptr) continue;
    if (!IsCompute(output->dtype) || !output->shape.is_static()) return Dim::kUnbounded;
    bytes = bytes + output->shape.element_count() * static_cast<int64_t>(ByteWidth(output->dtype));
  }
  return bytes.max();
}

bool TransformsWeights(const Call& call) {
  // Even a few bytes make a product faster, if it can see that they are bytes.
  const bool of_bytes = call.Has(0) && ByteWidth(call.Input(0).dtype) == 1 && call.Input(0).dtype != DType::kBool;
  const auto is_large = [fewest = of_bytes ? 256 : 1024](const Abstract* value) {
    return value != nullptr && value->shape.element_count().min() >= fewest;
  };
  return !call.op.Is(OpTrait::kOnlyReshapes) && std::ranges::any_of(call.inputs, is_large) &&
         std::ranges::any_of(call.outputs, is_large);
}

}  // namespace

const Tensor* FoldingPolicy::Latent(ValueId value) const {
  const auto found = latent_.find(value);
  return found == latent_.end() ? nullptr : &found->second;
}

bool FoldingPolicy::HasKnownInputs(const Node& node) const {
  const auto known = [&](ValueId input) {
    return input == kNoValue || graph_.value(input).abstract.constant || Latent(input) != nullptr;
  };
  return !node.op.HasSubgraphs() && std::ranges::all_of(node.inputs, known);
}

Tensor FoldingPolicy::Force(ValueId value) {
  if (const Tensor* latent = Latent(value)) return *latent;
  if (graph_.value(value).producer == kNoNode) return {};
  const Node& node = graph_.node(graph_.value(value).producer);
  const bool foldable = node.outputs.size() == 1 && node.op.effect() == Effect::kPure && HasKnownInputs(node);
  if (!foldable) return {};
  const std::optional<std::vector<Tensor>> tensors = Compute(node, {true});
  return tensors ? tensors->front() : Tensor();
}

int64_t FoldingPolicy::BytesFreed(const Node& node) const {
  int64_t bytes = 0;
  for (const ValueId input : node.Operands()) {
    if (input >= std::ssize(uses_) || uses_[input] == 1) {
      bytes += std::ssize(graph_.value(input).abstract.constant.bytes());
    }
  }
  return bytes;
}

std::optional<std::vector<Tensor>> FoldingPolicy::Compute(const Node& node, const std::vector<bool>& wanted) {
  Call call = graph_.CallOf(node);
  const int64_t bytes = OutputBytes(call);
  if (bytes > limits::kFoldedBytes || !legaliser_.ReserveFolding(bytes)) return std::nullopt;
  Abstracts latent_inputs(node.inputs.size());
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (const Tensor* latent = Latent(node.inputs[i])) call.inputs[i] = &(latent_inputs[i] = Abstract::Of(*latent));
    if (call.Has(i) && IsLent(call.Input(i).constant) && !call.op.Is(OpTrait::kOnlyReshapes)) {
      call.inputs[i] = &(latent_inputs[i] = Abstract::Of(Kept(call.Input(i).constant)));
    }
  }
  return FoldCall(call, [&](const Call& known) { return legaliser_.Evaluate(known, wanted); });
}

bool FoldingPolicy::ExpandsToLess(const Call& call, const std::vector<bool>& wanted, int64_t bytes) {
  constexpr int64_t kBytesPerNode = 256;
  const std::shared_ptr<const Expansion> expansion = legaliser_.Expand(call, wanted);
  if (!expansion->patch) return false;
  const Graph& patch = *expansion->patch;
  const std::vector<int> uses = patch.UseCounts();
  int64_t patch_bytes = patch.node_count() * kBytesPerNode;
  for (ValueId id = 0; id < patch.value_count(); ++id) {
    if (uses[id] > 0) patch_bytes += std::ssize(patch.value(id).abstract.constant.bytes());
  }
  return patch_bytes < bytes;
}

std::optional<std::vector<Tensor>> FoldingPolicy::Fold(const Node& node, const std::vector<bool>& wanted, bool legal) {
  const bool fold_all = legaliser_.options().folding != Folding::kSmall;
  if (node.op.effect() != Effect::kPure || (node.op.name() == "Constant" && !fold_all)) return std::nullopt;
  const Call call = graph_.CallOf(node);
  if (auto known = InferredResults(call, wanted, /*empty_too=*/!legal)) return known;

  if (!HasKnownInputs(node)) return std::nullopt;
  // Backends recognise quantised weights by these ops. Expanded, a dequantisation may still keep its weights small.
  const bool marks_weights = node.op.Is(OpTrait::kDequantizes) || (legal && node.op.Is(OpTrait::kQuantizes));
  if (marks_weights && !fold_all) return std::nullopt;

  const bool keeps_weights = legaliser_.options().folding == Folding::kAllButWeights && TransformsWeights(call);
  if (keeps_weights && (legal || legaliser_.Expand(call, wanted)->patch)) return std::nullopt;

  const int64_t bytes = OutputBytes(call);
  const bool stays = legal && !fold_all && bytes > std::max<int64_t>(BytesFreed(node), kSmallTensorBytes);
  if (stays && bytes > kMaxLatentBytes) return std::nullopt;
  const bool grows = bytes > std::max(BytesFreed(node), kWorthNodes);
  if (!legal && !fold_all && grows && ExpandsToLess(call, wanted, bytes)) return std::nullopt;
  std::optional<std::vector<Tensor>> tensors = Compute(node, wanted);
  if (!tensors || !stays) return tensors;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) latent_[node.outputs[i]] = (*tensors)[i];
  }
  return std::nullopt;
}

}  // namespace opexpand::inline internal
