// Splits a kernel's loop among the threads of the current TBB arena, when it is large enough to gain.
#pragma once

#include <algorithm>
#include <cstdint>

namespace opexpand {

// The least work that pays for a task, in bytes moved or their worth in time: about 10 microseconds.
inline constexpr int64_t kTaskCost = int64_t{128} * 1024;

// How many items make a task.
constexpr int64_t GrainFor(int64_t cost_per_item) {
  return std::max<int64_t>(1, kTaskCost / std::max<int64_t>(1, cost_per_item));
}

// A borrowed function of two integers, which unlike std::function never allocates.
class LoopBody {
 public:
  template <class Body>
  explicit LoopBody(const Body& body)
      : body_(&body),
        call_([](const void* erased, int64_t a, int64_t b) { (*static_cast<const Body*>(erased))(a, b); }) {}

  void operator()(int64_t a, int64_t b) const { call_(body_, a, b); }

 private:
  const void* body_;
  void (*call_)(const void* body, int64_t a, int64_t b);
};

// Runs ranges of at least `grain` items as tasks. An exception from one reaches the caller.
void RunAsTasks(int64_t count, int64_t grain, LoopBody body);

// Calls body(begin, end) on disjoint ranges that cover [0, count). Where they part is unspecified, so a result must
// not depend on it.
template <class Body>
void ParallelFor(int64_t count, int64_t cost_per_item, const Body& body) {
  if (count > 0) RunAsTasks(count, GrainFor(cost_per_item), LoopBody(body));
}

// How many workers ForEachOnWorkers should get for this loop: no more than the current arena has threads.
int WorkersFor(int64_t count, int64_t cost_per_item);

// Calls body(item, worker) for each item of [0, count). No two calls at once have the same worker, which is below
// `workers`, so it can pick a share of the scratch memory.
void ForEachOnWorkers(int64_t count, int workers, LoopBody body);

}  // namespace opexpand
