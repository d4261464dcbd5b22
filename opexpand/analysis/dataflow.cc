#include "opexpand/analysis/dataflow.h"

#include <algorithm>

namespace opexpand::inline internal {

// The inputs and outputs of a body are those of its node, place by place. A Loop's body also gives the condition first.
BodyLinks LinksOf(const Node& node, const Graph& body) {
  BodyLinks links;
  const auto link = [](BodyLinks::Links& list, ValueId from, ValueId to) {
    if (from != kNoValue && to != kNoValue) list.emplace_back(from, to);
  };
  for (size_t i = 0; i < body.captures.size(); ++i) link(links.entering, node.captures[i], body.captures[i]);
  for (size_t i = 0; i < std::min(body.inputs.size(), node.inputs.size()); ++i) {
    link(links.entering, node.inputs[i], body.inputs[i].value);
  }
  const int64_t conditions = node.op.Is(OpTrait::kLoops) ? 1 : 0;
  const int64_t states = std::ssize(body.inputs) - conditions - node.op.IntOr("num_scan_inputs", 0);
  for (int64_t i = 0; i < std::ssize(body.outputs); ++i) {
    if (i < states) link(links.carried, body.outputs[i].value, body.inputs[i + conditions].value);
    if (i >= conditions && i - conditions < std::ssize(node.outputs)) {
      link(links.leaving, body.outputs[i].value, node.outputs[i - conditions]);
      // A loop may not run at all.
      if (i < states) link(links.leaving, body.inputs[i + conditions].value, node.outputs[i - conditions]);
    }
  }
  return links;
}

}  // namespace opexpand::inline internal
