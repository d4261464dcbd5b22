#include "opexpand/surgery/padded_suppression.h"

#include <algorithm>

#include "opexpand/expander/lower.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/order.h"

namespace opexpand::inline internal {
namespace {

constexpr std::string_view kPadded = "opexpand.PaddedNonMaxSuppression";

std::string UnusedName(const Graph& graph, std::string name) {
  while (std::ranges::count(graph.values(), name, &GraphValue::name) > 0 ||
         std::ranges::count(graph.outputs, name, &GraphOutput::name) > 0) {
    name += "_";
  }
  return name;
}

}  // namespace

void PadSuppressions(Model& model, int64_t most, const OpRegistry& ops) {
  if (most < 1) ThrowInvalid("it takes a positive number of boxes, not {}", most);
  Graph& graph = model.graph;
  const std::vector<bool> live = LiveNodes(graph);
  const size_t outputs = graph.outputs.size();
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Node& node = graph.node(id);
    if (!live[id] || node.op.name() != "NonMaxSuppression") continue;
    const std::string name = UnusedName(graph, graph.value(node.outputs[0]).name + "_count");
    node.op = Operation(ops.Get(kPadded), node.op.attributes().Set("most", most));
    node.outputs.push_back(graph.AddValue({.name = name, .producer = id}));
    graph.outputs.push_back({node.outputs.back(), name, {.dtype = DType::kInt64, .shape = Dims{1}}});
  }
  if (graph.outputs.size() == outputs) ThrowInvalid("the main graph has no NonMaxSuppression");
}

Model WithStandardSuppressions(Model padded, const Context& context) {
  const Legality legality = [&](const Call& call) -> std::optional<std::string> {
    return call.op.name() == kPadded ? "ONNX lacks it" : context.spelling(call, padded.opset);
  };
  Lowered lowered = Lower(padded.graph, context, {.legality = legality});
  lowered.RequireComplete();
  padded.graph = std::move(lowered.graph);
  return padded;
}

}  // namespace opexpand::inline internal
