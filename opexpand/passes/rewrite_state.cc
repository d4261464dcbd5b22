#include "opexpand/passes/rewrite_state.h"

#include <algorithm>
#include <iterator>

#include "opexpand/ir/walk.h"
#include "opexpand/passes/narrowed_types.h"
#include "opexpand/passes/quantized_units.h"

namespace opexpand::inline internal {
namespace {

bool IsBlocked(const Decision& decision) { return decision.outcome == Decision::Outcome::kBlocked; }

}  // namespace

RewriteState::RewriteState(const Graph& source, int output_opset, Target backend, const Context& services,
                           const RewriteOptions& settings)
    : opset(output_opset),
      target(std::move(backend)),
      context(services),
      options(settings),
      quantized(IsQuantized(source)),
      source_(source) {
  target.SetOutputOpset(opset);
}

Legality RewriteState::LegalityAt(Strictness level) const {
  return [this, level](const Call& call) -> std::optional<std::string> {
    if (level == Strictness::kAnything) return std::nullopt;
    auto why = level == Strictness::kFinal ? target.WhyIllegal(call) : target.WhyIllegalBeforeFitting(call);
    if (!why) why = WhyNarrowingBreaks(call, target);
    return why || !context.spelling ? why : context.spelling(call, opset);
  };
}

size_t RewriteState::blocked_count() const { return std::ranges::count_if(decisions, IsBlocked); }

void RewriteState::Lower() {
  LowerOptions lowering = options.lowering;
  lowering.legality = LegalityAt(strictness);
  lowering.in_float16 = target.computes_in() == DType::kFloat16;
  lowering.narrowed_later = target.demands().replaced_types;
  lowering.preferred_rules.insert(lowering.preferred_rules.end(), target.preferred_rules().begin(),
                                  target.preferred_rules().end());
  lowering.is_worth_rewording = [this](const Call& call) { return target.MayHaveAnotherFormOf(call); };
  lowering.why_hopeless = [this](const Call& call) { return target.WhyHopeless(call); };
  Lowered lowered = opexpand::Lower(graph(), context, lowering);
  graph_ = std::move(lowered.graph);
  std::erase_if(decisions, IsBlocked);  // They were met again.
  std::ranges::move(lowered.decisions, std::back_inserter(decisions));
}

bool RewriteState::NeedsFitting(std::string_view rule, const std::string& why,
                                const std::function<bool(const Graph&, const Node&)>& needs_it) {
  bool needed = false;
  ForEachNode(graph(), [&](const Graph& owner, const Node& node) {
    if (!needs_it(owner, node)) return;
    needed = true;
    if (node.origin) return;
    const std::string& op = node.op.name();
    decisions.push_back({owner.Label(node), op, why, Decision::Outcome::kExpanded, {Format("{}/{}", op, rule)}});
  });
  fitted |= needed;
  return needed;
}

}  // namespace opexpand::inline internal
