#include "opexpand/loops/threads.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <tuple>
#include <utility>

#include <pthread.h>

namespace opexpand::inline internal {
namespace {

std::atomic<bool> started;
std::atomic<int> users;
bool are_lost = false;
thread_local int most_workers = std::numeric_limits<int>::max();

[[maybe_unused]] const int kRegistered = pthread_atfork(nullptr, nullptr, [] { are_lost = started || users > 0; });

}  // namespace

bool MayUseThreads() { return !are_lost; }

bool StartThreads() {
  if (!started) started = true;
  return MayUseThreads();
}

int ThreadsHere() { return MayUseThreads() ? std::min(tbb::this_task_arena::max_concurrency(), most_workers) : 1; }

WorkerLimit::WorkerLimit(int workers) : before_(std::exchange(most_workers, workers)) {}
WorkerLimit::~WorkerLimit() { most_workers = before_; }

Threads::Use::Use() { ++users; }
Threads::Use::~Use() { --users; }

Threads::~Threads() {
  const Use use;
  if (MayUseThreads()) {
    if (crew_) arena_->execute([&] { crew_.reset(); });
    arena_.reset();
  } else {
    std::ignore = crew_.release();
    std::ignore = arena_.release();
  }
}

}  // namespace opexpand::inline internal
