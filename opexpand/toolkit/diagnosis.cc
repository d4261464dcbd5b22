#include "opexpand/toolkit/diagnosis.h"

#include <algorithm>
#include <iterator>

#include "opexpand/measure/seeding.h"
#include "opexpand/surgery/splitting.h"
#include "opexpand/toolkit/numbers.h"
#include "opexpand/toolkit/preparation.h"
#include "opexpand/toolkit/root_causes.h"

namespace opexpand::inline internal {
namespace {

// A rewrite with some options.
struct Trial {
  Cure options;
  Model prepared;
  Rewritten rewritten;
  Labels blocked;
};

Cure With(Cure options, const Cure& more) {
  ModelPreparation& all = options.preparation;
  for (const auto& [name, bounds] : more.preparation.dims) all.dims[name] = bounds;
  std::ranges::copy(more.preparation.shapes, std::back_inserter(all.shapes));
  std::ranges::copy(more.preparation.constants, std::back_inserter(all.constants));
  if (!more.preparation.to.empty()) all.to = more.preparation.to;
  if (more.opset) options.opset = more.opset;
  options.allow_approximate |= more.allow_approximate;
  return options;
}

// Each option that helps is kept for the later trials.
class Diagnoser {
 public:
  Diagnoser(const Toolkit& toolkit, const Model& model, const Target& target, const RewriteOptions& options,
            Trial first)
      : toolkit_(toolkit), model_(model), target_(target), options_(options), now_(std::move(first)) {}

  Diagnosis Run() && {
    FreezeBranches();
    FixDims();
    FreezeDefaults();
    if (now_.options.opset && *now_.options.opset < target_.opset_ceiling()) {
      KeepIfHelpful({.opset = target_.opset_ceiling()}, "The opset is too old", "write a newer opset");
    }
    if (!now_.options.allow_approximate) {
      KeepIfHelpful({.allow_approximate = true}, "Only an approximate rule fits", "accept a less exact rule");
    }
    if (now_.blocked.empty()) return {std::move(causes_), now_.options};
    std::optional<Cure> cure = ExplainRest();
    return {std::move(causes_), std::move(cure)};
  }

 private:
  RewriteOptions OptionsFor(const Cure& cure) const {
    RewriteOptions options = options_;
    options.opset = cure.opset;
    options.lowering.allow_approximate = cure.allow_approximate;
    return options;
  }

