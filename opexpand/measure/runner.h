// Runs a model on the executor or on ONNX Runtime, with tensors by name, and takes a refusal as an answer.
#pragma once

#include <functional>

#include "opexpand/runtime/ort_host.h"

namespace opexpand::inline internal {

// It takes what it needs of the inputs, in its own types.
using Runner = std::function<Attempt(const Feeds& inputs)>;

// All borrowed.
struct Runtimes {
  const Context& context;
  const KernelRegistry& kernels;
  OrtHost& host;
};

// If `compile` throws, each run is refused for that reason.
Runner OnExecutor(const Model& model, const std::function<Executor()>& compile);
// It takes none of the latitude that a node gives, as by accuracy_level, and refuses a model that draws random numbers,
// since they would be no other runtime's.
Runner OnStrictExecutor(const Model& model, const Context& context, const KernelRegistry& kernels, bool fuse = true);
// For values that only steer a search: the faster executor goes first, and ONNX Runtime has what that can't compile.
Runner OnEither(const Model& model, const Runtimes& runtimes, bool fuse = true);
// The same, with a host that is started only if it is needed.
Runner OnEither(const Model& model, const Context& context, const KernelRegistry& kernels,
                const std::function<OrtHost&()>& host, bool fuse);

// No tensor for an output that is missing.
std::vector<Tensor> InOrder(const Graph& graph, const Feeds& outputs);

}  // namespace opexpand::inline internal
