#include "opexpand/cli/commands.h"
#include "opexpand/cli/options.h"
#include "opexpand/cli/print.h"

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

class Rules : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Option("op", "OP", op_, "One op, as Gelu or com.microsoft.FastGelu (default: all)");
    extensions_.Declare(arguments);
  }

  ExitCode Run() override {
    const std::unique_ptr<const Toolkit> toolkit = extensions_.MakeToolkit();
    if (op_.empty()) {
      ListRules(toolkit->rules());
    } else {
      PrintRules(*toolkit, op_);
    }
    return ExitCode::kDone;
  }

 private:
  std::string op_;
  ExtensionOptions extensions_;
};

}  // namespace

std::unique_ptr<Command> RulesCommand() { return std::make_unique<Rules>(); }

}  // namespace opexpand::cli
