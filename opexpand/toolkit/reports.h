// What the commands find, as data. ToString() words a report as the command line does, and ToJson() is for scripts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "opexpand/accuracy/report.h"
#include "opexpand/backends/report.h"
#include "opexpand/formats/tensor_file.h"
#include "opexpand/ir/chain.h"
#include "opexpand/passes/rewrite.h"
#include "opexpand/precision/report.h"
#include "opexpand/quantize/report.h"
#include "opexpand/testing/rule_tester.h"
#include "opexpand/verify/verify.h"

namespace opexpand {

// The nodes of one op that meet the same fate.
struct Finding {
  Decision decision;  // That of the first.
  Strings nodes;
  Strings advice;  // For blocked nodes: what to try.
};

struct Assessment {
  Rewritten rewritten;  // With the blocked nodes left in.
  std::vector<Finding> findings;
  int64_t blocked_nodes = 0;
  int64_t projected_bytes = 0;  // An estimate of the rewritten model's file size, external data included.
};

// Why nodes are blocked. Each counts for one cause.
struct Cause {
  std::string what;
  Strings nodes;
  Strings advice;
  std::optional<Decision> root;  // The first blocked node that no other is to blame for, if there is one.
};

// Of one of the two graphs of a decoder.
template <class Report>
struct GraphReport {
  std::string file;
  Report report;
};

struct CheckReport {
  std::string model;  // Its path, if it has one.
  std::string target;
  Assessment assessment;
  Strings notes;  // What can't be told from the model.
  std::optional<BackendReport> backend;
  std::vector<Cause> causes;
  std::string command;  // For a shell: a rewrite that was tried, and leaves nothing blocked. Empty if none was found.
  std::string guesses;  // The options in it whose sizes only the user can know.
  // With `cache`. The other fields are then those of the graph that is not accepted, or else decode's.
  std::vector<GraphReport<CheckReport>> graphs;

  std::optional<ArithmeticReport> arithmetic;

  bool accepted() const {
    return assessment.blocked_nodes == 0 && (backend ? backend->accepted() : !arithmetic || !arithmetic->is_refused);
  }
};

struct RewriteReport {
  std::string target;
  int64_t original_nodes = 0;
  int original_opset = 0;
  Rewritten rewritten;
  std::vector<Finding> findings;
  Strings warnings;         // Those of `rewritten`, and one for each op that stays illegal.
  Strings keep_in_float32;  // Listed only on request.
  std::vector<KeptWide> kept_wide;
  std::optional<Verification> verification;
  std::optional<BackendReport> backend;
  bool partial = false;  // It was asked for even if the backend fails it.
  // With `split`. The model of `rewritten` is then the parts, joined.
  std::optional<Chain> chain;
  std::vector<BackendReport> part_backends;    // One for each part on the target.
  std::optional<ArithmeticReport> arithmetic;  // If it will be computed in narrower floats than the original.
  // With `cache`: prefill and decode, and the text of decoder.json. `rewritten` is then empty.
  std::vector<GraphReport<RewriteReport>> graphs;
  std::string manifest;

  std::optional<QuantizationReport> quantization;

  // If not, nothing was written.
  bool accepted() const {
    return (!quantization || partial || quantization->accepted()) &&
           (!verification || verification->verdict() == Verdict::kPassed) &&
           (!backend || partial || backend->accepted());
  }
};

struct RunReport {
  std::string inputs;  // Where they came from.
  std::vector<NamedTensor> outputs;
  std::string written_to;          // The folder, if this rank wrote the outputs.
  std::optional<Profile> profile;  // Of one run.
};

// Of warm runs.
struct BenchReport {
  std::string inputs;
  double median_seconds = 0;
  double min_seconds = 0;
  double p90_seconds = 0;
  size_t runs = 0;
};

struct RuleList {
  std::vector<std::pair<std::string, Strings>> ops;  // With the names of their rules, in the order tried.
};

struct OpReport {
  std::shared_ptr<const OpSignature> signature;
  std::vector<std::pair<const Rule*, std::string>> rules;  // With what each emits, in ONNX text.
};

struct RuleTestReport {
  std::vector<RuleTest> tests;

  int64_t CountOf(RuleTest::Outcome outcome) const;
  Verdict verdict() const;
};

struct TargetList {
  std::vector<Target> targets;
};

std::string ToString(const AccuracyReport& report);
// Without its faults.
std::string ToString(const ArithmeticReport& report);
std::string ToString(const BackendReport& report);
std::string ToString(const CheckReport& report);
std::string ToString(const QuantizationReport& report);
// Without the warnings and the verification.
std::string ToString(const RewriteReport& report);
std::string ToString(const RunReport& report);
std::string ToString(const BenchReport& report);
std::string ToString(const RuleList& list);
std::string ToString(const OpReport& report);
// The tally.
std::string ToString(const RuleTestReport& report);
std::string ToString(const TargetList& list);
std::string ToString(const PassRecord& pass);

std::string ToJson(const AccuracyReport& report);
std::string ToJson(const CheckReport& report);
std::string ToJson(const RewriteReport& report);
std::string ToJson(const BenchReport& report);

}  // namespace opexpand
