// Kernels, in their three phases, and the registry that finds them by op and dtype.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "opexpand/ir/operation.h"
#include "opexpand/loops/sized_kernel.h"

namespace opexpand {

// Phase 2: resize, whenever shapes change; phase 3 runs the result. All shapes are static, and the op's shape_inputs
// have known contents. Other inputs must be read from the buffers unless they are constants.
using PreparedKernel = std::function<SizedKernel(const Call& call)>;

// Phase 1: prepare, once per node. Dtypes, attributes and constant inputs are known; shapes may be dynamic. No phase
// may keep the call, which borrows what it points to.
using Kernel = std::function<PreparedKernel(const Call& call)>;

// For a kernel with nothing to prepare.
Kernel Unprepared(PreparedKernel resize);

// The dtype by which a call's kernel is found: that of its first data input (not the condition of a Where).
DType KernelDType(const Call& call);

// Takes a call whose inputs are constants, and whose outputs have static shapes, through the last two phases.
std::vector<Tensor> EvaluatePrepared(const Call& call, const PreparedKernel& kernel);

class KernelRegistry {
 public:
  // Throws if the op has a kernel for one of the dtypes already.
  void Add(const std::string& op, DTypeSet dtypes, const Kernel& kernel);

  // The ops that have a kernel for any dtype, sorted.
  Strings Ops() const;
  // Null if there is none.
  const Kernel* Find(const std::string& op, DType dtype) const;
  // Also null for a form that is newer than kBaseOpset, which rules turn into older ones.
  const Kernel* Find(const Call& call) const;
  // Throws, naming op and dtype.
  const Kernel& Get(const Call& call) const;

  // Takes a call on constants through all three phases. Nullopt if it has no kernel.
  std::optional<std::vector<Tensor>> Evaluate(const Call& call) const;

 private:
  std::map<std::pair<std::string, DType>, Kernel> kernels_;
};

// A kernel for each primitive but If and Loop, which are the executor's, and for opexpand.BroadcastTo.
void RegisterBuiltinKernels(KernelRegistry& kernels);

}  // namespace opexpand
