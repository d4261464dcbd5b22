#include "opexpand/cli/commands.h"
#include "opexpand/cli/options.h"
#include "opexpand/cli/print.h"
#include "opexpand/runtime/ort_session.h"

namespace opexpand::cli {
namespace {

class Rules : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Option("op", "OP", op_, "One op, as Gelu or com.microsoft.FastGelu (default: all)");
    arguments.Flag("--test", test_, "Run each rule on seeded inputs, and check its types and values");
    arguments.Option("--ort-ops", "LIB", ort_ops_, "With --test: custom ops for ONNX Runtime, as the reference");
    arguments.Option("--ort", "LIB", ort_, "With --test: another ONNX Runtime library");
    extensions_.Declare(arguments);
  }

  ExitCode Run() override {
    const std::unique_ptr<const Toolkit> toolkit = extensions_.MakeToolkit();
    if (test_) {
      if (!ort_.empty()) SetDefaultOrtLibrary(ort_);
      OrtSession::Version();  // A library that can't be loaded must not pass for one that lacks each op.
      const auto print = [](const RuleTest& test) { PrintLine(ToString(test)); };
      const RuleTestReport report = toolkit->TestRules(op_.empty() ? Strings() : Strings{op_}, ort_ops_, print);
      PrintLine(ToString(report));
      return ExitCodeOf(report.verdict());
    }
    if (!ort_ops_.empty()) ThrowInvalid("--ort-ops needs --test");
    if (!ort_.empty()) ThrowInvalid("--ort needs --test");
    PrintLine(op_.empty() ? ToString(toolkit->ListRules()) : ToString(toolkit->DescribeOp(op_)));
    return ExitCode::kDone;
  }

 private:
  std::string op_;
  bool test_ = false;
  Strings ort_ops_;
  std::string ort_;
  ExtensionOptions extensions_;
};

}  // namespace

std::unique_ptr<Command> RulesCommand() { return std::make_unique<Rules>(); }

}  // namespace opexpand::cli
