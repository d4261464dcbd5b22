// The numbers that each value may hold, from constants and ops.
#pragma once

#include <map>

#include "opexpand/analysis/dataflow.h"
#include "opexpand/analysis/unfolding.h"
#include "opexpand/ir/interval.h"

namespace opexpand::inline internal {

// By value: what is taken for granted of some inputs of the main graph.
using AssumedInputs = std::map<ValueId, Interval>;

// The graph is inferred. A run leaves an interval by no more than the roundings of its sums and functions.
GraphFacts<Interval> TraceIntervals(const Graph& graph, const Unfolding& unfolding, const AssumedInputs& assumed = {});

// One step of that: for each output of the call.
Intervals IntervalsOf(const Call& call, const Intervals& inputs, const Unfolding& unfolding);

// Either of the two. From a loop's third round on, an end that still moves is endless.
Interval JoinRounds(const Interval& before, const Interval& now, int round);

}  // namespace opexpand::inline internal
