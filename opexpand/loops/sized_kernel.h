// A kernel that is ready to run, and the memory that it is given.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

namespace opexpand {

// Dense, row-major data, in the order of the call's inputs and outputs; null where one is absent.
struct Buffers {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  void* scratch;  // SizedKernel::scratch_bytes, aligned to a cache line.
};

// Several threads may call it at once, each with its own buffers. Unless the op is ordered, it is not
// called if all outputs are empty. Bad data, such as an index out of range, throws an invalid-input Error.
struct SizedKernel {
  std::function<void(const Buffers& buffers)> run;
  size_t scratch_bytes = 0;
};

}  // namespace opexpand
