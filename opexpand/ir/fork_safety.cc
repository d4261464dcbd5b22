#include "opexpand/ir/fork_safety.h"

#include <pthread.h>

namespace opexpand::inline internal {
namespace {

pthread_rwlock_t forking = PTHREAD_RWLOCK_INITIALIZER;
thread_local int depth = 0;

// The child's thread has another id, so it can't unlock what the parent's has locked.
[[maybe_unused]] const int kRegistered =
    pthread_atfork([] { pthread_rwlock_wrlock(&forking); }, [] { pthread_rwlock_unlock(&forking); },
                   [] { pthread_rwlock_init(&forking, nullptr); });

}  // namespace

NoFork::NoFork() {
  if (depth++ == 0) pthread_rwlock_rdlock(&forking);
}

NoFork::~NoFork() {
  if (--depth == 0) pthread_rwlock_unlock(&forking);
}

}  // namespace opexpand::inline internal
