// Byte strings that stand for ops and operands in hash tables: equal keys mean equal things.
#pragma once

#include <span>
#include <string>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

// Tensors up to this size are keyed by their contents. Larger ones, and subgraphs, are keyed by their address, so a
// table must keep them alive.
inline constexpr size_t kSmallTensorBytes = 1024;

class FormKey {
 public:
  FormKey& Add(int64_t number);
  FormKey& Add(std::string_view text);
  FormKey& Add(std::span<const ValueId> ids);
  FormKey& Add(const Dims& dims);
  FormKey& Add(const Tensor& tensor);
  FormKey& Add(const Abstract& abstract);
  FormKey& Add(const Operation& op);
  // The op, and all that is known of its operands.
  FormKey& Add(const Call& call);

  std::string Take() { return std::move(bytes_); }

 private:
  FormKey& AddAddress(const void* address);

  std::string bytes_;
};

}  // namespace opexpand::inline internal
