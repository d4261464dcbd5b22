#include <map>

#include "opexpand/cli/commands.h"
#include "opexpand/cli/options.h"
#include "opexpand/cli/print.h"
#include "opexpand/verify/rule_tester.h"

namespace opexpand::cli {
namespace {

// "x: T, [bias: T], rest...: T".
std::string ParameterList(const std::vector<Parameter>& parameters) {
  Strings items;
  for (const auto& [name, group, arity] : parameters) {
    const std::string item =
        Format("{}{}{}{}", name, arity == Arity::kVariadic ? "..." : "", group.empty() ? "" : ": ", group);
    items.push_back(arity == Arity::kOptional ? "[" + item + "]" : item);
  }
  return Join(items);
}

void PrintSignature(const OpSignature& signature) {
  Print("{}({}) => ({})", signature.name, ParameterList(signature.inputs), ParameterList(signature.outputs));
  for (const AttributeSpec& attribute : signature.attributes) {
    Print("  attribute {}: {}{}", attribute.name, attribute.kind,
          attribute.default_value ? Format(" = {}", *attribute.default_value) : "");
  }
}

void PrintRules(const Toolkit& toolkit, const std::string& op) {
  PrintSignature(*toolkit.ops().Get(op));
  const std::vector<const Rule*> rules = toolkit.rules().RulesFor(op);
  if (rules.empty()) PrintLine("\nIt has no rule.");
  for (const Rule* rule : rules) {
    Print("\n{}, at {}{}", rule->id(), rule->location, rule->provider.empty() ? "" : ", from " + rule->provider);
    if (rule->compute_in_float32) PrintLine("  It computes 16-bit floats in float32.");
    if (!rule->approximation.empty()) Print("  It needs --allow-approximate: {}", rule->approximation);
    PrintLine(RecipeOf(*rule, toolkit.context()));
  }
}

void ListRules(const RuleRegistry& rules) {
  Table rows = {{"op", "rules, in the order tried"}};
  for (const std::string& op : rules.Ops()) {
    Strings names;
    for (const Rule* rule : rules.RulesFor(op)) names.push_back(rule->name);
    rows.push_back({op, Join(names)});
  }
  PrintTable(rows, "ll");
}

ExitCode Test(const Toolkit& toolkit, const Strings& ops, const Strings& ort_ops) {
  using enum RuleTest::Outcome;
  std::map<RuleTest::Outcome, int> tally;
  for (const std::string& op : ops) {
    for (const RuleTest& test : TestRules(op, toolkit.job_context(), toolkit.kernels(), ort_ops)) {
      PrintLine(ToString(test));
      ++tally[test.outcome()];
    }
  }
  Print("{} passed, {} without an independent reference, {} not run, {} failed", Count(tally[kPassed], "rule"),
        tally[kNoReference], tally[kNotRun], tally[kFailed]);
  if (tally[kFailed] > 0) return ExitCode::kFailed;
  return tally[kNotRun] > 0 || tally[kPassed] == 0 ? ExitCode::kNotVerified : ExitCode::kDone;
}

class Rules : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Option("op", "OP", op_, "One op, as Gelu or com.microsoft.FastGelu (default: all)");
    arguments.Flag("--test", test_, "Run each rule on seeded inputs, and check its types and values");
    arguments.Option("--ort-ops", "LIB", ort_ops_, "With --test: custom ops for ONNX Runtime, as the reference");
    extensions_.Declare(arguments);
  }

  ExitCode Run() override {
    const std::unique_ptr<const Toolkit> toolkit = extensions_.MakeToolkit();
    if (test_) return Test(*toolkit, op_.empty() ? toolkit->rules().Ops() : Strings{op_}, ort_ops_);
    if (!ort_ops_.empty()) ThrowInvalid("--ort-ops needs --test");
    if (op_.empty()) {
      ListRules(toolkit->rules());
    } else {
      PrintRules(*toolkit, op_);
    }
    return ExitCode::kDone;
  }

 private:
  std::string op_;
  bool test_ = false;
  Strings ort_ops_;
  ExtensionOptions extensions_;
};

}  // namespace

std::unique_ptr<Command> RulesCommand() { return std::make_unique<Rules>(); }

}  // namespace opexpand::cli
