// Runs a model on several samples, if need be in a process of its own, so that a runtime's crash is only a refusal.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "opexpand/executor/executor.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {

struct Attempt {
  Feeds outputs;
  std::optional<Error> refusal;
  bool crashed = false;
};

Attempt Try(const std::function<Feeds()>& run);

// Tries run(0), run(1) and so on. If `isolated`, a forked process does, and another goes on after a crash. Then `run`
// can't change this process, and must not need its other threads.
std::vector<Attempt> TryEach(size_t count, const std::function<Feeds(size_t)>& run, bool isolated);

}  // namespace opexpand::inline internal
