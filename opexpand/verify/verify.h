// Checks a rewritten model against a reference that owes nothing to opexpand's rules: the original model on ONNX
// Runtime with its optimiser off, or outputs that the user supplies.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "opexpand/measure/compare.h"
#include "opexpand/measure/samples.h"

namespace opexpand {

// A model to compare. Give the path if the file holds just this model, and ONNX Runtime reads that; without one, the
// model is written to a temporary file and read back.
struct Subject {
  const Model& model;
  std::string path;
};

struct VerifyOptions {
  // For the rewritten model, and checked before the seeded ones. Each is converted to the original's types.
  std::vector<Sample> samples;
  DimSizes sizes;       // Of the seeded samples.
  Feeds frozen_inputs;  // The values of the original's inputs that the rewritten model no longer has.
  // For floats. With both, an output's element may be off by just atol + rtol * |expected|.
  std::optional<double> rtol;
  std::optional<double> atol;
  Strings ort_op_libraries;
  std::string ort_library;   // DefaultOrtLibrary() if empty.
  std::string save_failure;  // A folder for the piece that differs, and its inputs.
  std::function<void(std::string_view activity, size_t done, size_t total)> progress;
};

enum class Verdict { kPassed, kFailed, kNotVerified };

struct OutputCheck {
  std::string name;
  Tolerance tolerance;
  Comparison comparison;
};

// The result of the first piece that differs or, if none does, the value at which the models part.
struct Divergence {
  std::string value;
  std::string node;  // "node 'act' (Gelu)", of the original where it is known.
  Strings rules;     // Those that replaced it; none if it was kept.
  std::string mismatch;
  std::string inputs;  // On which it does: a sample's label, or the kind of values that were chosen.
};

// One way of running the rewritten model, on one sample.
struct RunCheck {
  std::string runner;
  Verdict verdict = Verdict::kNotVerified;
  std::string refusal;  // Why it gave no outputs.
  std::vector<OutputCheck> outputs;
  std::optional<Divergence> divergence;  // In the first run that fails.
};

struct SampleCheck {
  std::string label;
  std::string reference;  // "the original on ONNX Runtime 1.32.0", or "the given outputs".
  std::string refusal;    // Why there is no reference. Then there are no runs.
  std::vector<RunCheck> runs;

  Verdict verdict() const;
};

// Tensors that both models name cut them into pieces.
struct Coverage {
  int64_t pieces = 0;
  int64_t identical = 0;  // The same nodes on the same constants, which need no run.
  int64_t agreeing = 0;
  int64_t branches = 0;  // Of If nodes, compared whether a sample takes them or not.
};

struct Verification {
  std::vector<SampleCheck> samples;
  Coverage coverage;
  std::optional<Divergence> divergence;
  Strings unseen;  // The pieces that could not be compared alone, and why.
  Strings faults;  // Of the interface.
  Strings gaps;    // What neither a sample nor a piece has shown.
  Strings notes;   // Differences that were excused, with their cause.
  std::string saved_failure;

  // Failed if anything differs; otherwise passed if a sample has passed and there is no gap.
  Verdict verdict() const;
};

// Compares end to end and piece by piece; docs/verify.md has the method. Throws if the two models' inputs and outputs
// don't correspond by name.
Verification Verify(const Subject& original, const Subject& rewritten, const Context& context,
                    const KernelRegistry& kernels, const VerifyOptions& options = {});

// The report for people: what was covered, any failure, and the verdict.
std::string ToString(const Verification& verification);
std::string ToJson(const Verification& verification);

}  // namespace opexpand
