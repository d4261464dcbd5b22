#include "opexpand/executor/late_widening.h"

#include <algorithm>

#include "opexpand/executor/quantized_input.h"
#include "opexpand/ir/order.h"

namespace opexpand::inline internal {

Graph WithBytesWidenedLate(Graph graph) {
  std::vector<bool> waits(graph.node_count());
  std::vector<NodeId> order;
  // It goes no deeper than a dequantisation's three nodes.
  const auto place = [&](const auto& self, NodeId id) -> void {
    waits[id] = false;
    for (const ValueId operand : graph.node(id).Operands()) {
      const NodeId producer = graph.value(operand).producer;
      if (producer != kNoNode && waits[producer]) self(self, producer);
    }
    order.push_back(id);
  };
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const ValueIds& outputs = graph.node(id).outputs;
    const auto bytes = outputs.size() == 1 && outputs[0] != kNoValue ? FindByteInput(graph, outputs[0]) : std::nullopt;
    waits[id] =
        bytes && bytes->zero == kNoValue && (bytes->scale == kNoValue || graph.value(bytes->scale).abstract.constant);
    if (!waits[id]) place(place, id);
  }
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (waits[id]) place(place, id);
  }
  return std::ranges::is_sorted(order) ? std::move(graph) : Reordered(std::move(graph), order);
}

}  // namespace opexpand::inline internal
