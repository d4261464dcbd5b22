#include "opexpand/passes/rewrite.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <tuple>

#include "opexpand/ir/error.h"
#include "opexpand/ir/walk.h"
#include "opexpand/passes/narrowed_types.h"
#include "opexpand/passes/pipeline.h"
#include "opexpand/passes/quantized_units.h"

namespace opexpand {
namespace {

// Old runtimes refuse a version of a domain that they don't know, even if no node is of that domain.
std::map<std::string, int> UsedImports(const Graph& graph, const std::map<std::string, int>& imports) {
  std::map<std::string, int> used;
  if (imports.empty()) return used;
  ForEachNode(graph, [&](const Graph&, const Node& node) {
    if (const auto found = imports.find(node.op.signature().domain); found != imports.end()) used.insert(*found);
  });
  return used;
}

void CheckPreferences(const Target& target, const RuleRegistry& rules) {
  Strings named = target.preferred_rules();
  named.insert(named.end(), target.fused_rules().begin(), target.fused_rules().end());
  for (const std::string& id : named) {
    Strings known;
    for (const Rule* rule : rules.RulesFor(id.substr(0, id.find('/')))) known.push_back(rule->id());
    if (std::ranges::count(known, id) == 0) {
      ThrowInvalid("target {} prefers '{}', which is no rule{}", target.name(), id, DidYouMean(id, known));
    }
  }
}

// The user has not asked for those that the target prefers.
void WarnOfApproximations(const RewriteState& state, const std::vector<Decision>& decisions, Strings& warnings) {
  for (const std::string& id : state.target.preferred_rules()) {
    const auto used_it = [&](const Decision& decision) { return std::ranges::count(decision.rules, id) > 0; };
    for (const Rule* rule : state.context.rules.RulesFor(id.substr(0, id.find('/')))) {
      if (rule->id() != id || rule->approximation.empty() || std::ranges::none_of(decisions, used_it)) continue;
      warnings.push_back(Format("target {} needs the rule {}, which is approximate: {}", state.target.name(), id,
                                rule->approximation));
    }
  }
}

Rewritten Finish(RewriteState& state, const Model& source) {
  Lowered lowered = {state.TakeGraph(), std::move(state.decisions)};
  if (!state.options.partial && !lowered.complete()) {
    RequireFixedInputs(source.graph, state.target);
    lowered.RequireComplete();
  }
  Strings warnings = QuantizationWarnings(lowered.graph, lowered.decisions);
  WarnOfApproximations(state, lowered.decisions, warnings);
  std::ranges::move(NarrowingWarnings(lowered.graph, state.target), std::back_inserter(warnings));
  std::map<std::string, int> imports = UsedImports(lowered.graph, source.other_opsets);
  Model model{std::move(lowered.graph),
              state.opset,
              std::move(imports),
              source.ir_version,
              source.bounds,
              source.extras,
              source.has_external_data && state.target.demands().external_data};
  if (!state.target.demands().external_data && ConstantBytes(model.graph) > INT32_MAX) {
    ThrowUnsupported("{} reads no external data, and an ONNX file can't hold over 2 GiB of weights",
                     state.target.name());
  }
  return {std::move(model), std::move(lowered.decisions), std::move(warnings), std::move(state.fusions)};
}

}  // namespace

void RequireFixedInputs(const Graph& graph, const Target& target) {
  if (!target.demands().static_shapes) return;
  Strings fixes;
  for (const std::string& name : DimNames(graph)) fixes.push_back(Format("--dim {}=SIZE", name));
  const auto is_nameless = [](const Dim& dim) { return !dim.is_static() && dim.symbol().empty(); };
  for (const GraphInput& input : graph.inputs) {
    const auto& [name, shape] = std::tie(graph.value(input.value).name, graph.value(input.value).abstract.shape);
    if (!shape.has_rank() || std::ranges::any_of(shape.dims(), is_nameless)) {
      fixes.push_back(Format("--shape {}=SIZES", name));
    }
  }
  if (!fixes.empty()) ThrowUnsupported("target {} needs fixed shapes; give {}", target.name(), Join(fixes, " "));
}

Rewritten Rewrite(const Model& model, const Target& target, const Context& context, const RewriteOptions& options) {
  const int ceiling = target.opset_ceiling();
  const int opset = options.opset.value_or(std::clamp(model.opset, kOldestOpset, ceiling));
  if (opset < kOldestOpset || opset > ceiling) {
    ThrowInvalid("opset {} is outside what target {} can be written in, {} to {}", opset, target.name(), kOldestOpset,
                 ceiling);
  }
  CheckPreferences(target, context.rules);
  RewriteState first(model.graph, opset, target, context, options);
  RunPipeline(first);
  if (first.blocked_count() > 0 && !options.opset && opset < ceiling) {
    RewriteState second(model.graph, ceiling, target, context, options);
    RunPipeline(second);
    if (second.blocked_count() < first.blocked_count()) {
      Rewritten result = Finish(second, model);
      result.warnings.push_back(
          Format("the opset rises from {} to {}, since some nodes can't be lowered otherwise", opset, ceiling));
      return result;
    }
  }
  return Finish(first, model);
}

}  // namespace opexpand
