// An original and its rewritten twin, or a piece of each, run on the same inputs and compared.
#pragma once

#include <map>
#include <memory>

#include "opexpand/runtime/ort_host.h"
#include "opexpand/verify/element_check.h"
#include "opexpand/verify/staged_model.h"

namespace opexpand::inline internal {

// What holds for all the comparisons of one verification.
struct Terms {
  OrtHost& host;
  // The rewritten model was converted to a 16-bit float, and so is judged by the errors that this brings.
  bool has_halves = false;
  std::optional<double> rtol;
  std::optional<double> atol;
};

class ModelPair {
 public:
  ModelPair(const Terms& terms, SourceModel original, SourceModel rewritten);

  const SourceModel& original() const { return original_; }
  const SourceModel& rewritten() const { return rewritten_; }
  // Whether the rewritten one rounds to a 16-bit float where the original does not.
  bool narrowed() const { return narrowed_; }
  bool is_random() const { return is_random_; }
  // A run takes about a second or more.
  bool is_costly() const { return is_costly_; }
  // Its weights are too many to be in memory twice.
  bool is_heavy() const { return is_heavy_; }
  bool rewritten_is_refused() const { return rewritten_runner_.is_refused(); }

  // Each takes what it needs of the inputs. Both get them as the narrower of their two types holds them.
  Attempt RunOriginal(const Feeds& inputs) { return Run(original_runner_, InputsOf(original_, inputs)); }
  Attempt RunRewritten(const Feeds& inputs) { return Run(rewritten_runner_, InputsOf(rewritten_, inputs)); }
  Feeds InputsOf(const SourceModel& model, const Feeds& inputs) const;

  // One for each output that both have. The inputs are those that gave them.
  std::vector<ElementCheck> Judge(const Feeds& inputs, const Feeds& expected, const Feeds& actual, bool extreme,
                                  bool end_to_end = false);
  ElementRules RulesFor(const std::string& output) const;

  // Frees the runtime's memory.
  void Unload();

 private:
  Attempt Run(StagedModel& runner, const Feeds& inputs);
  void AllowForOwnRoundings(const Feeds& inputs, const Feeds& actual, DType precision,
                            std::vector<ElementCheck>& checks);
  // Returns false if the runner refuses.
  bool Widen(StagedModel& runner, const Feeds& inputs, const Feeds& undisturbed, std::vector<ElementCheck>& checks);

  const Terms& terms_;
  SourceModel original_;
  SourceModel rewritten_;
  StagedModel original_runner_;
  StagedModel rewritten_runner_;
  std::unique_ptr<StagedModel> disturbed_original_;
  std::unique_ptr<StagedModel> disturbed_rewritten_;
  std::unique_ptr<StagedModel> rewritten_near_one_;  // Disturbed only where runtimes have an absolute error.
  std::map<std::string, DType> precisions_;          // By output.
  bool narrowed_ = false;
  bool is_random_ = false;
  bool is_costly_ = false;
  bool is_heavy_ = false;
  bool takes_turns_ = false;  // Only one model is loaded at a time.
  StagedModel* last_runner_ = nullptr;
};

// The two models' messages. An attribute that leaves a runtime a choice is pinned where the original leaves one, and
// random ops get seeds. Frozen inputs become constants of the original.
std::pair<onnx::ModelProto, onnx::ModelProto> ReadPinned(const std::string& original, const std::string& rewritten,
                                                         const Feeds& frozen_inputs, const OpRegistry& ops);

}  // namespace opexpand::inline internal
