// The plans that were made for recent inputs.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "opexpand/ir/fork_safety.h"
#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// The tensors of one run of one graph, by value.
using Frame = std::vector<Tensor>;

// What a plan took for granted of one value.
class Assumption {
 public:
  // Contents are copied, since a caller may overwrite them.
  Assumption(ValueId value, const Tensor& tensor, bool with_contents)
      : value_(value), dtype_(tensor.dtype()), sizes_(tensor.sizes()) {
    if (with_contents) contents_ = CopyOf(tensor);
  }

  ValueId value() const { return value_; }
  Abstract abstract() const {
    return contents_ ? Abstract::Of(contents_) : Abstract{.dtype = dtype_, .shape = Shape::OfSizes(sizes_)};
  }
  bool Holds(const Frame& frame) const {
    const Tensor& tensor = frame[value_];
    return contents_ ? tensor == contents_ : tensor.dtype() == dtype_ && tensor.sizes() == sizes_;
  }

  static Tensor CopyOf(const Tensor& tensor) {
    Tensor copy = Tensor::Allocate(tensor.dtype(), tensor.sizes());
    std::ranges::copy(tensor.bytes(), copy.mutable_data<std::byte>());
    return copy;
  }

 private:
  ValueId value_;
  DType dtype_;
  Ints sizes_;
  Tensor contents_;
};

inline bool AllHold(const std::vector<Assumption>& assumptions, const Frame& frame) {
  return std::ranges::all_of(assumptions, [&](const Assumption& one) { return one.Holds(frame); });
}

// For several threads.
template <class Plan, size_t kCapacity>
class RecentPlans {
 public:
  using Pointer = std::shared_ptr<const Plan>;

  // The last used of those that fit, or null.
  template <class Fits>
  Pointer Find(const Fits& fits) {
    const NoFork no_fork;
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(plans_, [&](const Pointer& plan) { return fits(*plan); });
    if (found == plans_.end()) return nullptr;
    std::rotate(plans_.begin(), found, found + 1);
    return plans_.front();
  }

  // The last used comes first.
  std::vector<Pointer> All() {
    const NoFork no_fork;
    const std::scoped_lock lock(mutex_);
    return plans_;
  }

  // The last used of those that fit, or null. It leaves the list.
  template <class Fits>
  Pointer Take(const Fits& fits) {
    const NoFork no_fork;
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(plans_, [&](const Pointer& plan) { return fits(*plan); });
    if (found == plans_.end()) return nullptr;
    Pointer plan = std::move(*found);
    plans_.erase(found);
    return plan;
  }

  Pointer Add(Pointer plan) {
    Pointer oldest;  // It outlives the lock, since a host may own its constants.
    const NoFork no_fork;
    const std::scoped_lock lock(mutex_);
    if (plans_.size() == kCapacity) {
      oldest = std::move(plans_.back());
      plans_.pop_back();
    }
    return *plans_.insert(plans_.begin(), std::move(plan));
  }

 private:
  std::mutex mutex_;
  std::vector<Pointer> plans_;
};

}  // namespace opexpand::inline internal
