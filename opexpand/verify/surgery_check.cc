#include "opexpand/verify/surgery_check.h"

#include <algorithm>

#include "opexpand/ir/walk.h"
#include "opexpand/measure/sample_source.h"
#include "opexpand/verify/element_check.h"
#include "opexpand/verify/surgery_reference.h"

namespace opexpand::inline internal {
namespace {

constexpr size_t kMostGiven = 2;  // Of those that show something.
constexpr int kLeastSeeded = 2;
constexpr int kMostSeeded = 5;

// Then one rounding, or another draw, can change a result by any amount.
bool MayJump(const Graph& graph) {
  bool found = false;
  ForEachNode(graph, [&](const Graph& owner, const Node& node) {
    const auto is_real = [&](ValueId id) { return id != kNoValue && IsFloat(owner.value(id).abstract.dtype); };
    const bool truncates = node.op.Is(OpTrait::kCasts) && !is_real(node.outputs[0]);
    found |= node.op.effect() == Effect::kRandom || node.op.Is(OpTrait::kRoundsToGrid) ||
             ((truncates || node.op.Is(OpTrait::kDiscontinuous)) && std::ranges::any_of(node.inputs, is_real));
  });
  return found;
}

// Surgery leaves the arithmetic as it is, so the two sides differ by a few roundings at most.
class SurgeryChecker {
 public:
  SurgeryChecker(const Surgery& surgery, const VerifyOptions& options)
      : result_(surgery.result),
        options_(options),
        host_(options.ort_library, options.ort_op_libraries),
        reference_(surgery, host_),
        hosted_(result_, host_) {}

  void Run(const Context& context, Verification& verification) && {
    const Model& model = result_.model;
    for (const Sample& sample : options_.samples) {
      if (agreeing_ + mismatches_.size() < kMostGiven) CheckGiven(sample);
    }
    const ValueFacts facts(model.graph, {}, context);
    SampleSource source(model, facts, context.infer, options_.sizes, {},
                        [this](const Feeds& inputs) { return reference_.Run(inputs); });
    const bool may_jump = MayJump(model.graph);
    for (int seed = 0; seed < (may_jump && !mismatches_.empty() ? kMostSeeded : kLeastSeeded); ++seed) {
      // Three rows show their order, and one that a size of 1 still works.
      const std::optional<SoughtSample> sought = source.Seek({{.seed = seed, .batch = seed == 1 ? 1 : 3}});
      if (sought) Check(sought->sample, sought->reference);
    }
    Conclude(may_jump, verification);
  }

 private:
  void CheckGiven(Sample sample) {
    sample.inputs = InputsFor(result_.model.graph, sample.inputs);
    try {
      CheckInputs(result_.model, sample.inputs);
    } catch (const Error&) {
      return;  // The verification tells of it.
    }
    Check(sample, reference_.Run(sample.inputs));
  }

  // ONNX Runtime gives NaN in places where ONNX defines a number, as for a variance of 0.
  std::string Mismatch(const Tensor& actual, const Tensor& expected) const {
    if (!IsFloat(expected.dtype()) || actual.dtype() != expected.dtype() || actual.sizes() != expected.sizes()) {
      return Compare(actual, expected).mismatch;
    }
    const Tolerance usual = DefaultTolerance(expected);
    const Budget budget = {.tolerance = {options_.rtol.value_or(usual.rtol), options_.atol.value_or(usual.atol)},
                           .excuses_nan = true};
    return MismatchText(actual, expected, Measure(actual, expected, budget).misses);
  }

  void Check(const Sample& sample, const Attempt& expected) {
    if (expected.refusal) {
      refusal_ = expected.refusal->what();
      return;
    }
    const Attempt actual = Try([&] { return hosted_.Run(sample.inputs); });
    if (actual.refusal) {
      refusal_ = actual.refusal->what();
      is_refused_ = true;
      return;
    }
    for (const auto& [name, tensor] : actual.outputs) {
      if (const std::string mismatch = Mismatch(tensor, expected.outputs.at(name)); !mismatch.empty()) {
        mismatches_.push_back(Format("on {}, in '{}', {}", sample.label, name, mismatch));
        return;
      }
    }
    if (std::ranges::any_of(actual.outputs,
                            [&](const auto& each) { return SaysSomething(expected.outputs.at(each.first)); }))
      ++agreeing_;
  }

  void Conclude(bool may_jump, Verification& verification) const {
    const std::string reference = reference_.description();
    const bool has_outputs = std::ranges::any_of(options_.samples, [](const Sample& x) { return !x.expected.empty(); });
    if (!mismatches_.empty() && !may_jump) {
      verification.faults.push_back(Format("The new interface differs from {}: {}", reference, mismatches_[0]));
    } else if (!mismatches_.empty() && agreeing_ <= mismatches_.size()) {
      verification.gaps.push_back(Format(
          "The new interface differs from {}, as a random op, or a rounding that tips a choice, may make it: {}.",
          reference, mismatches_[0]));
    } else if (agreeing_ == 0 || is_refused_) {
      (has_outputs ? verification.notes : verification.gaps)
          .push_back(Format("The new interface could not be compared with {}: {}", reference,
                            refusal_.empty() ? "no sample gave a number." : refusal_));
    } else {
      verification.notes.push_back(Format("On {} of {} samples, the new interface agrees with {}{}.", agreeing_,
                                          agreeing_ + mismatches_.size(), reference,
                                          mismatches_.empty() ? "" : "; a rounding may tip a choice"));
    }
  }

  const SurgerySource& result_;
  const VerifyOptions& options_;
  OrtHost host_;
  SurgeryReference reference_;
  HostedSource hosted_;
  size_t agreeing_ = 0;
  Strings mismatches_;  // One for each sample that differs.
  std::string refusal_;
  bool is_refused_ = false;  // The result did not run where the reference did.
};

}  // namespace

void CheckSurgery(const Surgery& surgery, const Context& context, const VerifyOptions& options,
                  Verification& verification) {
  if (options.progress) options.progress("Verifying the new interface", 0, 0);
  SurgeryChecker(surgery, options).Run(context, verification);
}

}  // namespace opexpand::inline internal
