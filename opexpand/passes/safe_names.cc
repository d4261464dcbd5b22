// The pass that renames constants for a backend which copies a constant NAME to NAME_1, over any tensor of that name.
#include <set>

#include "opexpand/analysis/sources.h"
#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {
namespace {

// The names that are left of others without a final "_1", "_2" and so on.
std::set<std::string> NumberedStems(const Graph& graph) {
  std::set<std::string> stems;
  const auto add = [&](const std::string& name) {
    const size_t end = name.find_last_not_of("0123456789");
    if (end != std::string::npos && end + 1 < name.size() && name[end] == '_') stems.insert(name.substr(0, end));
  };
  for (const GraphValue& value : graph.values()) add(value.name);
  for (const GraphOutput& output : graph.outputs) add(output.name);
  return stems;
}

}  // namespace

bool MakeNamesSafe(RewriteState& state) {
  if (!state.target.demands().safe_names) return false;
  Graph graph = state.TakeGraph();
  const std::set<std::string> stems = NumberedStems(graph);
  // A backend folds what it can, so all that owes nothing to an input may become a constant.
  const GraphFacts<Sources> sources = TraceSources(graph);
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    std::string& name = graph.value(id).name;
    if (name.empty()) continue;
    while ((sources[id] & kFromInputs) == 0 && stems.contains(name)) name += "_c";
  }
  state.SetGraph(std::move(graph));
  return true;
}

}  // namespace opexpand::inline internal::passes