  // An option that fails is no advice.
  std::optional<Trial> Try(const Cure& more) const {
    try {
      Trial trial = {With(now_.options, more)};
      trial.prepared =
          Prepare(model_, trial.options.preparation, target_, OptionsFor(trial.options), DryLab(toolkit_)).model;
      trial.rewritten = toolkit_.Rewrite(trial.prepared, target_, OptionsFor(trial.options));
      trial.blocked = BlockedLabels(trial.rewritten);
      return trial;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  void KeepIfHelpful(const Cure& more, std::string what, std::string_view action, std::optional<Trial> trial = {}) {
    if (!trial && !now_.blocked.empty()) trial = Try(more);
    if (!trial) return;
    Cause cause = {std::move(what), {}, {Format("{}: {}", action, OptionsText(more))}};
    std::ranges::set_difference(now_.blocked, trial->blocked, std::back_inserter(cause.nodes));
    if (cause.nodes.empty()) return;
    causes_.push_back(std::move(cause));
    now_ = *std::move(trial);
  }

  // Of each input's settings, the one that leaves the fewest nodes blocked.
  void FreezeBranches() {
    std::map<std::string, std::vector<InputValue>> by_input;
    for (InputValue& setting : BranchSettings(now_.rewritten.model.graph, now_.blocked)) {
      by_input[setting.name].push_back(setting);
    }
    for (const auto& [name, settings] : by_input) {
      std::optional<Trial> best;
      Cure chosen;
      for (const InputValue& setting : settings) {
        const Cure more = {{.constants = {setting}}};
        std::optional<Trial> trial = Try(more);
        if (!trial || (best && trial->blocked.size() >= best->blocked.size())) continue;
        best = std::move(trial);
        chosen = more;
      }
      if (best) {
        KeepIfHelpful(chosen, Format("Input '{}' picks a branch", name), "freeze an input, at the value that you use",
                      std::move(best));
      }
    }
  }

  // Sizes that the model takes together, so that a dim which is a sum of others is that sum.
  ModelPreparation FixedDims() const {
    DimSizes sizes;
    for (const auto& [name, bounds] : now_.options.preparation.dims) {
      if (bounds.min == bounds.max) sizes[name] = bounds.min;
    }
    const Model& model = now_.prepared;
    sizes = SeekSizes(model, UsualStyle(1), sizes, {}, toolkit_.infer());
    const std::map<std::string, Ints> shapes = StyledShapes(model, UsualStyle(1), sizes, {});
    ModelPreparation fixes;
    for (const GraphInput& input : model.graph.inputs) {
      const GraphValue& value = model.graph.value(input.value);
      if (!shapes.contains(value.name)) continue;
      const Dims& dims = value.abstract.shape.dims();
      const auto is_nameless = [](const Dim& dim) { return !dim.is_static() && dim.symbol().empty(); };
      if (std::ranges::any_of(dims, is_nameless)) fixes.shapes.emplace_back(value.name, shapes.at(value.name));
    }
    for (const std::string& name : DimNames(model.graph)) {
      if (sizes.contains(name)) fixes.dims[name] = {sizes.at(name), sizes.at(name)};
    }
    return fixes;
  }

  void FixDims() {
    constexpr size_t kMostTriedAlone = 8;
    if (now_.blocked.empty()) return;
    Cure fixes;
    try {
      fixes.preparation = FixedDims();
    } catch (const Error&) {
      return;
    }
    if (fixes.preparation.dims.empty() && fixes.preparation.shapes.empty()) return;
    std::optional<Trial> trial = Try(fixes);
    if (!trial || trial->blocked == now_.blocked) return;
    const bool needs_all = target_.demands().static_shapes || fixes.preparation.dims.size() > kMostTriedAlone;
    for (const auto& [name, bounds] : needs_all ? NamedBounds() : NamedBounds(fixes.preparation.dims)) {
      Cure fewer = fixes;
      fewer.preparation.dims.erase(name);
      std::optional<Trial> other = Try(fewer);
      if (!other || other->blocked.size() > trial->blocked.size()) continue;
      trial = std::move(other);
      fixes = std::move(fewer);
    }
    KeepIfHelpful(fixes, "The inputs' shapes are not fixed", "fix the input shapes, at the sizes that you use",
                  std::move(trial));
  }

  void FreezeDefaults() {
    Cure more;
    for (const GraphInput* input : SettingsOf(now_.prepared.graph, now_.blocked)) {
      if (input->default_value) more.preparation.constants.push_back({now_.prepared.graph.value(input->value).name});
    }
    if (!more.preparation.constants.empty()) {
      KeepIfHelpful(more, "An input with a default is no constant", "freeze an input");
    }
  }

  std::optional<std::string> SplitAdvice() const {
    try {
      const auto custom =
          CustomOpsOnCpu(SplitModel(now_.prepared, target_, toolkit_.context(), OptionsFor(now_.options)).chain);
      return Format("leave what is blocked for the CPU{}: --split",
                    custom.empty() ? "" : ", if its runtime has a kernel for " + Join(custom));
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  // What can't be tried.
  void AddHints(const Decision& root, Strings& advice) const {
    Cure frozen;
    for (const GraphInput* input : SettingsOf(now_.prepared.graph, {root.node})) {
      frozen.preparation.constants.push_back({.name = now_.prepared.graph.value(input->value).name, .text = "VALUE"});
    }
    if (!frozen.preparation.constants.empty()) advice.push_back("freeze an input: " + OptionsText(frozen));
    if (root.op == "NonMaxSuppression") advice.emplace_back("give it a result of a fixed size: --pad-nms BOXES");
    advice.emplace_back("supply a rule: --rules FILE.onnxtxt or --plugin LIB");
    advice.push_back("if your backend has the op after all: " + KeepText(root.op));
  }

  // For the nodes that no option mends.
  std::optional<Cure> ExplainRest() {
    const Cure cut = {{.to = CutBefore(now_.prepared.graph, BlockedSources(now_.rewritten))}};
    const std::optional<Trial> after_cut = cut.preparation.to.empty() ? std::nullopt : Try(cut);
    const bool can_cut = after_cut && after_cut->blocked.empty();
    Cure split = now_.options;
    const std::optional<std::string> split_advice = SplitAdvice();
    split.split = split_advice.has_value();
    for (Cause& cause : RootCauses(now_.rewritten, target_, toolkit_.rules())) {
      if (split_advice) cause.advice.push_back(*split_advice);
      if (can_cut) cause.advice.push_back("cut off the blocked tail, and run it elsewhere: " + OptionsText(cut));
      if (cause.root) AddHints(*cause.root, cause.advice);
      causes_.push_back(std::move(cause));
    }
    if (split.split) return split;
    return can_cut ? std::optional(after_cut->options) : std::nullopt;
  }

  const Toolkit& toolkit_;
  const Model& model_;
  const Target& target_;
  const RewriteOptions& options_;
  Trial now_;
  std::vector<Cause> causes_;
};

void Advise(Finding& finding, const std::vector<Cause>& causes) {
  const Labels nodes(finding.nodes.begin(), finding.nodes.end());
  for (const Cause& cause : causes) {
    if (std::ranges::none_of(cause.nodes, [&](const std::string& node) { return nodes.contains(node); })) continue;
    for (const std::string& advice : cause.advice) {
      if (std::ranges::count(finding.advice, advice) == 0) finding.advice.push_back(advice);
    }
  }
}

}  // namespace

Diagnosis Diagnose(const Toolkit& toolkit, const Model& model, const ModelPreparation& preparation,
                   const Target& target, RewriteOptions options, Assessment& assessment) {
  if (assessment.blocked_nodes == 0) return {};
  options.partial = true;
  options.lowering.trace = nullptr;
  options.after_pass = nullptr;
  Trial first = {{preparation, options.opset, options.lowering.allow_approximate},
                 Prepare(model, preparation, target, options, DryLab(toolkit)).model,
                 assessment.rewritten,
                 BlockedLabels(assessment.rewritten)};
  Diagnosis diagnosis = Diagnoser(toolkit, model, target, options, std::move(first)).Run();
  for (Finding& finding : assessment.findings) {
    if (finding.decision.outcome == Decision::Outcome::kBlocked) Advise(finding, diagnosis.causes);
  }
  return diagnosis;
}

}  // namespace opexpand::inline internal
