#include "opexpand/expander/unfold.h"

#include "opexpand/expander/apply_rule.h"
#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {

Unfolding UnfoldingBy(const Context& context) {
  return {[&rules = context.rules, &infer = context.infer](const Call& call) -> std::shared_ptr<const Graph> {
    std::vector<bool> wanted;
    wanted.reserve(call.outputs.size());
    for (const Abstract* output : call.outputs) wanted.push_back(output != nullptr);
    for (const Rule* rule : rules.RulesFor(call.op.name())) {
      if (rule->keeps_op || !rule->approximation.empty()) continue;
      try {
        return std::make_shared<const Graph>(BuildPatch(*rule, call, wanted, rules.ops(), infer));
      } catch (const Error&) {
        continue;
      }
    }
    return nullptr;
  }};
}

}  // namespace opexpand::inline internal
