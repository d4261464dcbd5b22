// Memory that a run will soon read through, which its idle threads fetch meanwhile. A decoder's token is mostly a wait
// for its weights, and between its products lie many steps that are too small to share.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "opexpand/ir/tensor.h"

namespace opexpand::inline internal {

// Tensors in the order in which they are read. A position counts their bytes.
class ReadingList {
 public:
  void Append(const Tensor& tensor);
  int64_t bytes() const { return ends_.empty() ? 0 : ends_.back(); }
  void Fetch(int64_t begin, int64_t end) const;

 private:
  std::vector<Tensor> tensors_;
  std::vector<int64_t> ends_;
};

// One thread reads, and any others fetch.
class ReadAhead {
 public:
  // The reader comes next to this position.
  void Reach(const std::shared_ptr<const ReadingList>& list, int64_t position);
  // Takes well under a microsecond. Returns false if there was nothing to do.
  bool FetchSome();

  bool has_lists() const { return !lists_.empty(); }
  // While no thread fetches.
  void Forget();

 private:
  std::vector<std::shared_ptr<const ReadingList>> lists_;  // Another thread may still be at an earlier one.
  alignas(128) std::atomic<const ReadingList*> list_;
  std::atomic<int64_t> reached_;
  alignas(128) std::atomic<int64_t> fetched_;
};

}  // namespace opexpand::inline internal
