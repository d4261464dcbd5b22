#include "opexpand/precision/roundings.h"

#include <algorithm>
#include <cmath>

#include "opexpand/expander/rewriter.h"
#include "opexpand/expander/unfold.h"
#include "opexpand/ir/half.h"
#include "opexpand/ir/readers.h"
#include "opexpand/precision/evidence.h"

namespace opexpand::inline internal {

namespace {

using enum OpTrait;

// Importers clamp a constant that is too large.
Tensor RoundedConstant(const Tensor& constant) {
  const auto limit = static_cast<float>(LargestValue(DType::kFloat16));
  Tensor rounded = Tensor::Allocate(DType::kFloat32, constant.sizes());
  std::transform(constant.data<float>(), constant.data<float>() + constant.element_count(),
                 rounded.mutable_data<float>(), [&](float number) {
                   return std::isinf(number) ? number : static_cast<float>(Float16(std::clamp(number, -limit, limit)));
                 });
  return rounded;
}

class Rounder {
 public:
  Rounder(Rewriter& rewriter, const NodeTest& is_wide) : rewriter_(rewriter), is_wide_(is_wide) {}

  void Run() {
    ValueIds rounded(graph_.value_count(), kNoValue);
    for (ValueId id = 0; id < graph_.value_count(); ++id) {
      if (IsRounded(id) && graph_.value(id).producer == kNoNode) rounded[id] = RoundedSource(id);
    }
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      Node node = graph_.node(id);
      for (ValueId& input : node.inputs) {
        if (input != kNoValue && rounded[input] != kNoValue && !is_wide_(node)) input = rounded[input];
      }
      for (ValueId& output : node.outputs) {
        if (output == kNoValue || !IsRounded(output)) continue;
        const ValueId exact = Twin(output, DType::kFloat32);
        Round(exact, output, evidence_.fills[output].size > 0);
        output = exact;
      }
      rewriter_.Replace(id, std::move(node));
    }
  }

 private:
  bool IsRounded(ValueId id) const {
    const GraphValue& value = graph_.value(id);
    const Role::Kind role = evidence_.roles[id].kind;
    // Backends keep a mask's fill below all else, each in its own way.
    if (value.abstract.dtype != DType::kFloat32 || evidence_.fills[id].is_harmless()) return false;
    // The importer reads these itself.
    if (role == Role::Kind::kSize || (value.abstract.constant && role == Role::Kind::kCoordinate)) return false;
    const auto is = [&](NodeId node, OpTrait trait) { return node != kNoNode && graph_.node(node).op.Is(trait); };
    if (is(value.producer, kDequantizes)) return false;
    const auto is_narrow = [&](NodeId node) { return node != kNoNode && !is_wide_(graph_.node(node)); };
    const auto is_in_unit = [&](NodeId node) { return is(node, kRoundsToGrid) || is(node, kDequantizes); };
    return !std::ranges::all_of(readers_[id], is_in_unit) &&
           (is_narrow(value.producer) || std::ranges::any_of(readers_[id], is_narrow));
  }

  ValueId RoundedSource(ValueId id) {
    // To round such weights would copy the model, and add no more than one rounding to each sum.
    constexpr int64_t kLeastWeights = 1 << 14;
    const Tensor& constant = graph_.value(id).abstract.constant;
    if (!constant) {
      const ValueId rounded = Twin(id, DType::kFloat32);
      Round(id, rounded, false);
      return rounded;
    }
    const double largest = evidence_.intervals[id].largest();
    const bool is_weights = constant.element_count() >= kLeastWeights && largest > 0x1p-10 && largest < 0x1p11;
    return is_weights ? kNoValue : rewriter_.AddConstant(RoundedConstant(constant));
  }

  ValueId Twin(ValueId id, DType dtype) {
    return rewriter_.AddValue({.abstract = {.dtype = dtype, .shape = rewriter_.graph().value(id).abstract.shape}});
  }

  void Round(ValueId from, ValueId to, bool saturates) {
    const auto add = [&](std::string_view op, Attributes attributes, ValueIds inputs, ValueId output) {
      rewriter_.Insert(
          {Operation(rewriter_.context().ops.Get(op), std::move(attributes)), std::move(inputs), {}, {output}});
      return output;
    };
    if (saturates) {
      const auto limit = [&](double number) {
        return rewriter_.AddConstant(Tensor::FromDoubles(DType::kFloat32, {}, {number}));
      };
      from = add("Clip", {}, {from, limit(LowestValue(DType::kFloat16)), limit(LargestValue(DType::kFloat16))},
                 Twin(from, DType::kFloat32));
    }
    add("Cast", {{"to", DType::kFloat32}},
        {add("Cast", {{"to", DType::kFloat16}}, {from}, Twin(from, DType::kFloat16))}, to);
  }

  Rewriter& rewriter_;
  const NodeTest& is_wide_;
  const Graph graph_ = rewriter_.graph();  // As it was.
  const Evidence evidence_{graph_, UnfoldingBy(rewriter_.context())};
  const std::vector<std::vector<NodeId>> readers_ = Readers(graph_);
};

}  // namespace

Graph WithRoundings(Graph graph, const NodeTest& is_wide, const Context& context) {
  RewriteThroughout(graph, context, [&](Rewriter& rewriter) { Rounder(rewriter, is_wide).Run(); });
  return graph;
}

}  // namespace opexpand::inline internal
