// Rewrites a model until a real backend takes it and computes it right. docs/backends.md has the method.
#pragma once

#include "opexpand/backends/examiner.h"
#include "opexpand/backends/lessons.h"

namespace opexpand::inline internal {

struct Fitted {
  Target target;  // With the lessons.
  Lessons lessons;
  Rewritten rewritten;  // Just what `target` gives. It may have blocked nodes, unless the report accepts it.
  BackendReport report;
  std::set<std::string> failing_sources;  // The labels of the source nodes that the smallest failing part came from.
};

// Rewrites the model for a target, leaving in the nodes that are blocked.
using Drafter = std::function<Rewritten(const Target& target)>;

Fitted FitToBackend(const Drafter& draft, const Target& start, const Samples& samples, Backend& backend,
                    const BackendRequest& request, const Runtimes& runtimes, const SearchObserver& observer);

}  // namespace opexpand::inline internal
