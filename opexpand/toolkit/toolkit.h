// Owns the registries, filled with all that is built in, and offers what the command line does.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "opexpand/executor/executor.h"
#include "opexpand/expander/pattern.h"
#include "opexpand/expander/rewrite.h"
#include "opexpand/expander/rule.h"
#include "opexpand/infer/cpp_infer.h"
#include "opexpand/kernels/world.h"
#include "opexpand/verify/verify.h"

namespace opexpand {

// Register first; the const methods may then be called from several threads. It must outlive its executors.
class Toolkit {
 public:
  // The collective ops run on `world`: World::Join() for a job of several ranks.
  explicit Toolkit(const std::shared_ptr<World>& world = std::make_shared<World>());
  Toolkit(const Toolkit&) = delete;
  Toolkit& operator=(const Toolkit&) = delete;

  OpRegistry& ops() { return ops_; }
  const OpRegistry& ops() const { return ops_; }
  RuleRegistry& rules() { return rules_; }
  const RuleRegistry& rules() const { return rules_; }
  PatternRegistry& patterns() { return patterns_; }
  KernelRegistry& kernels() { return kernels_; }
  const KernelRegistry& kernels() const { return kernels_; }
  // Takes per-op inference functions.
  CppInfer& cpp_infer() { return cpp_infer_; }

  // Runs the OPEXPAND_PLUGIN of a shared library; see plugin.h. If it throws, what it had registered stays.
  void LoadPlugin(const std::string& path);
  // Takes the ONNX functions of a file as rules; see formats/function_rules.h.
  void LoadRules(const std::string& path);

  // Makes the target known by its name, to `--target` too if a plugin calls this. Throws if the name is taken.
  void AddTarget(Target target);
  // One that was added, a built-in one, or the file at a path that ends in ".toml".
  Target FindTarget(const std::string& name_or_path) const;

  // Puts another inference in the place of cpp_infer(), to which it may delegate. Call it before compiling a model.
  void SetInfer(std::unique_ptr<const ExpanderInfer> infer) { other_infer_ = std::move(infer); }
  const ExpanderInfer& infer() const { return other_infer_ ? *other_infer_ : cpp_infer_; }
  Context context() const;
  // For running models and not for rewriting them: its inference knows the sizes of this job's groups.
  Context job_context() const;

  // A name that ends in .onnxtxt means ONNX text; any other, binary.
  Model Load(const std::string& path) const;
  Model Parse(std::string_view text) const;
  static void Save(const Model& model, const std::string& path);

  // A copy in which every value has its type, and dims carry the model's bounds. For showing, not for rewriting.
  Model Inferred(const Model& model) const;
  Rewritten Rewrite(const Model& model, const Target& target, const RewriteOptions& options = {}) const;
  Executor Compile(const Model& model, ExecutorOptions options = {}) const;
  Verification Verify(const Subject& original, const Subject& rewritten, const VerifyOptions& options = {}) const;

 private:
  Context ContextWith(const ExpanderInfer& inference) const;

  OpRegistry ops_;
  RuleRegistry rules_{ops_};
  PatternRegistry patterns_{ops_};
  KernelRegistry kernels_;
  CppInfer cpp_infer_;
  std::unique_ptr<const ExpanderInfer> other_infer_;
  JobInfer job_infer_;
  std::map<std::string, Target> targets_;
};

}  // namespace opexpand
