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

// For several threads. A Plan has a list of `assumptions`.
template <class Plan>
class PlanCache {
 public:
  // A plan whose assumptions hold in the frame; if there is none, the one that make() returns.
  template <class Make>
  std::shared_ptr<const Plan> Get(const Frame& frame, const Make& make) {
    const auto fits = [&](const std::shared_ptr<const Plan>& plan) {
      return std::ranges::all_of(plan->assumptions, [&](const Assumption& one) { return one.Holds(frame); });
    };
    {
      const NoFork no_fork;
      const std::scoped_lock lock(mutex_);
      if (const auto found = std::ranges::find_if(plans_, fits); found != plans_.end()) {
        std::rotate(plans_.begin(), found, found + 1);
        return plans_.front();
      }
    }
    std::shared_ptr<const Plan> plan = make();
    std::shared_ptr<const Plan> oldest;  // It outlives the lock, since a host may own its constants.
    const NoFork no_fork;
    const std::scoped_lock lock(mutex_);
    if (plans_.size() == kCapacity) {
      oldest = std::move(plans_.back());
      plans_.pop_back();
    }
    plans_.insert(plans_.begin(), plan);
    return plan;
  }

 private:
  static constexpr size_t kCapacity = 16;

  std::mutex mutex_;
  std::vector<std::shared_ptr<const Plan>> plans_;  // The last used comes first.
};

}  // namespace opexpand::inline internal
