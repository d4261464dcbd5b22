// Reads and writes single tensors. A name that ends in .npy means NumPy's format; any other, an ONNX TensorProto.
#pragma once

#include <string>
#include <vector>

#include "opexpand/ir/tensor.h"

namespace opexpand {

struct NamedTensor {
  std::string name;  // Empty if the file has none, as .npy never does.
  Tensor tensor;
};

NamedTensor ReadTensor(const std::string& path);
// The arrays of NumPy's .npz archive, compressed or not, in its order.
std::vector<NamedTensor> ReadNpz(const std::string& path);

// The file appears whole or not at all.
void WriteTensor(const NamedTensor& named, const std::string& path);

}  // namespace opexpand
