// One op for each way in which a plugin's rule can go wrong, and one whose rule is right.
#include <stdexcept>

#include "opexpand/toolkit/plugin.h"

OPEXPAND_PLUGIN(toolkit) {
  using namespace opexpand;
  const auto add = [&](const std::string& op, const RuleBody& body) {
    toolkit.rules().Declare(op).Input("x").Output("y");
    toolkit.rules().Add(op, "mine", body);
  };
  add("test.Twice", [](Emitter&, const Op& op) -> Values { return 2 * op.Input(0); });
  add("test.Throws", [](Emitter&, const Op&) -> Values { throw std::runtime_error("out of ideas"); });
  add("test.WrongCount", [](Emitter&, const Op& op) -> Values { return {op.Input(0), op.Input(0)}; });
  add("test.WrongType", [](Emitter&, const Op& op) -> Values { return op.Input(0) < 0; });
  add("test.WrongShape", [](Emitter& e, const Op& op) -> Values { return e.ReduceSum(op.Input(0), {0}); });
  toolkit.cpp_infer().Register(
      "test.WrongShape", [](const Call& call, const ExpanderInfer&) -> Abstracts { return {call.Input(0).type()}; });
  toolkit.rules()
      .Add("Softsign", "wrong", [](Emitter&, const Op& op) -> Values { return op.Input(0) / 2; })
      .Preferred();
}
