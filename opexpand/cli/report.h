// Tells what a rewrite did or would do: as a table for people, and as JSON for scripts.
#pragma once

#include <string>
#include <vector>

#include "opexpand/toolkit/assessment.h"

namespace opexpand::cli {

// A row for each finding, then why each blocked one is blocked.
void PrintFindings(const std::vector<Finding>& findings, bool with_reasons);
void PrintFusions(const std::vector<Fusion>& fusions);

// For `check --json`.
std::string AssessmentJson(const Assessment& assessment, const Target& target, const Strings& notes);
// For `rewrite --report`.
std::string RewriteJson(const Rewritten& rewritten, const Target& target, const RuleRegistry& rules);

}  // namespace opexpand::cli
