#include "opexpand/executor/arena.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "opexpand/ir/error.h"
#include "opexpand/loops/layout.h"

namespace opexpand::inline internal {
namespace {

constexpr int64_t kMaxBytes = int64_t{1} << 60;

// Best fit, with adjacent gaps merged.
class Allocator {
 public:
  int64_t size() const { return size_; }

  int64_t Take(int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [gap, offset] = *fit;
      RemoveGap(offset);
      if (gap > bytes) AddGap(offset + bytes, gap - bytes);
      return offset;
    }
    const int64_t offset = RemoveGapBefore(size_);
    size_ = offset + bytes;
    if (size_ > kMaxBytes) ThrowUnsupported("out of memory: the run needs more than {} bytes", kMaxBytes);
    return offset;
  }

  void Release(int64_t offset, int64_t bytes) {
    int64_t end = offset + bytes;
    if (by_offset_.contains(end)) end += RemoveGap(end);
    const int64_t begin = RemoveGapBefore(offset);
    AddGap(begin, end - begin);
  }

 private:
  void AddGap(int64_t offset, int64_t bytes) {
    by_offset_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }

  // Returns its size.
  int64_t RemoveGap(int64_t offset) {
    const int64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  // Returns where the gap that ends at `end` began, or `end` if there is none.
  int64_t RemoveGapBefore(int64_t end) {
    const auto next = by_offset_.lower_bound(end);
    if (next == by_offset_.begin()) return end;
    const auto [offset, bytes] = *std::prev(next);
    return offset + bytes == end ? end - RemoveGap(offset) : end;
  }

  int64_t size_ = 0;
  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

}  // namespace

ArenaPlan PlanArena(const std::vector<Block>& blocks) {
  // At any one time, blocks are taken before others are released.
  std::vector<std::tuple<int, bool, size_t>> events;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].bytes == 0) continue;
    events.emplace_back(blocks[i].first, false, i);
    events.emplace_back(blocks[i].last, true, i);
  }
  std::ranges::sort(events);

  Allocator allocator;
  std::vector<int64_t> offsets(blocks.size());
  for (const auto& [time, release, i] : events) {
    const int64_t bytes = RoundUp(blocks[i].bytes, kCacheLine);
    if (release) {
      allocator.Release(offsets[i], bytes);
    } else {
      offsets[i] = allocator.Take(bytes);
    }
  }
  return {std::move(offsets), allocator.size()};
}

}  // namespace opexpand::inline internal
