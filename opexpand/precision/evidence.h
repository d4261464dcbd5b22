// What is known of a graph's numbers, from its ops and from runs.
#pragma once

#include <vector>

#include "opexpand/analysis/fills.h"
#include "opexpand/analysis/intervals.h"
#include "opexpand/analysis/roles.h"

namespace opexpand::inline internal {

// For the main graph.
struct Observations {
  // By value, on any sample, without what stands for infinity. Negative, or missing, if it was not seen.
  std::vector<double> largest;
  bool are_given = false;  // The samples are the user's, and not made up.
  AssumedInputs masks;

  std::optional<double> LargestOf(ValueId id) const {
    return id < std::ssize(largest) && largest[id] >= 0 ? std::optional(largest[id]) : std::nullopt;
  }
};

// It borrows the graph, which is inferred.
struct Evidence {
  Evidence(const Graph& whole, Unfolding rules, Observations observations = {})
      : graph(whole), unfolding(std::move(rules)), seen(std::move(observations)) {}

  const Graph& graph;
  Unfolding unfolding;
  Observations seen;
  GraphFacts<Interval> intervals = TraceIntervals(graph, unfolding, seen.masks);
  GraphFacts<Fill> fills = TraceFills(graph, intervals);
  GraphFacts<Role> roles = TraceRoles(graph, unfolding);
};

}  // namespace opexpand::inline internal
