#include "opexpand/expander/rewrite.h"

#include <algorithm>

#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

Lowered LowerAt(int opset, const Graph& graph, const Target& target, const Context& context, LowerOptions options) {
  options.legality = [&](const Call& call) {
    std::optional<std::string> why = target.WhyIllegal(call);
    return why || !context.spelling ? why : context.spelling(call, opset);
  };
  return Lower(graph, context, options);
}

size_t BlockedCount(const Lowered& lowered) {
  return std::ranges::count(lowered.decisions, Decision::Outcome::kBlocked, &Decision::outcome);
}

}  // namespace

Rewritten Rewrite(const Model& model, const Target& target, const Context& context, const RewriteOptions& options) {
  const int ceiling = target.opset_ceiling();
  int opset = options.opset.value_or(std::clamp(model.opset, kOldestOpset, ceiling));
  if (opset < kOldestOpset || opset > ceiling) {
    ThrowInvalid("opset {} is outside what target {} can be written in, {} to {}", opset, target.name(), kOldestOpset,
                 ceiling);
  }
  Strings warnings;
  Lowered lowered = LowerAt(opset, model.graph, target, context, options.lowering);
  if (!lowered.complete() && !options.opset && opset < ceiling) {
    Lowered retried = LowerAt(ceiling, model.graph, target, context, options.lowering);
    if (BlockedCount(retried) < BlockedCount(lowered)) {
      warnings.push_back(
          Format("the opset rises from {} to {}, since some nodes can't be lowered otherwise", opset, ceiling));
      lowered = std::move(retried);
      opset = ceiling;
    }
  }
  if (!options.partial) lowered.RequireComplete();
  Model result{std::move(lowered.graph), opset, model.other_opsets, model.ir_version, model.bounds, model.extras};
  return {std::move(result), std::move(lowered.decisions), std::move(warnings)};
}

}  // namespace opexpand
