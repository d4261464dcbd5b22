// Two tasks write one variable. ThreadSanitizer must report it, or its silence on the other tests says nothing.
#include <atomic>
#include <thread>

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>

#include "opexpand/loops/parallel.h"

int main() {
  const tbb::global_control allowance(tbb::global_control::max_allowed_parallelism, 2);
  std::atomic<int> started = 0;
  int64_t last = 0;
  tbb::task_arena(2).execute([&] {
    opexpand::ParallelFor(2, opexpand::kTaskCost, [&](int64_t begin, int64_t /*end*/) {
      // They take turns on two threads, by a counter that orders nothing else.
      while (started.load(std::memory_order_relaxed) < begin) std::this_thread::yield();
      last = begin;
      started.fetch_add(1, std::memory_order_relaxed);
      while (started.load(std::memory_order_relaxed) < 2) std::this_thread::yield();
    });
  });
  return static_cast<int>(last);
}
