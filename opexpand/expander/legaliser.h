// The search for a patch: tries a node's rules in order, and legalises each one's result in the same way.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "opexpand/expander/lower.h"
#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {

struct Expansion {
  std::optional<Graph> patch;  // Legal throughout. Absent if no rule worked.
  Strings rules;               // That made the patch, outermost first.
  std::vector<Decision::Attempt> attempts;
  // What is wrong with the node itself, if each rule that tried to take it apart found it invalid.
  std::optional<std::string> fault;
};

class Legaliser {
 public:
  // `foldable_bytes` is how much all that is folded may add up to.
  Legaliser(const Context& context, LowerOptions options, int64_t foldable_bytes)
      : context_(context), options_(std::move(options)), foldable_bytes_(foldable_bytes) {}

  const Context& context() const { return context_; }
  const LowerOptions& options() const { return options_; }
  // Whether the graph being lowered is a patch, or part of one.
  bool in_patch() const { return !stack_.empty(); }

  // Nodes of one form share the answer.
  std::shared_ptr<const Expansion> Expand(const Call& call, const std::vector<bool>& wanted);
  // Computes a call on constants by its kernel, or else through its rules. Unwanted outputs may be missing.
  std::optional<std::vector<Tensor>> Evaluate(const Call& call, const std::vector<bool>& wanted);

  // Whether that many more bytes may be folded. If so, they count from now on.
  bool ReserveFolding(int64_t bytes);

  void Trace(const std::function<std::string()>& line) const;

 private:
  static constexpr size_t kNoRepeat = SIZE_MAX;

  Expansion TryRules(const Call& call, const std::vector<bool>& wanted);
  // Gives the error, if the rule fails.
  std::optional<Error> Try(const Rule& rule, const Call& call, const std::vector<bool>& wanted, Expansion& expansion);

  const Context& context_;
  LowerOptions options_;
  int64_t foldable_bytes_;
  std::unordered_map<std::string, std::shared_ptr<const Expansion>> known_;
  Strings stack_;                        // The forms being expanded.
  size_t outermost_repeat_ = kNoRepeat;  // The lowest place on the stack that a cycle or a limit has led back to.
  int64_t emitted_ = 0;                  // For the source node at the bottom of the stack.
  int64_t reused_ = 0;                   // For the same: the nodes that came from known_.
  std::unique_ptr<Legaliser> folder_;    // Finds nothing legal, so it folds all that it can.
  bool is_folder_ = false;
};

}  // namespace opexpand::inline internal
