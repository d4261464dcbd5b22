#include "opexpand/executor/divided_sums.h"

namespace opexpand::inline internal {

std::optional<DividedSums> FindDivision(const ConstantValues& constants,
                                        const std::vector<std::vector<NodeId>>& readers, ValueId sums) {
  const Graph& graph = constants.graph();
  std::vector<NodeId> steps;
  for (ValueId value = sums; readers[value].size() == 1 && readers[value][0] != kNoNode;) {
    const NodeId id = readers[value][0];
    const Node& node = graph.node(id);
    if (!node.op.Is(OpTrait::kBroadcasts) || node.inputs.size() != 2 ||
        !constants.Has(node.inputs[node.inputs[0] == value ? 1 : 0])) {
      break;
    }
    const std::string& op = node.op.name();
    if (op == "Div" && node.inputs[0] == value) {
      const Tensor& divisor = graph.value(node.inputs[1]).abstract.constant;
      if (!divisor || divisor.rank() > 1 || divisor.element_count() != 1) break;
      if (!(divisor.DoubleAt(0) >= 0x1p-30 && divisor.DoubleAt(0) <= 0x1p30)) break;
      return DividedSums{std::move(steps), id, node.inputs[1]};
    }
    if (op != "Add" && op != "Max" && op != "Min") break;
    steps.push_back(id);
    value = node.outputs[0];
  }
  return std::nullopt;
}

}  // namespace opexpand::inline internal
