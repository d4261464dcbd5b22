#include "opexpand/expander/apply_rule.h"

#include <algorithm>

#include "opexpand/emitter/form.h"
#include "opexpand/infer/promotion.h"
#include "opexpand/ir/interruption.h"
#include "opexpand/ir/limits.h"
#include "opexpand/ops/newer_forms.h"

namespace opexpand::inline internal {
namespace {

Values PatchInputs(Emitter& e, const std::vector<const Abstract*>& operands, const OpSignature* signature) {
  Values values;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Parameter* parameter = signature != nullptr ? signature->InputAt(i) : nullptr;
    values.push_back(operands[i] != nullptr ? e.Input(parameter != nullptr ? parameter->name : "", *operands[i])
                                            : Value());
  }
  return values;
}

// A rule from outside may throw anything.
Values RunBody(const Rule& rule, Emitter& e, const Op& op) {
  try {
    return rule.body(e, op);
  } catch (const Error&) {
    throw;
  } catch (const Interruption&) {
    throw;
  } catch (const std::exception& exception) {
    ThrowUnsupported("threw: {}", exception.what());
  } catch (...) {
    ThrowUnsupported("threw something that is not an exception");
  }
}

// What a float32 result narrows to: the signature's type, or where that leaves it open, the node's own.
DType NarrowType(const Call& call, size_t output) {
  const DType dtype = SignatureOutputType(call, output);
  return dtype == DType::kUnknown && call.HasOutput(output) ? call.Output(output).dtype : dtype;
}

// The calls that this thread is inferring through rules. A rule that leads back to one of them can't help.
class InferenceFrame {
 public:
  explicit InferenceFrame(const Call& call) { Stack().push_back(FormKey().Add(call).Take()); }
  InferenceFrame(const InferenceFrame&) = delete;
  InferenceFrame& operator=(const InferenceFrame&) = delete;
  ~InferenceFrame() { Stack().pop_back(); }

  static bool Hopeless() {
    // Shallower than the driver's limit, since a rule that recurses on ever new forms may do so more than once.
    return Stack().size() > limits::kExpansionDepth / 4 || std::ranges::count(Stack(), Stack().back()) > 1;
  }

 private:
  static Strings& Stack() {
    thread_local Strings stack;
    return stack;
  }
};

// Whether every rule found a node of ONNX's invalid. They can judge only the types that opexpand computes in.
bool IsMalformed(const Call& call, const std::vector<Error>& refusals) {
  const auto is_computable = [](const Abstract* input) { return input == nullptr || IsCompute(input->dtype); };
  const auto is_invalid = [](const Error& error) { return error.kind() == ErrorKind::kInvalid; };
  return call.op.signature().standard && std::ranges::all_of(call.inputs, is_computable) && !refusals.empty() &&
         std::ranges::all_of(refusals, is_invalid);
}

}  // namespace

Graph BuildPatch(const Rule& rule, const Call& call, const std::vector<bool>& wanted, const OpRegistry& ops,
                 const ExpanderInfer& infer) {
  if (const auto newer = WhyNewerThan(call, rule.opset)) Decline("{}", *newer);
  Emitter e(ops, infer);
  Values inputs = PatchInputs(e, call.inputs, &call.op.signature());
  Values captures = PatchInputs(e, call.captures, nullptr);
  for (Value& input : inputs) {
    if (rule.compute_in_float32 && input.present() && IsHalf(input.dtype())) input = e.Cast(input, DType::kFloat32);
  }
  const Values results = RunBody(rule, e, Op(call.op, std::move(inputs), std::move(captures), wanted));
  const OpSignature& signature = call.op.signature();
  if (results.size() > wanted.size() && signature.declared() && signature.OutputAt(results.size() - 1) == nullptr) {
    ThrowUnsupported("returned {} values, but the op has {} outputs", results.size(), signature.outputs.size());
  }
  Values outputs;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!wanted[i]) continue;
    if (i >= results.size() || !results[i].present()) ThrowUnsupported("returned no value for output {}", i);
    const bool narrows =
        rule.compute_in_float32 && results[i].dtype() == DType::kFloat32 && IsHalf(NarrowType(call, i));
    outputs.push_back(narrows ? e.Cast(results[i], NarrowType(call, i)) : results[i]);
  }
  return e.Finish(outputs);
}

void CheckResults(const Graph& patch, const Call& call, const std::vector<bool>& wanted) {
  auto output = patch.outputs.begin();
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!wanted[i]) continue;
    const Abstract& got = patch.value((output++)->value).abstract;
    const Abstract& expected = call.Output(i);
    const bool dtype_differs =
        got.dtype != expected.dtype && got.dtype != DType::kUnknown && expected.dtype != DType::kUnknown;
    if (dtype_differs || !Both(got.shape, expected.shape)) {
      ThrowUnsupported("returned {} for output {}, which is {}", got, i, expected);
    }
  }
}

std::optional<Abstracts> InferThroughRules(const Call& call, const RuleRegistry& rules, const ExpanderInfer& infer) {
  const std::vector<const Rule*> candidates = rules.RulesFor(call.op.name());
  if (candidates.empty()) return std::nullopt;
  const InferenceFrame frame(call);
  if (InferenceFrame::Hopeless()) return std::nullopt;
  std::vector<bool> wanted;
  wanted.reserve(call.outputs.size());
  for (const Abstract* output : call.outputs) wanted.push_back(output != nullptr);
  std::vector<Error> refusals;
  for (const Rule* rule : candidates) {
    if (rule->keeps_op || rule->only_if_preferred) continue;
    try {
      const Graph patch = BuildPatch(*rule, call, wanted, rules.ops(), infer);
      Abstracts abstracts(wanted.size());
      auto output = patch.outputs.begin();
      for (size_t i = 0; i < wanted.size(); ++i) {
        if (!wanted[i]) continue;
        abstracts[i] = patch.value((output++)->value).abstract;
        abstracts[i].constant = {};
        // The signature outranks a rule, so that the driver catches one that returns the wrong type.
        const DType stated = SignatureOutputType(call, i);
        if (stated != DType::kUnknown && stated != abstracts[i].dtype) {
          abstracts[i] = {.dtype = stated, .shape = abstracts[i].shape};
        }
      }
      return abstracts;
    } catch (const Error& error) {
      refusals.push_back(error);  // The driver reports why, should the node need expanding.
    }
  }
  // ONNX's inference would be asked next, and many of its functions crash on a malformed node.
  if (IsMalformed(call, refusals)) throw Error(refusals.front());
  return std::nullopt;
}

}  // namespace opexpand::inline internal
