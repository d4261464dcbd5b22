// What is known of a model's values without a run, by name.
#pragma once

#include <string>
#include <unordered_map>

#include "opexpand/analysis/sources.h"
#include "opexpand/executor/executor.h"
#include "opexpand/expander/context.h"
#include "opexpand/ir/model.h"

namespace opexpand::inline internal {

struct ValueFact {
  Abstract type;  // Without a constant's contents.
  // It depends on the contents of an input, and not only on sizes and constants.
  bool from_data = true;
  // Of the inputs, it depends only on those that can't be just anything: masks, positions and lengths.
  bool from_layout = false;
  // It leads to a size, an index or another parameter, so only its real values are sure to make sense.
  bool is_parameter = false;
};

// Covers subgraphs too. What inference can't tell stays unknown.
class ValueFacts {
 public:
  ValueFacts(Graph graph, const Feeds& frozen_inputs, const Context& context);

  const ValueFact& operator[](const std::string& name) const;
  const OpRegistry& ops() const { return ops_; }

 private:
  void Collect(const Graph& graph, const GraphFacts<Sources>& sources, const GraphFacts<char>& parameters);

  const OpRegistry& ops_;
  std::unordered_map<std::string, ValueFact> facts_;
};

}  // namespace opexpand::inline internal
