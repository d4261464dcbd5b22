#include "opexpand/surgery/lowering.h"

#include <algorithm>

#include "opexpand/expander/lower.h"

namespace opexpand::inline internal {

Graph Folded(const Graph& graph, const Context& context) {
  return Lower(graph, context, {.legality = [](const Call&) { return std::nullopt; }}).graph;
}

Model Writable(Model model, const Context& context) {
  const auto lower = [&](int opset) {
    model.opset = std::max(model.opset, opset);
    const Legality is_spelt = [&](const Call& call) { return context.spelling(call, model.opset); };
    return Lower(model.graph, context, {.legality = is_spelt, .implicit_casts = true});
  };
  Lowered lowered = lower(kOldestOpset);
  if (!lowered.complete()) lowered = lower(kBaseOpset);
  model.graph = std::move(lowered.graph);
  return model;
}

}  // namespace opexpand::inline internal
