#include "opexpand/loops/read_ahead.h"

#include <algorithm>

#include "opexpand/loops/layout.h"

namespace opexpand::inline internal {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
// More would only push the reader's own data out of the caches.
constexpr int64_t kMostAhead = int64_t{1536} << 10;
constexpr int64_t kPieceBytes = 8192;
constexpr int64_t kPrefetchDistance = 2048;

}  // namespace

void ReadingList::Append(const Tensor& tensor) {
  tensors_.push_back(tensor);
  ends_.push_back(bytes() + std::ssize(tensor.bytes()));
}

// It loads too, since a processor drops prefetches that come faster than its memory answers.
void ReadingList::Fetch(int64_t begin, int64_t end) const {
  for (size_t i = std::ranges::upper_bound(ends_, begin) - ends_.begin(); i < ends_.size() && begin < end; ++i) {
    const char* const bytes = tensors_[i].data<char>();
    const int64_t first = i > 0 ? ends_[i - 1] : 0;
    const int64_t until = std::min(end, ends_[i]) - first;
    for (int64_t at = begin - first; at < until; at += kCacheLine) {
      __builtin_prefetch(bytes + at + kPrefetchDistance, 0, 2);
      [[maybe_unused]] const char byte = static_cast<const volatile char*>(bytes)[at];
    }
    begin = ends_[i];
  }
}

void ReadAhead::Reach(const std::shared_ptr<const ReadingList>& list, int64_t position) {
  if (list.get() != list_.load(kRelaxed) || position < reached_.load(kRelaxed)) {
    if (std::ranges::find(lists_, list) == lists_.end()) lists_.push_back(list);
    fetched_.store(position, kRelaxed);
    list_.store(list.get(), std::memory_order_release);
  }
  reached_.store(position, kRelaxed);
}

void ReadAhead::Forget() {
  list_ = nullptr;
  lists_.clear();
}

bool ReadAhead::FetchSome() {
  const ReadingList* const list = list_.load(std::memory_order_acquire);
  if (list == nullptr) return false;
  const int64_t reached = reached_.load(kRelaxed);
  int64_t fetched = fetched_.load(kRelaxed);
  const int64_t begin = std::max(fetched, reached);
  if (begin >= std::min(reached + kMostAhead, list->bytes())) return false;
  if (fetched_.compare_exchange_weak(fetched, begin + kPieceBytes, kRelaxed)) list->Fetch(begin, begin + kPieceBytes);
  return true;
}

}  // namespace opexpand::inline internal
