// Checks a rewritten model against a reference that owes nothing to opexpand's rules: the original model on ONNX
// Runtime with its optimiser off, or outputs that the user supplies.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "opexpand/verify/compare.h"
#include "opexpand/verify/inputs.h"

namespace opexpand {

// A model to compare. Give the path if the file holds just this model, and ONNX Runtime reads that; without one, the
// model is written to a temporary file and read back.
struct Subject {
  const Model& model;
  std::string path;
};

struct VerifyOptions {
  // For the rewritten model; seeded ones if there are none. Each is converted to the original's types.
  std::vector<Sample> samples;
  DimSizes sizes;       // Of the seeded samples.
  Feeds frozen_inputs;  // The values of the original's inputs that the rewritten model no longer has.
  // These replace the parts of DefaultTolerance(), for floats.
  std::optional<double> rtol;
  std::optional<double> atol;
  Strings ort_op_libraries;
  // Runs ONNX Runtime in a process of its own, since some inputs crash it.
  bool isolate_ort = false;
  std::string ort_library;  // DefaultOrtLibrary() if empty.
};

enum class Verdict { kPassed, kFailed, kNotVerified };

struct OutputCheck {
  std::string name;
  Tolerance tolerance;
  Comparison comparison;
};

// The first value, on the way to an output that differs, that has one name in both models and other contents.
struct Divergence {
  std::string value;
  std::string node;  // "node 'act' (Gelu)", of the original where it is known.
  Strings rules;     // Those that replaced it; none if it was kept.
  std::string mismatch;
};

// One way of running the rewritten model, on one sample.
struct RunCheck {
  std::string runner;
  Verdict verdict = Verdict::kNotVerified;
  std::string refusal;  // Why it gave no outputs.
  std::vector<OutputCheck> outputs;
  std::optional<Divergence> divergence;  // Sought for the first run that fails.
};

struct SampleCheck {
  std::string label;
  std::string reference;  // "the original on ONNX Runtime 1.24.2", or "the given outputs".
  std::string refusal;    // Why there is no reference. Then there are no runs.
  std::vector<RunCheck> runs;

  Verdict verdict() const;
};

struct Verification {
  std::vector<SampleCheck> samples;

  // Failed if any run of any sample failed; otherwise passed if any passed.
  Verdict verdict() const;
};

// Runs the rewritten model on ONNX Runtime, and on the executor both fused and unfused: only the last rounds 16-bit
// floats after each node. Throws if the two models' inputs and outputs don't correspond by name.
Verification Verify(const Subject& original, const Subject& rewritten, const Context& context,
                    const KernelRegistry& kernels, const VerifyOptions& options = {});

// The report for people: a few lines for each sample, then the verdict.
std::string ToString(const Verification& verification);

}  // namespace opexpand
