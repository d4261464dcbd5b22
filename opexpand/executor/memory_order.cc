#include "opexpand/executor/memory_order.h"

#include <algorithm>

namespace opexpand::inline internal {
namespace {

bool MovesChannelsLast(const Call& call) {
  const Ints order = call.op.name() == "Transpose" ? call.op.IntListOr("perm", {}) : Ints();
  return order.size() > 2 && order.back() == 1 && std::is_sorted(order.begin(), order.end() - 1);
}

}  // namespace

std::optional<Layout> VisitInOrderOf(Layout leader, Member& member) {
  IndexSpace space(member.count);
  for (const View& operand : member.operands) space.Add(operand.layout);
  if (!space.exists()) return std::nullopt;
  const Ints sizes = space.sizes();
  const Ints strides = leader.Strides(sizes).value();
  Ints order = AxisRange(0, std::ssize(sizes));
  std::ranges::sort(order, std::ranges::greater(), [&](int64_t axis) { return strides[axis]; });
  for (View& operand : member.operands) operand.layout = operand.layout.Transposed(sizes, order).value();
  return leader;
}

Layout ChannelsLastLayout(const Ints& sizes) {
  const int64_t positions = ElementCount(std::span(sizes).subspan(2));
  return Layout::Dense(ElementCount(sizes)).Transposed({sizes[0], positions, sizes[1]}, {0, 2, 1}).value();
}

std::vector<bool> WantedChannelsLast(const Graph& graph) {
  std::vector<bool> wanted(graph.value_count());
  std::vector<bool> refused(graph.value_count());  // Some other op needs it row-major.
  for (const GraphOutput& output : graph.outputs) refused[output.value] = true;
  for (NodeId id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.node(id);
    const Call call = graph.CallOf(node);
    if (CanJoinRegion(call) && ReducedRank(call) == 0) {
      if (!wanted[node.outputs[0]] || refused[node.outputs[0]]) continue;
      for (const ValueId operand : node.Operands()) wanted[operand] = true;
    } else if (CanRunChannelsLast(call) || MovesChannelsLast(call)) {
      wanted[node.inputs[0]] = true;
    } else {
      for (const ValueId operand : node.Operands()) refused[operand] = true;
    }
  }
  for (size_t value = 0; value < wanted.size(); ++value) wanted[value] = wanted[value] && !refused[value];
  return wanted;
}

}  // namespace opexpand::inline internal
