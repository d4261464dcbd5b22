// The pass that computes a product of bytes in floats, where the target lacks it and its result is only scaled.
// Backends have no fast int32 product, and the exact sums would overflow a 16-bit float.
#include <optional>

#include "opexpand/ir/walk.h"
#include "opexpand/ops/queries.h"
#include "opexpand/passes/pipeline.h"
#include "opexpand/passes/quantized_units.h"

namespace opexpand::inline internal {
namespace {

// Cast(product(a, w, zero points)) * (a's scale * w's scale), as dynamic quantisers write it.
struct ScaledProduct {
  const Node* product;
  ValueId input_scale;
  ValueId weight_scale;
};

std::optional<ScaledProduct> MatchScaledProduct(const Graph& graph, const std::vector<int>& uses, ValueId sums,
                                                ValueId scale) {
  const auto producer = [&](ValueId value, OpTrait trait) {
    const NodeId id = graph.value(value).producer;
    return id != kNoNode && IsStandard(graph.node(id).op, trait) ? &graph.node(id) : nullptr;
  };
  const Node* cast = producer(sums, OpTrait::kCasts);
  const Node* scales = producer(scale, OpTrait::kMultiplies);
  if (cast == nullptr || scales == nullptr || uses[sums] != 1 || uses[cast->inputs[0]] != 1) return std::nullopt;
  const Node* product = producer(cast->inputs[0], OpTrait::kSumsBytes);
  if (product == nullptr || graph.value(sums).abstract.dtype != DType::kFloat32) return std::nullopt;
  const size_t constant = graph.value(scales->inputs[1]).abstract.constant ? 1 : 0;
  return ScaledProduct{product, scales->inputs[1 - constant], scales->inputs[constant]};
}

// The operands are the product's four inputs and the two scales.
Value InFloats(Emitter& e, const Operation& product, const Values& operands) {
  const bool is_conv = product.HasAttr("group");
  const auto real = [&](size_t factor) {
    const Value scale = operands[4 + factor];
    const Value zero = operands[2 + factor];
    const auto is_single = [](Value x) { return !x.present() || (x.shape().element_count().Is(1) && x.rank() <= 1); };
    const bool per_column = factor == 1 && !is_conv && operands[1].rank() == 2 && scale.rank() == 1 &&
                            scale.dim(0).Is(operands[1].static_size(1));
    if (!per_column && !(is_single(scale) && is_single(zero))) Decline("has scales of shape {}", scale.shape());
    const IntList shape = per_column ? IntList(e.ShapeOf(scale)) : IntList();
    const Value zeros = !zero.present() ? zero : per_column ? e.Expand(zero, shape) : e.Reshape(zero, shape);
    return e.Emit(kDequantize, {operands[factor], e.Reshape(scale, shape), zeros});
  };
  if (operands[0].rank() < 2 || operands[1].rank() < 2) Decline("has a vector");
  return e.Emit(is_conv ? "Conv" : "MatMul", {real(0), real(1)}, product.attributes());
}

bool TryReplace(Rewriter& rewriter, NodeId id, const ScaledProduct& match) {
  const Graph& graph = rewriter.graph();
  ValueIds ids = match.product->inputs;
  ids.resize(4, kNoValue);
  ids.insert(ids.end(), {match.input_scale, match.weight_scale});
  Emitter e(rewriter.context().ops, rewriter.context().infer);
  Values operands;
  for (const ValueId each : ids) {
    operands.push_back(each == kNoValue ? Value() : e.Input("", graph.value(each).abstract));
  }
  std::erase(ids, kNoValue);
  try {
    rewriter.Splice(id, e.Finish(InFloats(e, match.product->op, operands)), ids, graph.node(id).outputs,
                    "float-products");
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

bool passes::MultiplyInFloats(RewriteState& state) {
  bool may_apply = false;
  ForEachNode(state.graph(), [&](const Graph&, const Node& node) {
    may_apply |= node.op.signature().standard && !node.op.traits().byte_weights.empty();
  });
  if (!may_apply) return false;
  if (!state.inferred()) state.Lower();
  const Legality legality = state.LegalityAt(RewriteState::Strictness::kBeforeFitting);
  return state.Apply([&](Rewriter& rewriter) {
    const Graph& graph = rewriter.graph();
    const std::vector<int> uses = graph.UseCounts();
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      const Node& node = graph.node(id);
      for (size_t side = 0; side < 2 && IsStandard(node.op, OpTrait::kMultiplies); ++side) {
        const auto match = MatchScaledProduct(graph, uses, node.inputs[side], node.inputs[1 - side]);
        const auto why = match ? legality(graph.CallOf(*match->product)) : std::nullopt;
        if (!match || !why || !TryReplace(rewriter, id, *match)) continue;
        state.decisions.push_back({graph.Label(*match->product),
                                   match->product->op.name(),
                                   *why,
                                   Decision::Outcome::kExpanded,
                                   {"float-products"}});
        break;
      }
    }
  });
}

}  // namespace opexpand::inline internal
