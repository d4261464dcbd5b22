// What the commands do about the arithmetic that a result will be computed in.
#pragma once

#include "opexpand/toolkit/preparation.h"

namespace opexpand::inline internal {

// It borrows the toolkit and the request.
Lab MakeLab(const Toolkit& toolkit, const CheckRequest& request);
// It runs no model.
Lab DryLab(const Toolkit& toolkit);

// Nullopt if nothing is computed in narrower floats than the original's. With a chain, the result is its parts, joined.
std::optional<ArithmeticReport> ArithmeticOf(const PreparedModel& prepared, const Model& result, const Chain* chain,
                                             const Target& target, const Lab& lab);

// Makes the faults of the report's arithmetic warnings, or throws them. What is verified keeps them for the verdict.
void ActOnArithmetic(RewriteReport& report, const RewriteRequest& request);
void AddToVerdict(const ArithmeticReport& report, Verification& verification);

// For two models from anywhere: what the other's 16-bit floats, or the target's, do to its results.
std::optional<ArithmeticReport> ArithmeticOf(const Model& original, const Model& other, const VerifyRequest& request,
                                             const Toolkit& toolkit);

}  // namespace opexpand::inline internal
