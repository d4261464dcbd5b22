#include "opexpand/expander/legaliser.h"

#include <algorithm>
#include <utility>

#include "opexpand/emitter/form.h"
#include "opexpand/expander/apply_rule.h"
#include "opexpand/expander/graph_lowering.h"
#include "opexpand/expander/rewordings.h"
#include "opexpand/expander/widen.h"
#include "opexpand/ir/limits.h"

namespace opexpand::inline internal {
namespace {

constexpr std::string_view kCycle = "leads back to itself";
constexpr int64_t kReusedNodes = 2 * limits::kNodesPerExpansion;

// A form that holds addresses is good only while its node lives, and seldom comes again.
bool IsWorthKeeping(const Call& call) {
  const auto large = [](const Abstract* operand) {
    return operand && operand->constant.bytes().size() > kSmallTensorBytes;
  };
  const auto by_address = [](const Attributes::Entry& entry) {
    const AttributeKind kind = entry.second.kind();
    return kind == AttributeKind::kGraph || kind == AttributeKind::kOpaque ||
           (kind == AttributeKind::kTensor && entry.second.As<Tensor>()->bytes().size() > kSmallTensorBytes);
  };
  return std::ranges::none_of(call.inputs, large) && std::ranges::none_of(call.op.attributes(), by_address);
}

void RequireLegal(const Graph& patch, const std::string& op, const Legality& legality) {
  for (const Node& node : patch.nodes()) {
    if (node.op.name() != op) continue;
    if (const auto why = legality(patch.CallOf(node))) Decline("its new form is not legal either: {}", *why);
  }
}

// One line on why a node in a patch is blocked, which follows its first rule that did not just go round in a circle.
std::string ExplainBlocked(const Decision& blocked) {
  std::string text = Format("emits {} ({})", blocked.op, blocked.why_illegal);
  if (blocked.attempts.empty()) return text + ", which has no rule";
  const auto telling =
      std::ranges::find_if(blocked.attempts, [](const auto& each) { return !each.failure.ends_with(kCycle); });
  if (telling == blocked.attempts.end()) return Format("{}, which {}", text, kCycle);
  return Format("{}; {}: {}", text, telling->rule, telling->failure);
}

std::shared_ptr<const Expansion> Failure(const Call& call, std::string why) {
  return std::make_shared<const Expansion>(Expansion{.attempts = {{call.op.name(), std::move(why)}}});
}

}  // namespace

void Legaliser::Trace(const std::function<std::string()>& line) const {
  if (options_.trace) options_.trace(std::string(2 * stack_.size(), ' ') + line());
}

bool Legaliser::ReserveFolding(int64_t bytes) {
  // Sizes and axes are always folded, as other nodes depend on knowing them.
  if (bytes <= static_cast<int64_t>(kSmallTensorBytes)) return true;
  if (bytes > foldable_bytes_) return false;
  foldable_bytes_ -= bytes;
  return true;
}

std::shared_ptr<const Expansion> Legaliser::Expand(const Call& call, const std::vector<bool>& wanted) {
  FormKey key;
  key.Add(call);
  for (const bool each : wanted) key.Add(int64_t{each});
  std::string form = key.Take();
  if (!in_patch()) emitted_ = reused_ = 0;
  if (const auto found = known_.find(form); found != known_.end()) {
    // Rules that each use the next one twice emit little, and yet double the result at each level.
    if (in_patch() && found->second->patch) reused_ += found->second->patch->node_count();
    if (reused_ <= kReusedNodes) return found->second;
    outermost_repeat_ = 0;
    return Failure(call, Format("is past the limit of {} nodes from repeated expansions", kReusedNodes));
  }

  if (const auto repeat = std::ranges::find(stack_, form); repeat != stack_.end()) {
    outermost_repeat_ = std::min<size_t>(outermost_repeat_, repeat - stack_.begin());
    return Failure(call, std::string(kCycle));
  }
  if (stack_.size() >= limits::kExpansionDepth || emitted_ > limits::kNodesPerExpansion) {
    outermost_repeat_ = 0;
    return Failure(call, Format("is past the limits of {} rules within each other and {} emitted nodes",
                                limits::kExpansionDepth, limits::kNodesPerExpansion));
  }

  const size_t outer_repeat = std::exchange(outermost_repeat_, kNoRepeat);
  stack_.push_back(form);
  auto expansion = std::make_shared<const Expansion>(TryRules(call, wanted));
  stack_.pop_back();
  // What a node further out caused, by being on the stack, need not hold elsewhere.
  const bool depends_on_stack = outermost_repeat_ < stack_.size();
  outermost_repeat_ = std::min(outer_repeat, depends_on_stack ? outermost_repeat_ : kNoRepeat);
  if ((expansion->patch || !depends_on_stack) && IsWorthKeeping(call)) known_.emplace(std::move(form), expansion);
  return expansion;
}

// The same op in a wider type is the smallest change, so only a user's preferred rule goes before it. A change of kind
// comes last: backends' float64 and their conversions are the least dependable.
Expansion Legaliser::TryRules(const Call& call, const std::vector<bool>& wanted) {
  if (auto why = options_.why_hopeless ? options_.why_hopeless(call) : std::nullopt) {
    return {.attempts = {{"any rule", *std::move(why)}}};
  }
  std::vector<const Rule*> registered = context_.rules.RulesFor(call.op.name());
  std::erase_if(registered, [&](const Rule* rule) {
    return rule->only_if_preferred && std::ranges::count(options_.preferred_rules, rule->id()) == 0;
  });
  if (options_.in_float16) {
    const auto decomposes = [](const Rule* rule) { return rule->priority <= 0 && !rule->keeps_op; };
    std::stable_partition(std::ranges::find_if(registered, decomposes), registered.end(),
                          [](const Rule* rule) { return rule->bears_float16; });
  }
  std::vector<const Rule*> rules = registered;
  std::deque<Rule> made_rules;
  for (const Widening& widening : WideningsOf(call)) {
    const bool suffices = widening.Suffices(call, options_.legality);
    // Otherwise a wider type helps only if it opens the way to a rule, or to a type that is wider still.
    if (!suffices && (!widening.keeps_kind() || (registered.empty() && IsFloat(widening.to)))) continue;
    const auto builtin = std::ranges::find_if(rules, [](const Rule* rule) { return rule->priority <= 0; });
    rules.insert(suffices && widening.keeps_kind() ? builtin : rules.end(),
                 &made_rules.emplace_back(widening.AsRule(call.op.name())));
  }
  if (options_.is_worth_rewording && options_.is_worth_rewording(call)) {
    const auto decomposes = [&](const Rule* rule) {
      return rule->priority <= 0 && !rule->keeps_op && std::ranges::count(registered, rule) > 0;
    };
    const std::vector<const Rule*> rewordings = RewordingsOf(call, made_rules);
    rules.insert(std::ranges::find_if(rules, decomposes), rewordings.begin(), rewordings.end());
  }
  const Strings& preferred = options_.preferred_rules;
  if (!preferred.empty()) {
    std::ranges::stable_sort(rules, {}, [&](const Rule* rule) { return std::ranges::find(preferred, rule->id()); });
  }
  Expansion expansion;
  bool may_be_valid = false;
  for (const Rule* rule : rules) {
    const std::optional<Error> error = Try(*rule, call, wanted, expansion);
    if (!error) return expansion;
    // That a rewording does not help tells the user nothing.
    if (rule->keeps_op && std::ranges::count(registered, rule) == 0) expansion.attempts.pop_back();
    // The others only reword the node, or were not run.
    const bool judges = std::ranges::count(registered, rule) > 0 && !rule->keeps_op && rule->approximation.empty();
    const bool invalid = error->kind() == ErrorKind::kInvalid && rule->provider.empty();
    if (judges && invalid && !expansion.fault) expansion.fault = error->what();
    may_be_valid |= judges && !invalid;
  }
  if (may_be_valid) expansion.fault.reset();
  return expansion;
}

std::optional<Error> Legaliser::Try(const Rule& rule, const Call& call, const std::vector<bool>& wanted,
                                    Expansion& expansion) {
  Trace([&] { return Format("try {} on {}", rule.id(), call); });
  try {
    if (!rule.approximation.empty() && !options_.allow_approximate &&
        std::ranges::count(options_.preferred_rules, rule.id()) == 0) {
      Decline("is approximate ({}), so it needs --allow-approximate", rule.approximation);
    }
    Graph patch = BuildPatch(rule, call, wanted, context_.ops, context_.infer);
    emitted_ += patch.node_count() + 1;
    CheckResults(patch, call, wanted);
    if (rule.keeps_op) RequireLegal(patch, rule.op, options_.legality);
    Lowered lowered = LowerGraph(std::move(patch), *this);
    Strings applied = {rule.id()};
    for (const Decision& decision : lowered.decisions) {
      if (decision.outcome == Decision::Outcome::kBlocked) Decline("{}", ExplainBlocked(decision));
      for (const std::string& inner : decision.rules) {
        if (std::ranges::find(applied, inner) == applied.end()) applied.push_back(inner);
      }
    }
    CheckResults(lowered.graph, call, wanted);
    RequireNoWidening(lowered.graph, options_.narrowed_later);
    expansion = {.patch = std::move(lowered.graph), .rules = std::move(applied)};
    return std::nullopt;
  } catch (const Error& error) {
    Trace([&] { return Format("{} fails: {}", rule.id(), error.what()); });

    expansion.attempts.push_back(
        {rule.provider.empty() ? rule.id() : Format("{} (from {})", rule.id(), rule.provider), error.what()});
    return error;
  }
}

std::optional<std::vector<Tensor>> Legaliser::Evaluate(const Call& call, const std::vector<bool>& wanted) {
  if (!context_.evaluate) return std::nullopt;
  try {
    if (auto tensors = context_.evaluate(call)) return tensors;
  } catch (const Error&) {
    return std::nullopt;  // An index out of range, say. The node may be in a branch that never runs.
  }
  // The folder expands the nodes that it could not evaluate by itself.
  if (is_folder_) return std::nullopt;
  if (!folder_) {
    const auto nothing_is_legal = [](const Call&) { return std::optional<std::string>("it is not a constant"); };
    folder_ = std::make_unique<Legaliser>(
        context_, LowerOptions{.legality = nothing_is_legal, .folding = Folding::kAll}, foldable_bytes_);
    folder_->is_folder_ = true;
  }
  const std::shared_ptr<const Expansion> expansion = folder_->Expand(call, wanted);
  if (!expansion->patch) return std::nullopt;
  std::vector<Tensor> tensors(wanted.size());
  auto output = expansion->patch->outputs.begin();
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) tensors[i] = expansion->patch->value((output++)->value).abstract.constant;
  }
  return tensors;
}

}  // namespace opexpand::inline internal
