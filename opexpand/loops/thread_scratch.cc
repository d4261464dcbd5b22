#include "opexpand/loops/thread_scratch.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "opexpand/loops/huge_pages.h"

namespace opexpand::inline internal {
namespace {

struct Level {
  Tensor memory;
  uint64_t user = 0;
};

struct Levels {
  std::vector<Level> all;
  size_t in_use = 0;
};

thread_local Levels levels;

}  // namespace

bool GrowScratch(Tensor& memory, int64_t bytes) {
  const int64_t held = std::ssize(memory.bytes());
  if (memory && held >= bytes) return false;
  memory = {};
  // Fresh pages are dear, so sizes that creep up must not take new ones each time. Room costs nothing until it is
  // touched, but would put a small block on a huge page.
  constexpr int64_t kLarge = int64_t{2} << 20;
  constexpr int64_t kMostRoom = int64_t{256} << 20;
  const int64_t room = bytes < kLarge ? 0 : std::min(7 * bytes, kMostRoom);
  memory = AllocateBriefly(DType::kUInt8, {std::max(bytes + room, 2 * held)});
  return true;
}

uint64_t ThreadScratch::NewUser() {
  // Each thread has a range of its own, so that short loops share no counter.
  constexpr uint64_t kRange = uint64_t{1} << 24;
  static std::atomic<uint64_t> ranges;
  static thread_local uint64_t next = 0;
  if (next % kRange == 0) next = ++ranges * kRange;
  return next++;
}

ThreadScratch::ThreadScratch(int64_t bytes, uint64_t user) {
  Levels& own = levels;
  if (own.in_use == own.all.size()) own.all.emplace_back();
  Level& level = own.all[own.in_use];
  const bool has_grown = GrowScratch(level.memory, bytes);
  data_ = level.memory.mutable_data();
  is_fresh_ = std::exchange(level.user, user) != user || has_grown;
  ++own.in_use;
}

ThreadScratch::~ThreadScratch() { --levels.in_use; }

}  // namespace opexpand::inline internal
