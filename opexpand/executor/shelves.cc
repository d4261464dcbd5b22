#include "opexpand/executor/shelves.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "opexpand/loops/layout.h"

namespace opexpand::inline internal {
namespace {

constexpr size_t kMostShelves = 64;

// When a shelf is in use: the first time of each block, by its last.
using Bookings = std::map<int, int>;

bool IsFree(const Bookings& bookings, Lifetime during) {
  const auto next = bookings.lower_bound(during.first);
  return next == bookings.end() || next->second > during.last;
}

int64_t HalfOf(int64_t bytes) { return RoundUp(DivideUp(bytes, 2), kCacheLine); }

}  // namespace

std::optional<Shelves> Shelves::For(const std::vector<Lifetime>& blocks, const Ints& example_sizes) {
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::ranges::greater(), [&](int block) { return example_sizes[block]; });
  Shelves shelves;
  shelves.shelf_of_block_.resize(blocks.size());
  std::vector<Bookings> all;
  for (const int block : order) {
    auto shelf = std::ranges::find_if(all, [&](const Bookings& bookings) { return IsFree(bookings, blocks[block]); });
    if (shelf == all.end()) {
      if (all.size() == kMostShelves) return std::nullopt;
      shelf = all.emplace(all.end());
    }
    shelf->emplace(blocks[block].last, blocks[block].first);
    shelves.shelf_of_block_[block] = static_cast<int>(shelf - all.begin());
  }
  shelves.count_ = all.size();
  return shelves;
}

ArenaPlan Shelves::Plan(const Ints& bytes) const {
  Ints halves(count_);
  for (size_t i = 0; i < bytes.size(); ++i) {
    halves[shelf_of_block_[i]] = std::max(halves[shelf_of_block_[i]], HalfOf(bytes[i]));
  }
  ArenaPlan plan = {Ints(bytes.size())};
  Ints middles(count_);
  for (size_t shelf = 0; shelf < count_; ++shelf) {
    middles[shelf] = plan.bytes + halves[shelf];
    plan.bytes += 2 * halves[shelf];
  }
  for (size_t i = 0; i < bytes.size(); ++i) plan.offsets[i] = middles[shelf_of_block_[i]] - HalfOf(bytes[i]);
  return plan;
}

}  // namespace opexpand::inline internal
