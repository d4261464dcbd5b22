// What the steps that run a model, in order to fit its numbers, have to work with.
#pragma once

#include <functional>
#include <memory>

#include "opexpand/measure/given_inputs.h"
#include "opexpand/measure/graph_probe.h"

namespace opexpand::inline internal {

inline constexpr double kDefaultMinSnrDb = 20;

class Precedent;

struct Lab {
  Context context;
  const KernelRegistry& kernels;
  // Visits the user's samples for a graph's inputs. Unset if there are none.
  std::function<void(const Graph& graph, const SampleVisitor& visit)> for_each_given;
  bool has_many_given = true;  // So that it pays to keep a graph compiled.
  double min_snr_db = kDefaultMinSnrDb;
  std::function<void(std::string_view activity, size_t done, size_t total)> progress;
  std::function<void(const std::string& line)> trace;
  // It is asked only for what the executor can't compile.
  std::function<OrtHost&()> host;
  bool runs_models = true;         // Not for a draft whose numbers nobody will see.
  Precedent* precedent = nullptr;  // For quantising graphs that share their weights.

  Compiler compiler(bool fuse) const;
  void Trace(const std::string& line) const {
    if (trace) trace(line);
  }
  void Announce(std::string_view activity, size_t done = 0, size_t total = 0) const {
    if (progress) progress(activity, done, total);
  }
};

}  // namespace opexpand::inline internal
