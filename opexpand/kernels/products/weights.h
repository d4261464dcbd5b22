// A product's constant right factor, in the form in which its kernel reads it.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "opexpand/kernels/products/packing.h"

namespace opexpand::products {

// Whether a Conv with float weights of these sizes runs on vectors of channels: it is over a plane, and a vector holds
// whole groups, each with as many filters as channels.
bool IsDepthwise(const Ints& weights, int64_t groups);

// A Conv's weights, packed.
class Filters {
 public:
  // Of float32.
  Filters(const Tensor& weights, int64_t groups);
  // Of bytes, which are packed already: in one group, or depthwise.
  explicit Filters(PackedMatrix bytes, bool is_depthwise = false)
      : is_depthwise_(is_depthwise), packed_(std::move(bytes)) {}

  Arithmetic arithmetic() const { return packed_.arithmetic; }
  // A model may count on such weights for exact sums.
  bool are_whole_numbers() const { return are_whole_numbers_; }
  bool is_depthwise() const { return is_depthwise_; }
  // A matrix for each group, of taps by channels. Depthwise floats have a plain row of filters for each tap and
  // channel of a group.
  const PackedMatrix& packed() const { return packed_; }
  // Of floats: only so many taps along each spatial axis, from the first on. Several threads may call it at once.
  std::shared_ptr<const Filters> Cropped(const Ints& first, const Ints& taps) const;

 private:
  // A copy, as ONNX orders them.
  Tensor Unpacked() const;

  Ints sizes_;
  int64_t groups_ = 1;
  bool is_depthwise_ = false;
  PackedMatrix packed_;
  bool are_whole_numbers_ = true;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<Ints, Ints>, std::shared_ptr<const Filters>> cropped_;
};

struct Weights {
  PackedMatrix matrix;  // For a MatMul.
  std::shared_ptr<const Filters> filters;

  const PackedMatrix& packed() const { return filters ? filters->packed() : matrix; }
};

}  // namespace opexpand::products
