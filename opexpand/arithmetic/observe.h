// Runs a model on the user's samples, or else on seeded ones, to see how large its values are.
#pragma once

#include "opexpand/arithmetic/watch.h"
#include "opexpand/precision/evidence.h"

namespace opexpand::inline internal {

struct SampleRuns {
  Observations seen;
  int64_t count = 0;
  // The first few, with what they gave.
  std::vector<Sample> samples;
  std::vector<Watched> watched;
  int64_t left_out = 0;
  std::string why_none;  // Why the last that was left out could not be run.
};

// The graph is inferred, and its values are named apart. Throws if it takes none of the user's samples.
SampleRuns Observe(const Model& model, const Lab& lab);

// The inputs that are masks by their names and their use, unless they were seen to hold more than 1.
AssumedInputs MasksOf(const Graph& graph, const Observations& seen);

// One line on what is taken for granted of the inputs.
std::string AssumptionText(const Graph& graph, const SampleRuns& runs);

}  // namespace opexpand::inline internal
