#include "opexpand/expander/pattern.h"

#include <algorithm>

#include "opexpand/expander/location.h"

namespace opexpand {
namespace {

// A variable may stand for any type. With one type throughout, the emitter adds no Cast that a model would lack.
class Untyped : public ExpanderInfer {
 public:
  Abstracts Infer(const Call& call) const override {
    return Abstracts(call.outputs.size(), {.dtype = DType::kFloat32});
  }
};

}  // namespace

void PatternRegistry::Add(std::string name, size_t variable_count, const PatternBody& sought, PatternBody replacement,
                          std::source_location where) {
  Add(std::move(name), variable_count, sought, std::move(replacement), LocationText(where));
}

void PatternRegistry::Add(std::string name, size_t variable_count, const PatternBody& sought, PatternBody replacement,
                          std::string location) {
  if (const auto twin = std::ranges::find(patterns_, name, &Pattern::name); twin != patterns_.end()) {
    ThrowInvalid("pattern {} is registered twice: at {} and at {}", name, twin->location, location);
  }
  const Untyped untyped;
  Emitter e(ops_, untyped);
  Values variables;
  for (size_t i = 0; i < variable_count; ++i) variables.push_back(e.Input("", {.dtype = DType::kFloat32}));
  Graph graph = e.Finish(sought(e, variables));
  const std::vector<int> uses = graph.UseCounts();
  if (graph.nodes().empty() ||
      std::ranges::any_of(graph.inputs, [&](const GraphInput& input) { return uses[input.value] == 0; })) {
    ThrowInvalid("pattern {} at {} must have a node, and use each of its variables", name, location);
  }
  patterns_.push_back({std::move(name), std::move(graph), std::move(replacement), std::move(location)});
}

}  // namespace opexpand
