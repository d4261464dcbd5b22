// The pass that shifts uint8 codes and their zero points by 128 into int8, where only that is legal. No result changes.
#include <algorithm>

#include "opexpand/ir/readers.h"
#include "opexpand/ops/queries.h"
#include "opexpand/passes/pipeline.h"
#include "opexpand/passes/quantized_units.h"

namespace opexpand::inline internal::passes {
namespace {

ValueId AddShifted(Rewriter& rewriter, const Tensor& unsigned_bytes) {
  Tensor shifted = Tensor::Allocate(DType::kInt8, unsigned_bytes.sizes());
  std::ranges::transform(unsigned_bytes.bytes(), shifted.mutable_data<std::byte>(),
                         [](std::byte code) { return code ^ std::byte{0x80}; });
  return rewriter.AddConstant(std::move(shifted));
}

// The node with an int8 zero point; nullopt if its own is not a constant.
std::optional<Node> WithSignedZeroPoint(Rewriter& rewriter, Node node) {
  const Graph& graph = rewriter.graph();
  constexpr int64_t kMostZeroPoints = int64_t{1} << 24;
  const Shape& scale = graph.value(node.inputs[1]).abstract.shape;
  const bool can_spell_zeros = scale.is_static() && scale.element_count().max() <= kMostZeroPoints;
  if (HasZeroPoint(node) ? !graph.value(node.inputs[2]).abstract.constant : !can_spell_zeros) return std::nullopt;
  const Tensor zero = HasZeroPoint(node) ? graph.value(node.inputs[2]).abstract.constant
                                         : Tensor::FromInts(DType::kUInt8, scale.sizes(), {0});
  node.name = graph.Label(node);  // It may have been known by its output, which is replaced.
  node.inputs = {node.inputs[0], node.inputs[1], AddShifted(rewriter, zero)};
  if (node.op.Is(OpTrait::kQuantizes)) node.op.attributes().Erase("output_dtype");
  return node;
}

// Shifts one uint8 value, with the QuantizeLinear that makes it and the DequantizeLinears that read it, or else none.
void TryShift(Rewriter& rewriter, ValueId codes, const std::vector<NodeId>& readers, const Legality& legality,
              bool lacks_uint8) {
  const Graph& graph = rewriter.graph();
  const auto dequantizes = [&](NodeId id) {
    return id != kNoNode && IsStandard(graph.node(id).op, OpTrait::kDequantizes) && graph.node(id).inputs[0] == codes;
  };
  const auto illegal = [&](NodeId id) { return legality(graph.CallOf(graph.node(id))).has_value(); };
  const GraphValue& value = graph.value(codes);
  std::vector<NodeId> members = readers;
  if (ProducerOf(graph, codes, kQuantize) != nullptr) members.push_back(value.producer);
  if (!value.abstract.constant && members.size() == readers.size()) return;
  if (!std::ranges::all_of(readers, dequantizes) || std::ranges::none_of(members, illegal)) return;

  const ValueId shifted = value.abstract.constant
                              ? AddShifted(rewriter, value.abstract.constant)
                              : rewriter.AddValue({.abstract = {.dtype = DType::kInt8, .shape = value.abstract.shape},
                                                   .producer = value.producer});
  std::vector<Node> changed;
  for (const NodeId id : members) {
    std::optional<Node> node = WithSignedZeroPoint(rewriter, graph.node(id));
    if (!node) return;
    (node->op.Is(OpTrait::kQuantizes) ? node->outputs : node->inputs)[0] = shifted;
    // Without uint8, even the arithmetic that an illegal node becomes needs the shift.
    if (!lacks_uint8 && legality(graph.CallOf(*node))) return;
    changed.push_back(*std::move(node));
  }
  for (size_t i = 0; i < members.size(); ++i) rewriter.Replace(members[i], std::move(changed[i]));
}

bool CastsToFloat(DType dtype, const OpRegistry& ops, const Legality& legality) {
  const Abstract input{.dtype = dtype, .shape = Shape::Scalar()};
  const Abstract output{.dtype = DType::kFloat32, .shape = Shape::Scalar()};
  return !legality({Operation(ops.Get("Cast"), {{"to", output.dtype}}), {&input}, {}, {&output}});
}

}  // namespace

bool PreferSignedBytes(RewriteState& state) {
  if (!state.quantized) return false;
  state.target = state.target.ForQuantized(state.graph());
  const Legality legality = state.LegalityAt(RewriteState::Strictness::kBeforeFitting);
  const OpRegistry& ops = state.context.ops;
  const bool lacks_uint8 = !CastsToFloat(DType::kUInt8, ops, legality) && CastsToFloat(DType::kInt8, ops, legality);
  state.Apply([&](Rewriter& rewriter) {
    const std::vector<std::vector<NodeId>> readers = Readers(rewriter.graph());
    for (ValueId value = 0; value < std::ssize(readers); ++value) {
      if (rewriter.graph().value(value).abstract.dtype == DType::kUInt8) {
        TryShift(rewriter, value, readers[value], legality, lacks_uint8);
      }
    }
  });
  return true;
}

}  // namespace opexpand::inline internal::passes
