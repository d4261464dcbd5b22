#include "opexpand/executor/early_rounding.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "opexpand/executor/quantized_input.h"
#include "opexpand/executor/views.h"
#include "opexpand/passes/lazy_patch.h"

namespace opexpand::inline internal {
namespace {

// Cast(Min(Max(Round(value / scale) + zero, low), high)), to bytes. Only the value has other readers.
struct Quantiser {
  ValueId value;
  std::vector<const Node*> nodes;  // From the last.
  DType dtype;
  double high;
  double low;
  double zero;
  double scale;
};

std::optional<Quantiser> FindQuantiser(const Graph& graph, const Node& cast, const std::vector<int>& uses) {
  const DType dtype = graph.value(cast.outputs[0]).abstract.dtype;
  if (dtype != DType::kInt8 && dtype != DType::kUInt8) return std::nullopt;
  Quantiser found = {cast.inputs[0], {&cast}, dtype};
  const auto take = [&](std::string_view op, double* number) {
    const Node* node = uses[found.value] == 1 ? ProducerOf(graph, found.value, op) : nullptr;
    if (node == nullptr) return false;
    if (number != nullptr) {
      const ValueId operand = node->inputs.size() == 2 ? node->inputs[1] : kNoValue;
      if (std::isnan(NumberOf(graph, operand)) || graph.value(operand).abstract.shape.rank() > 0) return false;
      *number = NumberOf(graph, operand);
    }
    found.nodes.push_back(node);
    found.value = node->inputs[0];
    return true;
  };
  if (!take("Min", &found.high) || !take("Max", &found.low)) return std::nullopt;
  take("Add", &found.zero);
  return take("Round", nullptr) && take("Div", &found.scale) ? std::optional(found) : std::nullopt;
}

// The codes that the quantiser would give for the value, if that is made from them; or kNoValue.
ValueId SameCodes(const Graph& graph, const Quantiser& quantiser, ValueId value) {
  const std::optional<ByteInput> bytes = BytesOnAConstantGrid(graph, value);
  const bool are_same = bytes && graph.value(bytes->codes).abstract.dtype == quantiser.dtype &&
                        NumberOf(graph, bytes->scale) == quantiser.scale &&
                        (bytes->constant_zero ? bytes->constant_zero.DoubleAt(0) : 0) == quantiser.zero &&
                        quantiser.low == LowestValue(quantiser.dtype) &&
                        quantiser.high == LargestValue(quantiser.dtype) && std::abs(std::log2(quantiser.scale)) < 100;
  return are_same ? bytes->codes : kNoValue;
}

// Nodes, from the last, of which each gives the first operand of the next.
struct Path {
  ValueId value;
  std::vector<const Node*> nodes;
};

// The shortest way to the quantiser's result for this value.
Path PathToCodes(const Graph& graph, const Quantiser& quantiser, ValueId value) {
  constexpr size_t kMostViews = 4;
  Path views = {value};
  for (const Node* view = ProducerOf(graph, value);
       view != nullptr && IsViewOp(view->op) && views.nodes.size() < kMostViews;
       view = ProducerOf(graph, views.value)) {
    views.nodes.push_back(view);
    views.value = view->inputs[0];
  }
  views.value = SameCodes(graph, quantiser, views.value);
  return views.value != kNoValue ? views : Path{value, quantiser.nodes};
}

Value Follow(LazyPatch& patch, const Path& path) {
  Value result = patch.Read(path.value);
  for (const Node* node : path.nodes | std::views::reverse) {
    Values inputs = {result};
    for (const ValueId other : std::span(node->inputs).subspan(1)) inputs.push_back(patch.Read(other));
    result = patch.e.Emit(node->op.name(), inputs, node->op.attributes());
  }
  return result;
}

void RoundEarly(Rewriter& rewriter, NodeId id, const std::vector<int>& uses) {
  const Graph& graph = rewriter.graph();
  const std::optional<Quantiser> quantiser = FindQuantiser(graph, graph.node(id), uses);
  if (!quantiser) return;
  if (const Path path = PathToCodes(graph, *quantiser, quantiser->value); path.value != quantiser->value) {
    LazyPatch::TryReplace(rewriter, id, "same-bytes", [&](LazyPatch& patch) { return Follow(patch, path); });
    return;
  }
  const Node* join = uses[quantiser->value] == 1 ? ProducerOf(graph, quantiser->value) : nullptr;
  const auto is_of_bytes = [&](ValueId part) { return BytesOnAConstantGrid(graph, part).has_value(); };
  if (join == nullptr || !join->op.Is(OpTrait::kJoins) || std::ranges::none_of(join->inputs, is_of_bytes)) return;
  LazyPatch::TryReplace(rewriter, id, "joined-bytes", [&](LazyPatch& patch) {
    Values parts;
    for (const ValueId part : join->inputs) parts.push_back(Follow(patch, PathToCodes(graph, *quantiser, part)));
    return patch.e.Emit(join->op.name(), parts, join->op.attributes());
  });
}

}  // namespace

Graph WithBytesRoundedEarly(Graph graph, const Context& context) {
  const std::vector<int> uses = graph.UseCounts();
  Rewriter rewriter(std::move(graph), context);
  for (NodeId id = 0, count = rewriter.graph().node_count(); id < count; ++id) {
    if (rewriter.graph().node(id).op.name() == "Cast") RoundEarly(rewriter, id, uses);
  }
  return std::move(rewriter).Finish();
}

}  // namespace opexpand::inline internal
