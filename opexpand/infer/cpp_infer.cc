#include "opexpand/infer/cpp_infer.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

#include "opexpand/infer/collectives.h"
#include "opexpand/infer/operands.h"
#include "opexpand/infer/promotion.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/fork_safety.h"
#include "opexpand/ir/limits.h"

namespace opexpand {
namespace {

// Kernels read indices, sizes and conditions without looking at their dtype.
void CheckIndexTypes(const Call& call) {
  const OpSignature& signature = call.op.signature();
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Parameter* parameter = signature.InputAt(i);
    if (!call.Has(i) || parameter == nullptr || call.Input(i).dtype == DType::kUnknown) continue;
    const DTypeSet allowed = signature.TypesOf(parameter->group);
    if (!allowed.empty() && (allowed - kIndexTypes).empty() && !kIndexTypes.contains(call.Input(i).dtype)) {
      ThrowInvalid("input '{}' is {}, not {}", parameter->name, call.Input(i).dtype, allowed);
    }
  }
}

bool LacksTypes(const Call& call, const Abstracts& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const Abstract& result = results[i];
    if (call.HasOutput(i) && !result.other_type && (result.dtype == DType::kUnknown || !result.shape.has_rank())) {
      return true;
    }
  }
  return false;
}

void FillIn(Abstract& result, const Abstract& more) {
  if (result.other_type) return;
  if (result.dtype == DType::kUnknown) {
    result.dtype = more.dtype;
    result.other_type = more.other_type;
  }
  if (!result.shape.has_rank()) {
    result.shape = more.shape;
    result.elements = more.elements;
  }
}

// Dynamic dims count with their least size, so that no product of fixed ones overflows either.
void CheckElementCount(const Shape& shape) {
  if (!shape.has_rank()) return;
  int64_t count = 1;
  for (const Dim& dim : shape.dims()) {
    if (dim.max() < 0) ThrowInvalid("shape {} has a negative size", shape);
    if (__builtin_mul_overflow(count, std::max<int64_t>(dim.min(), 1), &count) || count > limits::kElements) {
      ThrowInvalid("shape {} has more than {} elements", shape, limits::kElements);
    }
  }
}

void Complete(const Call& call, size_t output, Abstract& result) {
  if (result.dtype == DType::kUnknown && !result.other_type && !call.op.HasSubgraphs()) {
    result.dtype = SignatureOutputType(call, output);
  }
  CheckElementCount(result.shape);
  if (result.elements && !result.CanCarryElements()) result.elements.reset();
}

}  // namespace

struct CppInfer::Tables {
  struct LookUp {
    std::string op;  // A signature's address may be reused once it is gone, so a hit is checked by name.
    const InferFunction* function;
  };

  std::map<std::string, InferFunction, std::less<>> functions;
  std::vector<InferFallback> fallbacks;
  std::shared_mutex mutex;
  std::unordered_map<const OpSignature*, LookUp> cache;

  const InferFunction* Find(const OpSignature& signature) {
    const NoFork no_fork;
    {
      const std::shared_lock lock(mutex);
      const auto hit = cache.find(&signature);
      if (hit != cache.end() && hit->second.op == signature.name) return hit->second.function;
    }
    const auto found = functions.find(signature.name);
    const InferFunction* function = found == functions.end() ? nullptr : &found->second;
    const std::unique_lock lock(mutex);
    cache[&signature] = {signature.name, function};
    return function;
  }

  Abstracts AskFallbacks(const Call& call, const ExpanderInfer& infer) const {
    if (std::optional<Abstract> result = InferByTraits(call)) return {*std::move(result)};
    Abstracts results(call.outputs.size());
    for (const InferFallback& fallback : fallbacks) {
      if (!LacksTypes(call, results)) break;
      const Abstracts more = fallback(call, infer).value_or(Abstracts{});
      for (size_t i = 0; i < std::min(results.size(), more.size()); ++i) FillIn(results[i], more[i]);
    }
    return results;
  }
};

CppInfer::CppInfer() : tables_(std::make_unique<Tables>()) {}
CppInfer::~CppInfer() = default;

void CppInfer::Register(std::string_view op, InferFunction function) {
  if (tables_->functions.contains(op)) ThrowInvalid("op {} has an inference function already", op);
  tables_->functions[std::string(op)] = std::move(function);
  tables_->cache.clear();
}

void CppInfer::AddFallback(InferFallback fallback) { tables_->fallbacks.push_back(std::move(fallback)); }

Abstracts CppInfer::Infer(const Call& call) const {
  try {
    CheckArityAndAttributes(call);
    CheckIndexTypes(call);
    const InferFunction* function =
        call.op.signature().unknown_part.empty() ? tables_->Find(call.op.signature()) : nullptr;
    Abstracts results = function != nullptr ? (*function)(call, *this) : tables_->AskFallbacks(call, *this);
    results.resize(call.outputs.size());
    for (size_t i = 0; i < results.size(); ++i) Complete(call, i, results[i]);
    return results;
  } catch (Error& error) {
    if (!std::string_view(error.what()).starts_with(call.op.name() + ":")) error.AddContext(call.op.name());
    throw;
  }
}

void RegisterBuiltinInference(CppInfer& infer) {
  RegisterCollectiveInference(infer);
  RegisterControlFlowInference(infer);
  RegisterElementwiseInference(infer);
  RegisterIndexingInference(infer);
  RegisterMovementInference(infer);
  RegisterReductionInference(infer);
}

}  // namespace opexpand
