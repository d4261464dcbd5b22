#include "opexpand/toolkit/toolkit.h"

#include <algorithm>

#include "opexpand/expander/apply_rule.h"
#include "opexpand/formats/chain_folder.h"
#include "opexpand/formats/file.h"
#include "opexpand/formats/function_rules.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/formats/spill.h"
#include "opexpand/infer/onnx_infer.h"
#include "opexpand/ops/onnx_ops.h"
#include "opexpand/opsets/spelling.h"
#include "opexpand/rules/builtin.h"

namespace opexpand {

Toolkit::Toolkit(const std::shared_ptr<World>& world)
    : world_(world),
      job_infer_([this]() -> const ExpanderInfer& { return infer(); },
                 [world](const std::string& group) { return world->SizeOf(group); }) {
  DeclareOnnxOps(ops_);
  RegisterBuiltinRules(rules_);
  AddOnnxFunctionBodies(rules_);
  RegisterBuiltinPatterns(patterns_);
  RegisterBuiltinKernels(kernels_);
  RegisterCollectiveKernels(kernels_, world);
  RegisterBuiltinInference(cpp_infer_);
  cpp_infer_.AddFallback(
      [this](const Call& call, const ExpanderInfer& infer) { return InferThroughRules(call, rules_, infer); });
  cpp_infer_.AddFallback(InferWithOnnx);
}

Context Toolkit::context() const {
  Context context = ContextWith(infer());
  context.evaluate = [this](const Call& call) {
    std::optional<std::vector<Tensor>> results = kernels_.Evaluate(call);
    if (results) SpillResults(call, *results);
    return results;
  };
  return context;
}

Context Toolkit::job_context() const { return ContextWith(job_infer_); }

Context Toolkit::ContextWith(const ExpanderInfer& inference) const {
  return {.ops = ops_,
          .rules = rules_,
          .infer = inference,
          .spelling = WhyUnspellable,
          .evaluate = [this](const Call& call) { return kernels_.Evaluate(call); },
          .patterns = &patterns_,
          .passes = &passes_};
}

void Toolkit::LoadRules(const std::string& path) {
  if (!HasExtension(path, ".py")) {
    AddFunctionRules(path, rules_);
  } else if (script_loader_) {
    script_loader_(*this, path);
  } else {
    ThrowInvalid("{}: rules in Python need the opexpand command of the Python package", path);
  }
  loaded_files_.push_back(path);
}

Model Toolkit::Load(const std::string& path) const {
  if (!IsChainFolder(path)) return ReadModel(path, ops_);
  const Chain chain = ReadChain(path, ops_);
  return WithContext([&] { return path; }, [&] { return JoinParts(chain); });
}

Model Toolkit::LoadToRun(const std::string& path) const {
  return IsChainFolder(path) ? Load(path) : ReadModelInPlace(path, ops_);
}

Model Toolkit::Parse(std::string_view text) const { return ParseModelText(text, ops_); }

void Toolkit::Save(const Model& model, const std::string& path) { WriteModel(model, path); }

Model Toolkit::LoadBytes(std::string_view bytes) const { return ParseModelBytes(bytes, ops_); }
std::string Toolkit::SaveBytes(const Model& model) { return ModelBytes(model); }

void Toolkit::AddTarget(Target target) {
  const std::string name = target.name();
  if (std::ranges::count(Target::BuiltinNames(), name) > 0 || !targets_.emplace(name, std::move(target)).second) {
    ThrowInvalid("there is a target named '{}' already", name);
  }
}

Target Toolkit::FindTarget(const std::string& name_or_path) const {
  const auto added = targets_.find(name_or_path);
  return added != targets_.end() ? added->second : Target::Load(name_or_path, ops_);
}

Model Toolkit::Inferred(const Model& model) const {
  Model inferred = model;
  inferred.graph = GraphWithBounds(model);
  InferGraph(inferred.graph, infer());
  return inferred;
}

Rewritten Toolkit::Rewrite(const Model& model, const Target& target, const RewriteOptions& options) const {
  return opexpand::Rewrite(model, target, context(), options);
}

Executor Toolkit::Compile(const Model& model, ExecutorOptions options) const {
  return {model, job_context(), kernels_, options};
}

Verification Toolkit::Verify(const Subject& original, const Subject& rewritten, const VerifyOptions& options) const {
  const auto as_one_file = [](const Subject& each) {
    return Subject{each.model, IsChainFolder(each.path) ? "" : each.path};
  };
  return opexpand::Verify(as_one_file(original), as_one_file(rewritten), job_context(), kernels_, options);
}

}  // namespace opexpand
