// Words a verification for people.
#include <algorithm>

#include "opexpand/ir/text.h"
#include "opexpand/verify/verify.h"

namespace opexpand {
namespace {

constexpr size_t kMostOutputsListed = 4;

std::string_view Word(Verdict verdict) {
  switch (verdict) {
    case Verdict::kPassed: return "passed";
    case Verdict::kFailed: return "FAILED";
    default: return "not verified";
  }
}

// All of a few outputs. Of many: those that differ, or else the one with the largest error.
std::vector<OutputCheck> Telling(std::vector<OutputCheck> outputs) {
  if (outputs.size() <= kMostOutputsListed) return outputs;
  const OutputCheck worst = std::ranges::max(outputs, {}, [](const auto& o) { return o.comparison.largest_error; });
  std::erase_if(outputs, [](const OutputCheck& output) { return output.comparison.matches(); });
  return outputs.empty() ? std::vector{worst} : outputs;
}

void AddRun(const RunCheck& run, Strings& lines) {
  const auto add = [&](Verdict verdict, const std::string& text) {
    lines.push_back(Format("  {:<17}  {}  {}", run.runner, Word(verdict), text));
  };
  if (!run.refusal.empty()) add(run.verdict, run.refusal);
  const std::vector<OutputCheck> listed = Telling(run.outputs);
  for (const auto& [name, tolerance, comparison] : listed) {
    const size_t others = run.outputs.size() - listed.size();
    add(comparison.matches() ? Verdict::kPassed : Verdict::kFailed,
        Format("{}: largest error {:.2g}, cosine {:.7f} (rtol {:.2g}, atol {:.2g}){}", name, comparison.largest_error,
               comparison.cosine, tolerance.rtol, tolerance.atol,
               others > 0 && comparison.matches() ? Format("; no worse in {} more outputs", others) : ""));
    if (!comparison.matches()) lines.push_back("    " + comparison.mismatch);
  }
  if (!run.divergence) return;
  const auto& [value, node, rules, mismatch] = *run.divergence;
  lines.push_back(Format("    The results first part at '{}', from {}: {}", value, node, mismatch));
  lines.push_back(rules.empty() ? "    No rule is recorded for that node."
                                : "    Rules used there: " + Join(rules, "; "));
}

}  // namespace

std::string ToString(const Verification& verification) {
  Strings lines;
  for (const SampleCheck& sample : verification.samples) {
    lines.push_back(
        Format("Sample ({}){}:", sample.label, sample.reference.empty() ? "" : " against " + sample.reference));
    if (!sample.refusal.empty()) lines.push_back("  not verified: " + sample.refusal);
    for (const RunCheck& run : sample.runs) AddRun(run, lines);
  }
  const Verdict verdict = verification.verdict();
  const auto count = std::ranges::count(verification.samples, verdict, &SampleCheck::verdict);
  if (verdict == Verdict::kNotVerified) {
    lines.emplace_back("Not verified: no sample had both a reference and a run to compare with it.");
  } else {
    lines.push_back(Format("{} on {} of {} samples.", verdict == Verdict::kPassed ? "Verified" : "The results differ",
                           count, verification.samples.size()));
  }
  return Join(lines, "\n");
}

}  // namespace opexpand
