#include "opexpand/passes/lazy_patch.h"

#include <algorithm>

#include "opexpand/expander/lower.h"

namespace opexpand::inline internal {

bool IsLegal(const Graph& patch, const Legality& legality) {
  return std::ranges::none_of(patch.nodes(),
                              [&](const Node& node) { return legality(patch.CallOf(node)).has_value(); });
}

Value LazyPatch::Read(ValueId value) {
  if (value == kNoValue) return {};
  const auto [entry, added] = inputs_.try_emplace(value);
  if (added) {
    operands_.push_back(value);
    entry->second = e.Input("", graph().value(value).abstract);
  }
  return entry->second;
}

const Node* LazyPatch::Producer(ValueId value, std::string_view op) const {
  return ProducerOf(graph(), PastIdentities(graph(), value), op);
}

bool LazyPatch::TryReplace(Rewriter& rewriter, NodeId node, const std::string& rule,
                           const std::function<Value(LazyPatch&)>& build, const Legality& legality) {
  const Node& replaced = rewriter.graph().node(node);
  LazyPatch patch(rewriter);
  Graph built;
  try {
    built = patch.e.Finish(build(patch));
    if (legality) {
      Lowered folded = Lower(built, rewriter.context(),
                             {.legality = [](const Call&) { return std::nullopt; }, .folding = Folding::kAll});
      built = std::move(folded.graph);
    }
  } catch (const Error&) {
    return false;  // If the node is illegal or invalid, the legaliser tells.
  }
  if (legality && !IsLegal(built, legality)) return false;
  rewriter.Splice(node, std::move(built), patch.operands_, {replaced.outputs[0]},
                  Format("{}/{}", replaced.op.name(), rule));
  return true;
}

}  // namespace opexpand::inline internal
