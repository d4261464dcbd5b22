#include "opexpand/loops/parallel.h"

#include <array>
#include <atomic>

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

namespace opexpand {

void RunAsTasks(int64_t count, int64_t grain, LoopBody body) {
  if (count < 2 * grain || tbb::this_task_arena::max_concurrency() == 1) return body(0, count);
  tbb::parallel_for(tbb::blocked_range<int64_t>(0, count, grain),
                    [body](const tbb::blocked_range<int64_t>& range) { body(range.begin(), range.end()); });
}

int WorkersFor(int64_t count, int64_t cost_per_item) {
  const int64_t tasks = count / GrainFor(cost_per_item);
  return tasks < 2 ? 1 : static_cast<int>(std::min<int64_t>(tasks, tbb::this_task_arena::max_concurrency()));
}

// A worker begins with its own share of the items, whose data its cache may hold from the last loop, and then helps.
void ForEachOnWorkers(int64_t count, int workers, LoopBody body) {
  if (workers == 1) {
    for (int64_t item = 0; item < count; ++item) body(item, 0);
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
      for (int64_t item = 0; (item = first + shares[share].taken++) < end;) body(item, worker);
    }
  };
  tbb::parallel_for(0, workers, work, tbb::simple_partitioner());
}

}  // namespace opexpand
