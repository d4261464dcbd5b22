// TBB's threads, which a forked process must do without: it has none of them, and they may have held TBB's locks.
#pragma once

#include <memory>

#include <oneapi/tbb/task_arena.h>

#include "opexpand/loops/crew.h"

namespace opexpand::inline internal {

// False in a process that was forked once TBB had threads, or while it was in use. All work is then the caller's.
bool MayUseThreads();
// The same, for a caller that will then hand out tasks.
bool StartThreads();

// How many workers a loop that this thread plans may have.
int ThreadsHere();

// Lowers that while it lives, since the other threads have work of their own.
class WorkerLimit {
 public:
  explicit WorkerLimit(int workers);
  WorkerLimit(const WorkerLimit&) = delete;
  WorkerLimit& operator=(const WorkerLimit&) = delete;
  ~WorkerLimit();

 private:
  int before_;
};

// So many threads for one caller at a time, whose work always starts on its own thread.
class Threads {
 public:
  explicit Threads(int count) : arena_(std::make_unique<tbb::task_arena>(count)) {}
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads();

  template <class Work>
  auto Execute(const Work& work) {
    if (!MayUseThreads()) return work();
    const Use use;
    return arena_->execute([&] {
      if (!crew_) crew_ = std::make_unique<Crew>(arena_->max_concurrency());
      const Crew::Shift shift(*crew_);
      return work();
    });
  }

 private:
  struct Use {
    Use();
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();
  };

  std::unique_ptr<tbb::task_arena> arena_;
  std::unique_ptr<Crew> crew_;
};

}  // namespace opexpand::inline internal
