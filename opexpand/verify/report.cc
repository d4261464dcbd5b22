// Words a verification for people and for scripts.
#include <nlohmann/json.hpp>

#include "opexpand/ir/text.h"
#include "opexpand/verify/verify.h"

namespace opexpand {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMostListed = 4;

std::string_view Word(Verdict verdict) {
  switch (verdict) {
    case Verdict::kPassed: return "passed";
    case Verdict::kFailed: return "failed";
    default: return "not verified";
  }
}

void AddSome(const Strings& items, std::string_view prefix, Strings& lines) {
  for (size_t i = 0; i < std::min(items.size(), kMostListed); ++i) lines.push_back(Format("{}{}", prefix, items[i]));
  if (items.size() > kMostListed) lines.push_back(Format("{}And {} more.", prefix, items.size() - kMostListed));
}

void AddTrouble(const SampleCheck& sample, Strings& lines) {
  lines.push_back(
      Format("Sample ({}){}:", sample.label, sample.reference.empty() ? "" : " against " + sample.reference));
  if (!sample.refusal.empty()) lines.push_back("  not verified: " + sample.refusal);
  for (const RunCheck& run : sample.runs) {
    if (run.verdict != sample.verdict()) continue;
    Strings faults;
    if (!run.refusal.empty()) faults.push_back(run.refusal);
    for (const auto& [name, tolerance, comparison] : run.outputs) {
      if (!comparison.matches()) {
        faults.push_back(Format("in '{}', {} (cosine {:.7f})", name, comparison.mismatch, comparison.cosine));
      }
    }
    AddSome(faults, Format("  {} on {}: ", run.verdict == Verdict::kFailed ? "FAILED" : "not verified", run.runner),
            lines);
    if (run.verdict == Verdict::kFailed) return;
  }
}

// Of the samples that have passed.
void AddSummary(const std::vector<SampleCheck>& samples, Strings& lines) {
  const OutputCheck* worst = nullptr;
  Strings references;
  size_t count = 0;
  for (const SampleCheck& sample : samples) {
    if (sample.verdict() != Verdict::kPassed) continue;
    ++count;
    const RunCheck& judge = *std::ranges::find(sample.runs, Verdict::kPassed, &RunCheck::verdict);
    const std::string against =
        sample.reference + (&judge == sample.runs.data() ? "" : ", with the result on the executor");
    if (std::ranges::count(references, against) == 0) references.push_back(against);
    for (const OutputCheck& output : judge.outputs) {
      if (output.comparison.matches() &&
          (worst == nullptr || output.comparison.largest_error > worst->comparison.largest_error)) {
        worst = &output;
      }
    }
  }
  if (count == 0) return;
  lines.push_back(
      Format("End to end: {} sample{} against {}", count, count == 1 ? "" : "s", Join(references, " and ")));
  if (worst == nullptr) return;
  lines.back() += Format("; largest error {:.2g}, in '{}' (cosine {:.7f}, rtol {:.2g})",
                         worst->comparison.largest_error, worst->name, worst->comparison.cosine, worst->tolerance.rtol);
}

void AddCoverage(const Coverage& coverage, Strings& lines) {
  if (coverage.pieces == 0) return;
  lines.push_back(Format("Piece by piece: {} identical, {} agree", coverage.identical, coverage.agreeing));
  if (const int64_t others = coverage.pieces - coverage.identical - coverage.agreeing; others > 0) {
    lines.back() += Format(", {} could not be compared alone", others);
  }
  if (coverage.branches > 0) lines.back() += Format("; in {} branches too", coverage.branches);
}

Json SampleJson(const SampleCheck& sample) {
  Json json = {{"label", sample.label},
               {"verdict", Word(sample.verdict())},
               {"reference", sample.reference},
               {"refusal", sample.refusal},
               {"runs", Json::array()}};
  for (const RunCheck& run : sample.runs) {
    Json& entry = json["runs"].emplace_back(Json{
        {"runner", run.runner}, {"verdict", Word(run.verdict)}, {"refusal", run.refusal}, {"outputs", Json::array()}});
    for (const auto& [name, tolerance, comparison] : run.outputs) {
      entry["outputs"].push_back({{"name", name},
                                  {"largest_error", comparison.largest_error},
                                  {"cosine", comparison.cosine},
                                  {"rtol", tolerance.rtol},
                                  {"atol", tolerance.atol},
                                  {"mismatch", comparison.mismatch}});
    }
  }
  return json;
}

}  // namespace

std::string ToString(const Verification& verification) {
  Strings lines = verification.faults;
  AddSummary(verification.samples, lines);
  AddCoverage(verification.coverage, lines);
  for (const SampleCheck& sample : verification.samples) {
    if (sample.verdict() != Verdict::kPassed) AddTrouble(sample, lines);
  }
  if (verification.divergence) {
    const auto& [value, node, rules, mismatch, inputs] = *verification.divergence;
    lines.push_back(Format("The results first part at '{}', from {}, on {}: {}", value, node, inputs, mismatch));
    if (!rules.empty()) lines.push_back("  Rules used there: " + Join(rules, "; "));
  }
  if (!verification.saved_failure.empty()) {
    lines.push_back("  That piece and its inputs are in " + verification.saved_failure);
  }
  AddSome(verification.notes, "Note: ", lines);
  AddSome(verification.gaps, "Not seen: ", lines);
  const Verdict verdict = verification.verdict();
  if (verdict == Verdict::kPassed) {
    lines.push_back(Format("Verified on {} of {} samples.",
                           std::ranges::count(verification.samples, verdict, &SampleCheck::verdict),
                           verification.samples.size()));
  } else if (verdict == Verdict::kFailed) {
    lines.emplace_back("The results differ.");
  } else {
    lines.emplace_back(verification.gaps.empty()
                           ? "Not verified: no sample had both a reference and a run to compare with it."
                           : "Not verified.");
  }
  return Join(lines, "\n");
}

std::string ToJson(const Verification& verification) {
  const auto& [pieces, identical, agreeing, branches] = verification.coverage;
  Json json = {
      {"verdict", Word(verification.verdict())},
      {"coverage", {{"pieces", pieces}, {"identical", identical}, {"agreeing", agreeing}, {"branches", branches}}},
      {"divergence", nullptr},
      {"unseen", verification.unseen},
      {"faults", verification.faults},
      {"gaps", verification.gaps},
      {"notes", verification.notes},
      {"saved_failure", verification.saved_failure},
      {"samples", Json::array()}};
  if (verification.divergence) {
    const auto& [value, node, rules, mismatch, inputs] = *verification.divergence;
    json["divergence"] = {
        {"value", value}, {"node", node}, {"rules", rules}, {"mismatch", mismatch}, {"inputs", inputs}};
  }
  for (const SampleCheck& sample : verification.samples) json["samples"].push_back(SampleJson(sample));
  // Names in a model need not be UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace opexpand
