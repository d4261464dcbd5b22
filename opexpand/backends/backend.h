// A real backend, behind its adapter: it is given models and inputs, and answers.
#pragma once

#include <chrono>
#include <functional>
#include <span>

#include "opexpand/backends/report.h"
#include "opexpand/executor/executor.h"
#include "opexpand/ir/model.h"
#include "opexpand/runtime/process.h"

namespace opexpand::inline internal {

// For each sample, one tensor for each output.
using Results = std::vector<std::vector<Tensor>>;

struct Question {
  Model model;
  std::vector<Feeds> samples;
  bool wants_compiled = false;  // Then the cache does not answer.
};

struct Answer {
  std::optional<std::string> rejection;  // Also if it crashed or hung.
  bool was_stopped = false;              // For its time or its output.
  bool is_late = false;                  // The search ran out of time first, so nothing is known.
  Results results;
  std::vector<CpuNode> on_cpu;
  std::vector<CompiledFile> compiled;
};

class Backend {
 public:
  // Throws if the adapter can't be imported.
  explicit Backend(const BackendRequest& request);

  // With its version.
  const std::string& name() const { return name_; }
  const std::string& default_target() const { return default_target_; }
  // The float type that it computes in; unknown if it can only compile.
  DType precision() const { return precision_; }
  bool runs() const { return precision_ != DType::kUnknown; }

  // Whether an empty Answer::on_cpu means that no node falls back.
  bool reports_placement() const { return reports_placement_; }

  // Some may be put at once. `answered` is called with each one's index. All that have no answer after `seconds` are
  // late.
  void Ask(std::span<const Question> questions, std::optional<double> seconds,
           const std::function<void(size_t, const Answer&)>& answered);

  int64_t asked() const { return asked_; }
  int64_t cached() const { return cached_; }
  // An answer from the cache counts with the time that it once took, so that the cache changes no result.
  double seconds() const { return seconds_; }
  // The same, and all the time between the questions.
  double elapsed() const { return seconds_ + std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;

  std::string name_;
  std::optional<double> timeout_;
  // Closing its socket, which the end of this process does too, makes the worker stop all that it started and remove
  // its files. So no signal needs handling here.
  std::unique_ptr<ChildProcess> worker_;
  std::string folder_;  // The worker's, which removes it.
  std::string default_target_;
  DType precision_ = DType::kUnknown;
  size_t jobs_ = 1;
  int64_t asked_ = 0;
  int64_t cached_ = 0;
  double seconds_ = 0;
  Clock::time_point start_ = Clock::now();  // Moved on by each wait for an answer.
  bool reports_placement_ = false;
};

}  // namespace opexpand::inline internal
