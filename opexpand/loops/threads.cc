#include "opexpand/loops/threads.h"

#include <atomic>
#include <tuple>

#include <pthread.h>

namespace opexpand::inline internal {
namespace {

std::atomic<bool> started;
std::atomic<int> users;
bool are_lost = false;

[[maybe_unused]] const int kRegistered = pthread_atfork(nullptr, nullptr, [] { are_lost = started || users > 0; });

}  // namespace

bool MayUseThreads() { return !are_lost; }

bool StartThreads() {
  if (!started) started = true;
  return MayUseThreads();
}

Threads::Use::Use() { ++users; }
Threads::Use::~Use() { --users; }

Threads::~Threads() {
  const Use use;
  if (MayUseThreads()) {
    arena_.reset();
  } else {
    std::ignore = arena_.release();
  }
}

}  // namespace opexpand::inline internal
