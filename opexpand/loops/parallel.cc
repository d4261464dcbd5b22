#include "opexpand/loops/parallel.h"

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

void ForEachOnWorkers(int64_t count, int workers, LoopBody body) {
  std::atomic<int64_t> next = 0;
  const auto work = [&](int worker) {
    for (int64_t item = next++; item < count; item = next++) body(item, worker);
  };
  if (workers == 1) return work(0);
  tbb::parallel_for(0, workers, work, tbb::simple_partitioner());
}

}  // namespace opexpand
