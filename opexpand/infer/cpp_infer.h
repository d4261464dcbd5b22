// Inference by per-op C++ functions, or else by the op's traits, with fallbacks for the other ops.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "opexpand/infer/expander_infer.h"

namespace opexpand {

using InferFunction = std::function<Abstracts(const Call& call, const ExpanderInfer& infer)>;

// Inference that a higher folder lends: through the op's rule, or ONNX's own. Nullopt if it can't tell.
using InferFallback = std::function<std::optional<Abstracts>(const Call& call, const ExpanderInfer& infer)>;

// Fill it before use. Infer() is then safe to call from several threads.
class CppInfer : public ExpanderInfer {
 public:
  CppInfer();
  ~CppInfer() override;

  // Throws if the op has a function already.
  void Register(std::string_view op, InferFunction function);
  // Fallbacks are asked in the order of these calls. A later one only fills in a dtype or rank that is still unknown.
  void AddFallback(InferFallback fallback);

  Abstracts Infer(const Call& call) const override;

 private:
  struct Tables;
  std::unique_ptr<Tables> tables_;
};

// The functions for the primitives, and for the common ops whose rule would know less or cost more.
void RegisterBuiltinInference(CppInfer& infer);

}  // namespace opexpand
