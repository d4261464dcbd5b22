// The pass that mends quantised units. A movement op that a rule put at the edge of one becomes a unit of its own, or
// moves into the weights, so that the op next to it is again between DequantizeLinear and QuantizeLinear.
#include <algorithm>

#include "opexpand/expander/fold.h"
#include "opexpand/ir/readers.h"
#include "opexpand/ops/queries.h"
#include "opexpand/passes/pipeline.h"
#include "opexpand/passes/quantized_units.h"

namespace opexpand::inline internal::passes {
namespace {

bool IsPerTensor(const Graph& graph, const Node& node) {
  return graph.value(node.inputs[1]).abstract.shape.element_count().Is(1);
}

bool IsEmittedMovement(const Graph& graph, const Node& node) {
  return node.origin && node.op.Is(OpTrait::kMovesData) && node.outputs.size() == 1 &&
         DataInputCount(graph.CallOf(node)) == 1;
}

class UnitRestorer {
 public:
  UnitRestorer(Rewriter& rewriter, const Legality& legality) : rewriter_(rewriter), legality_(legality) {}

  void Run() {
    const NodeId count = graph_.node_count();
    const auto inserted = [&](NodeId id) { return IsEmittedMovement(graph_, graph_.node(id)); };
    for (NodeId id = 0; id < count; ++id) {
      if (inserted(id)) FollowDequantize(id);
    }
    for (NodeId id = count - 1; id >= 0; --id) {
      if (inserted(id)) PrecedeQuantize(id);
    }
  }

 private:
  // Values that came off a grid go back onto it unchanged.
  void FollowDequantize(NodeId id) {
    Node node = graph_.node(id);
    const Node* dequantize = ProducerOf(graph_, node.inputs[0], kDequantize);
    if (dequantize == nullptr || MoveIntoWeights(id, *dequantize)) return;
    const bool is_unit = SoleQuantizer(node.outputs[0]) != nullptr;
    if (is_unit || !IsPerTensor(graph_, *dequantize)) return;
    const ValueId result = node.outputs[0];
    const ValueId moved = rewriter_.AddValue({.abstract = graph_.value(result).abstract, .producer = id});
    if (AddRoundTrip(moved, result, *dequantize, graph_.value(dequantize->inputs[0]).abstract.dtype, node)) {
      node.outputs[0] = moved;
      rewriter_.Replace(id, std::move(node));
    }
  }

  // Quantising twice on one grid is quantising once.
  void PrecedeQuantize(NodeId id) {
    Node node = graph_.node(id);
    const Node* quantize = SoleQuantizer(node.outputs[0]);
    if (quantize == nullptr || !IsPerTensor(graph_, *quantize) ||
        ProducerOf(graph_, node.inputs[0], kDequantize) != nullptr) {
      return;
    }
    const ValueId source = node.inputs[0];
    const ValueId snapped = rewriter_.AddValue({.abstract = graph_.value(source).abstract.type()});
    if (!AddRoundTrip(source, snapped, *quantize, graph_.value(quantize->outputs[0]).abstract.dtype, node)) return;
    node.inputs[0] = snapped;
    rewriter_.Replace(id, std::move(node));
    std::ranges::replace(readers_[source], id, graph_.node_count() - 2);
  }

  bool MoveIntoWeights(NodeId id, const Node& dequantize) {
    const Node& node = graph_.node(id);
    Call call = graph_.CallOf(node);
    call.inputs[0] = &graph_.value(dequantize.inputs[0]).abstract;
    const Abstract result = {.dtype = call.Input(0).dtype, .shape = call.Output(0).shape};
    call.outputs[0] = &result;
    const bool per_tensor = IsPerTensor(graph_, dequantize);
    const bool keeps_axis =
        node.op.Is(OpTrait::kPermutesAxes) && node.op.HasAttr("perm") && !dequantize.op.Flag("block_size");
    const bool grows = result.shape.element_count().max() > call.Input(0).shape.element_count().max();
    if (grows || (!per_tensor && !keeps_axis)) return false;
    const auto moved = FoldCall(call, context_.evaluate);
    if (!moved) return false;
    Node replacement{dequantize.op, dequantize.inputs, {}, node.outputs, node.name, node.origin};
    replacement.inputs[0] = rewriter_.AddConstant(moved->front());
    if (!per_tensor) {
      const Ints& order = node.op.IntList("perm");
      replacement.op.attributes().Set(
          "axis",
          std::ranges::find(order, NormalizeAxis(dequantize.op.Int("axis"), std::ssize(order))) - order.begin());
    }
    if (legality_(graph_.CallOf(replacement))) return false;
    rewriter_.Replace(id, std::move(replacement));
    return true;
  }

  const Node* SoleQuantizer(ValueId value) const {
    if (value >= std::ssize(readers_) || readers_[value].size() != 1 || readers_[value][0] == kNoNode) return nullptr;
    const Node& reader = graph_.node(readers_[value][0]);
    return IsStandard(reader.op, OpTrait::kQuantizes) && reader.inputs[0] == value ? &reader : nullptr;
  }

  // to = DequantizeLinear(QuantizeLinear(from)), with the scale and zero point of `grid`. False if that is illegal.
  bool AddRoundTrip(ValueId from, ValueId to, const Node& grid, DType dtype, const Node& cause) {
    const bool exact = graph_.value(grid.inputs[1]).abstract.dtype == DType::kFloat32 &&
                       graph_.value(to).abstract.dtype == DType::kFloat32;
    if (!exact || !IsInteger(dtype) || BitWidth(dtype) > 16) return false;
    const ValueId zero = HasZeroPoint(grid) ? grid.inputs[2] : rewriter_.AddConstant(Tensor::FromInts(dtype, {}, {0}));
    const ValueId codes = rewriter_.AddValue({.abstract = {.dtype = dtype, .shape = graph_.value(to).abstract.shape}});
    const auto make = [&](std::string_view op, ValueId input, ValueId output) {
      return Node{Operation(context_.ops.Get(op)),
                  {input, grid.inputs[1], zero},
                  {},
                  {output},
                  Format("{}/{}", cause.name, op),
                  cause.origin};
    };
    Node quantize = make(kQuantize, from, codes);
    Node dequantize = make(kDequantize, codes, to);
    if (legality_(graph_.CallOf(quantize)) || legality_(graph_.CallOf(dequantize))) return false;
    rewriter_.Insert(std::move(quantize));
    rewriter_.Insert(std::move(dequantize));
    return true;
  }

  Rewriter& rewriter_;
  const Graph& graph_ = rewriter_.graph();
  const Context& context_ = rewriter_.context();
  const Legality& legality_;
  std::vector<std::vector<NodeId>> readers_ = Readers(graph_);
};

}  // namespace

bool RestoreUnits(RewriteState& state) {
  if (!state.quantized) return false;
  const Legality legality = state.LegalityAt(RewriteState::Strictness::kFinal);
  state.Apply([&](Rewriter& rewriter) { UnitRestorer(rewriter, legality).Run(); });
  return true;
}

}  // namespace opexpand::inline internal::passes
