#include "opexpand/expander/lower.h"

#include <algorithm>
#include <map>

#include "opexpand/expander/graph_lowering.h"
#include "opexpand/ir/limits.h"

namespace opexpand {

namespace {

int64_t ConstantBytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const GraphValue& value : graph.values()) {
    if (value.producer == kNoNode) bytes += std::ssize(value.abstract.constant.bytes());
  }
  for (const Node& node : graph.nodes()) {
    for (const auto& [name, attribute] : node.op.attributes()) {
      if (const auto* tensor = attribute.As<Tensor>()) bytes += std::ssize(tensor->bytes());
      if (const auto* body = attribute.As<Subgraph>()) bytes += ConstantBytes(**body);
    }
  }
  return bytes;
}

// A few nodes can ask for any number of large constants. A run needs them anyway, but a rewrite does not.
int64_t FoldableBytes(const Graph& graph, Folding folding) {
  constexpr int64_t kPerConstantByte = 128;  // 2-bit weights that become float32 in eight steps.
  return folding == Folding::kAll ? INT64_MAX : limits::kFoldedBytes + kPerConstantByte * ConstantBytes(graph);
}

}  // namespace

bool Lowered::complete() const {
  return std::ranges::count(decisions, Decision::Outcome::kBlocked, &Decision::outcome) == 0;
}

void Lowered::RequireComplete() const {
  // Nodes that are blocked in the same way share a paragraph.
  Strings reasons;
  std::map<std::string, Strings> nodes;
  size_t count = 0;
  for (const Decision& decision : decisions) {
    if (decision.outcome != Decision::Outcome::kBlocked) continue;
    std::string reason = Format("({}): {}", decision.op, decision.why_illegal);
    if (decision.attempts.empty()) reason += "\n    it has no rule";
    for (const auto& [rule, failure] : decision.attempts) reason += Format("\n    {}: {}", rule, failure);
    if (!nodes.contains(reason)) reasons.push_back(reason);
    nodes[reason].push_back(Format("'{}'", decision.node));
    ++count;
  }
  if (count == 0) return;
  std::string message = Format("{} node{} can't be lowered:", count, count == 1 ? "" : "s");
  for (const std::string& reason : reasons) message += Format("\n  {} {}", Join(nodes[reason]), reason);
  ThrowUnsupported("{}", message);
}

Lowered Lower(const Graph& graph, const Context& context, const LowerOptions& options) {
  Legaliser legaliser(context, options, FoldableBytes(graph, options.folding));
  return LowerGraph(graph, legaliser, true);
}

}  // namespace opexpand
