// Finds the values of one model in another, by what they hold, since a converter may have moved their names.
#pragma once

#include "opexpand/measure/runner.h"

namespace opexpand::inline internal {

struct Twin {
  ValueId original;
  ValueId other;
};

// The floats of an inferred main graph that depend on the inputs' contents.
ValueIds DataValues(const Graph& graph);
// Without those that are about to be quantised or cast: that rounding belongs to the layer which gives them.
ValueIds SettledValues(const Graph& graph);

// With these values for its outputs, named by ProbedGraph::Key().
Model Exposing(Model model, const ValueIds& values);

// The tensors are from one sample, by ProbedGraph::Key(). In the original's order.
std::vector<Twin> FindTwins(const Graph& original, const Feeds& originals, const Graph& other, const Feeds& others);

}  // namespace opexpand::inline internal
