#include "opexpand/expander/target.h"

#include "opexpand/ir/error.h"

namespace opexpand {

Target Target::Builtin(std::string_view name) {
  Target target;
  target.name_ = name;
  if (name == "onnx") {
    target.keeps_standard_ops_ = true;
  } else if (name == "core") {
    target.kept_ = {"Add",
                    "Sub",
                    "Mul",
                    "Div",
                    "Mod",
                    "Pow",
                    "Neg",
                    "Abs",
                    "Floor",
                    "Sqrt",
                    "Exp",
                    "Log",
                    "Erf",
                    "Tanh",
                    "Sin",
                    "Cos",
                    "Atan",
                    "Max",
                    "Min",
                    "Equal",
                    "Less",
                    "Not",
                    "And",
                    "Or",
                    "Where",
                    "Cast",
                    "BitShift",
                    "BitwiseAnd",
                    "BitwiseXor",
                    "ReduceSum",
                    "ReduceMax",
                    "ReduceProd",
                    "ArgMax",
                    "CumSum",
                    "TopK",
                    "MatMul",
                    "Conv",
                    "MaxPool",
                    "Shape",
                    "Reshape",
                    "Transpose",
                    "Expand",
                    "Slice",
                    "Concat",
                    "Pad",
                    "Gather",
                    "GatherElements",
                    "ScatterND",
                    "Range",
                    "NonZero",
                    "If",
                    "Loop"};
  } else {
    ThrowInvalid("unknown target '{}'{}", name, DidYouMean(name, {"core", "onnx"}));
  }
  return target;
}

std::optional<std::string> Target::WhyIllegal(const Call& call) const {
  const std::string& op = call.op.name();
  if (op == "Constant" || op == "Identity" || kept_.contains(op)) return std::nullopt;
  if (keeps_standard_ops_ && call.op.signature().standard && call.op.signature().domain.empty() &&
      !expanded_.contains(op)) {
    return std::nullopt;
  }
  return Format("{} lacks {}", name_, op);
}

void Target::Expand(const std::string& op) {
  kept_.erase(op);
  expanded_.insert(op);
}

void Target::Keep(const std::string& op) { kept_.insert(op); }

}  // namespace opexpand
