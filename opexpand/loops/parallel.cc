#include "opexpand/loops/parallel.h"

#include <array>
#include <atomic>

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_group.h>

#include "opexpand/ir/interruption.h"
#include "opexpand/loops/threads.h"

namespace opexpand {
namespace {

int ThreadsHere() { return MayUseThreads() ? tbb::this_task_arena::max_concurrency() : 1; }

// Only the caller's thread learns of Ctrl-C. Its exception then cancels the tasks of the others.
bool GoesOn() {
  InterruptionCheck::Poll();
  return !MayUseThreads() || !tbb::is_current_task_group_canceling();
}

}  // namespace

void RunAsTasks(int64_t count, int64_t grain, LoopBody body) {
  constexpr int64_t kTasksBetweenChecks = 1024;
  const auto run = [body, step = grain * kTasksBetweenChecks](int64_t begin, int64_t end) {
    do {
      body(begin, std::min(end, begin + step));
    } while ((begin += step) < end && GoesOn());
  };
  if (count < 2 * grain || ThreadsHere() == 1 || !StartThreads()) return run(0, count);
  tbb::parallel_for(tbb::blocked_range<int64_t>(0, count, grain),
                    [run](const tbb::blocked_range<int64_t>& range) { run(range.begin(), range.end()); });
}

int WorkersFor(int64_t count, int64_t cost_per_item) {
  const int64_t tasks = count / GrainFor(cost_per_item);
  return tasks < 2 ? 1 : static_cast<int>(std::min<int64_t>(tasks, ThreadsHere()));
}

// A worker begins with its own share of the items, whose data its cache may hold from the last loop, and then helps.
void ForEachOnWorkers(int64_t count, int workers, LoopBody body) {
  if (workers == 1 || !StartThreads()) {
    for (int64_t item = 0; item < count && (item == 0 || GoesOn()); ++item) body(item, 0);
    return;
  }
  struct alignas(128) Share {
    std::atomic<int64_t> taken;
  };
  constexpr int kMostShares = 16;
  std::array<Share, kMostShares> shares;
  const int share_count = std::min(workers, kMostShares);
  const auto work = [&](int worker) {
    for (int turn = 0; turn < share_count; ++turn) {
      const int share = (worker + turn) % share_count;
      const int64_t first = count * share / share_count;
      const int64_t end = count * (share + 1) / share_count;
      for (int64_t item = 0; (item = first + shares[share].taken++) < end && GoesOn();) body(item, worker);
    }
  };
  tbb::parallel_for(0, workers, work, tbb::simple_partitioner());
}

}  // namespace opexpand
