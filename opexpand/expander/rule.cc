#include "opexpand/expander/rule.h"

#include <algorithm>

#include "opexpand/expander/location.h"

namespace opexpand {

Ints AxesFrom(int64_t first, Value x) { return AxisRange(NormalizeAxis(first, x.rank()), x.rank()); }

Rule& Rule::ComputeInFloat32() {
  compute_in_float32 = true;
  return *this;
}

Rule& Rule::BearsFloat16() {
  bears_float16 = true;
  return *this;
}

Rule& Rule::KeepsOp() {
  keeps_op = true;
  return *this;
}

Rule& Rule::Priority(int new_priority) {
  priority = new_priority;
  return *this;
}

Rule& Rule::Approximate(std::string how) {
  approximation = std::move(how);
  return *this;
}

Rule& Rule::Assumes(std::string how) {
  only_if_preferred = true;
  return Approximate(std::move(how));
}

Rule& Rule::WrittenFor(int newest_opset) {
  opset = newest_opset;
  return *this;
}

Rule& Rule::Sample(std::string text) {
  samples.push_back(std::move(text));
  return *this;
}

Rule& RuleRegistry::Add(std::string_view op, std::string_view name, RuleBody body, std::source_location where) {
  Rule rule{.op = ops_.Get(op)->name,
            .name = std::string(name),
            .body = std::move(body),
            .location = LocationText(where),
            .provider = provider_,
            .opset = opset_};
  std::deque<Rule>& rules = rules_[rule.op];
  if (const auto twin = std::ranges::find(rules, name, &Rule::name); twin != rules.end()) {
    ThrowInvalid("rule {} is registered twice: at {} and at {}", rule.id(), twin->location, rule.location);
  }
  return rules.emplace_back(std::move(rule));
}

void RuleRegistry::AddSample(std::string_view op, std::string text) {
  samples_[ops_.Get(op)->name].push_back(std::move(text));
}

void RuleRegistry::SetReference(std::string_view op, OpReference reference) {
  references_[ops_.Get(op)->name] = std::move(reference);
}

OpReference RuleRegistry::ReferenceFor(std::string_view op) const {
  const auto found = references_.find(op);
  return found == references_.end() ? nullptr : found->second;
}

void RuleRegistry::MakeProvisional(const std::string& op) {
  ops_.MakeProvisional(op, [this, op] { rules_.erase(op); });
}

Strings RuleRegistry::SamplesFor(std::string_view op) const {
  const auto added = samples_.find(op);
  Strings samples = added == samples_.end() ? Strings() : added->second;
  for (const Rule* rule : RulesFor(op)) samples.insert(samples.end(), rule->samples.begin(), rule->samples.end());
  return samples;
}

std::vector<const Rule*> RuleRegistry::RulesFor(std::string_view op) const {
  std::vector<const Rule*> sorted;
  if (const auto found = rules_.find(op); found != rules_.end()) {
    for (const Rule& rule : found->second) sorted.push_back(&rule);
  }
  std::ranges::stable_sort(sorted, std::greater(), &Rule::priority);
  return sorted;
}

Strings RuleRegistry::Ops() const {
  Strings names;
  for (const auto& [name, rules] : rules_) names.push_back(name);
  return names;
}

}  // namespace opexpand
