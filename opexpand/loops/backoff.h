// How a thread waits for another.
#pragma once

#include <cstdint>
#include <thread>

#include <hwy/cache_control.h>

namespace opexpand::inline internal {

// Spins at first, and then lets a thread run that may have lost its core.
class Backoff {
 public:
  void Pause() {
    constexpr int kSpins = 1024;
    ++count_ < kSpins ? hwy::Pause() : std::this_thread::yield();
  }
  bool is_brief() const {
    constexpr int kTurns = 256;
    return count_ < kTurns;
  }
  bool is_long() const {
    constexpr int kTurns = 1536;
    return count_ > kTurns;
  }

 private:
  int64_t count_ = 0;
};

}  // namespace opexpand::inline internal
