// All that is known of a value before the model runs.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "opexpand/ir/dtype.h"
#include "opexpand/ir/shape.h"
#include "opexpand/ir/tensor.h"

namespace opexpand {

// A piece of a model file that opexpand carries along without looking inside. Only formats/ makes and reads them.
using Opaque = std::shared_ptr<const std::string>;

struct Abstract {
  // Integer and bool tensors of up to this many elements carry them as dims.
  static constexpr int64_t kMaxElements = 64;

  DType dtype = DType::kUnknown;
  Shape shape;
  // The elements, in row-major order. Set only for int32, int64 and bool tensors of a small static shape.
  std::optional<Dims> elements;
  // Set if the value is a constant.
  Tensor constant;
  // The ONNX type of what is not a tensor: a sequence, an optional, a map. Then the dtype is unknown.
  Opaque other_type;

  static Abstract Of(Tensor tensor);

  // Without what is known of the contents.
  Abstract type() const { return {.dtype = dtype, .shape = shape, .other_type = other_type}; }
  // Whether `elements` may be set, given the dtype and shape.
  bool CanCarryElements() const;
  // The elements, if all are known: those of an integer constant, or static `elements`.
  std::optional<Ints> ints() const;
};

// "float32[batch,32]".
std::string ToString(const Abstract& abstract);

}  // namespace opexpand
