// Owns the registries, filled with all that is built in, and offers what the command line does.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "opexpand/distributed/world.h"
#include "opexpand/executor/executor.h"
#include "opexpand/expander/pattern.h"
#include "opexpand/expander/rule.h"
#include "opexpand/infer/cpp_infer.h"
#include "opexpand/passes/pass.h"
#include "opexpand/passes/rewrite.h"
#include "opexpand/toolkit/reports.h"
#include "opexpand/toolkit/requests.h"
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
  PassRegistry& passes() { return passes_; }
  KernelRegistry& kernels() { return kernels_; }
  const KernelRegistry& kernels() const { return kernels_; }
  // Takes per-op inference functions.
  CppInfer& cpp_infer() { return cpp_infer_; }

  // Runs the OPEXPAND_PLUGIN of a shared library; see plugin.h. If it throws, what it had registered stays.
  void LoadPlugin(const std::string& path);
  // Takes the ONNX functions of a file as rules; see formats/function_rules.h.
  void LoadRules(const std::string& path);

  // What LoadRules() does with a file that ends in ".py".
  using ScriptLoader = std::function<void(Toolkit& toolkit, const std::string& path)>;
  void SetScriptLoader(ScriptLoader loader) { script_loader_ = std::move(loader); }

  // The plugins and rule files so far.
  const Strings& loaded_files() const { return loaded_files_; }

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

  // A name that ends in .onnxtxt means ONNX text; any other, binary. The folder of a split model gives its parts,
  // joined.
  Model Load(const std::string& path) const;
  // For a model that is only to be compiled: its large weights stay in the file, so that the executor's are the only
  // copy in memory. The file must not change while the model is used. The executor does not need it. It also
  // suits a rewrite with `cache`.
  Model LoadToRun(const std::string& path) const;
  Model Parse(std::string_view text) const;
  static void Save(const Model& model, const std::string& path);
  // Binary ONNX in memory, with its weights inside, and so of at most 2 GiB.
  Model LoadBytes(std::string_view bytes) const;
  static std::string SaveBytes(const Model& model);

  // One call for each command. A subject's path, if it has one, is the file that its model was loaded from.
  RewriteReport RewriteModel(const Subject& model, const RewriteRequest& request) const;
  CheckReport CheckModel(const Subject& model, const CheckRequest& request) const;
  Verification VerifyModels(const Subject& original, const Subject& rewritten, const VerifyRequest& request = {}) const;
  AccuracyReport CompareModels(const Subject& original, const Subject& other, const CompareRequest& request = {}) const;
  RunReport RunModel(const Subject& model, const RunRequest& request = {}) const;
  BenchReport BenchModel(const Subject& model, const BenchRequest& request = {}) const;
  // ONNX text with inferred types, or nothing if a picture is drawn.
  std::string ShowModel(const Subject& model, const ShowRequest& request = {}) const;
  RuleList ListRules() const;
  OpReport DescribeOp(std::string_view op) const;
  // Those of these ops or, with none, all.
  RuleTestReport TestRules(const Strings& ops = {}, const Strings& ort_ops = {},
                           const std::function<void(const RuleTest&)>& on_result = nullptr) const;
  TargetList ListTargets() const;

  // The steps that those are made of.
  // A copy in which every value has its type, and dims carry the model's bounds. For showing, not for rewriting.
  Model Inferred(const Model& model) const;
  Rewritten Rewrite(const Model& model, const Target& target, const RewriteOptions& options = {}) const;
  Executor Compile(const Model& model, ExecutorOptions options = {}) const;
  Verification Verify(const Subject& original, const Subject& rewritten, const VerifyOptions& options = {}) const;

 private:
  Context ContextWith(const ExpanderInfer& inference) const;

  std::shared_ptr<World> world_;
  OpRegistry ops_;
  RuleRegistry rules_{ops_};
  PatternRegistry patterns_{ops_};
  PassRegistry passes_;
  KernelRegistry kernels_;
  CppInfer cpp_infer_;
  std::unique_ptr<const ExpanderInfer> other_infer_;
  JobInfer job_infer_;
  std::map<std::string, Target> targets_;
  Strings loaded_files_;
  ScriptLoader script_loader_;
};

}  // namespace opexpand
