#include "opexpand/kernels/kernel.h"

#include <algorithm>

#include "opexpand/ir/error.h"
#include "opexpand/ir/model.h"
#include "opexpand/kernels/builtin.h"
#include "opexpand/kernels/elementwise.h"
#include "opexpand/ops/newer_forms.h"

namespace opexpand {

Kernel Unprepared(PreparedKernel resize) {
  return [resize = std::move(resize)](const Call&) { return resize; };
}

DType KernelDType(const Call& call) {
  const size_t first = call.op.name() == "Where" ? 1 : 0;
  if (call.Has(first)) return call.Input(first).dtype;
  return call.HasOutput(0) ? call.Output(0).dtype : DType::kUnknown;
}

void KernelRegistry::Add(const std::string& op, DTypeSet dtypes, const Kernel& kernel) {
  for (const DType dtype : dtypes.ToVector()) {
    if (!kernels_.try_emplace({op, dtype}, kernel).second) ThrowInvalid("{} has a kernel for {} already", op, dtype);
  }
}

Strings KernelRegistry::Ops() const {
  Strings names;
  for (const auto& [key, kernel] : kernels_) {
    if (names.empty() || names.back() != key.first) names.push_back(key.first);
  }
  return names;
}

const Kernel* KernelRegistry::Find(const std::string& op, DType dtype) const {
  const auto found = kernels_.find({op, dtype});
  return found == kernels_.end() ? nullptr : &found->second;
}

const Kernel* KernelRegistry::Find(const Call& call) const {
  const Kernel* kernel = Find(call.op.name(), KernelDType(call));
  return kernel != nullptr && WhyNewerThan(call, kBaseOpset) ? nullptr : kernel;
}

const Kernel& KernelRegistry::Get(const Call& call) const {
  const Kernel* kernel = Find(call);
  if (kernel == nullptr) ThrowUnsupported("no kernel runs {} on {}", call.op.name(), KernelDType(call));
  return *kernel;
}

std::optional<std::vector<Tensor>> KernelRegistry::Evaluate(const Call& call) const {
  const Kernel* kernel = Find(call);
  const auto is_computable = [](const Abstract* output) {
    return output == nullptr || (IsCompute(output->dtype) && output->shape.is_static());
  };
  if (kernel == nullptr || !std::ranges::all_of(call.outputs, is_computable)) return std::nullopt;
  return EvaluatePrepared(call, [kernel](const Call& sized) { return (*kernel)(sized)(sized); });
}

std::vector<Tensor> EvaluatePrepared(const Call& call, const PreparedKernel& kernel) {
  std::vector<const void*> inputs;
  inputs.reserve(call.inputs.size());
  for (const Abstract* input : call.inputs) inputs.push_back(input != nullptr ? input->constant.data() : nullptr);

  std::vector<Tensor> results(call.outputs.size());
  std::vector<void*> outputs(call.outputs.size());
  bool has_elements = false;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!call.HasOutput(i)) continue;
    results[i] = Tensor::Allocate(call.Output(i).dtype, call.Output(i).shape.sizes());
    outputs[i] = results[i].mutable_data();
    has_elements |= results[i].element_count() > 0;
  }
  // Other ranks wait for an ordered op, even if it is empty here.
  if (!has_elements && call.op.effect() != Effect::kOrdered) return results;

  const SizedKernel sized = kernel(call);
  Tensor scratch = Tensor::Allocate(DType::kUInt8, {static_cast<int64_t>(sized.scratch_bytes)});
  sized.run({.inputs = inputs, .outputs = outputs, .scratch = scratch.mutable_data()});
  return results;
}

void RegisterBuiltinKernels(KernelRegistry& kernels) {
  RegisterElementwiseKernels(kernels);
  RegisterMovementKernels(kernels);
  RegisterIndexingKernels(kernels);
  RegisterAxisKernels(kernels);
  RegisterPoolingKernels(kernels);
  RegisterMatMulKernels(kernels);
  RegisterConvKernels(kernels);
  RegisterUnpackingKernels(kernels);
  RegisterRandomKernels(kernels);
}

}  // namespace opexpand
