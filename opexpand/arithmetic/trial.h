// Compares a graph in narrow floats with the same in wide ones, and finds the node that spoils an output.
#pragma once

#include "opexpand/arithmetic/observe.h"
#include "opexpand/precision/report.h"

namespace opexpand::inline internal {

struct Mishap {
  enum class Kind {
    kTipped,  // A decision on values that agree went the other way, as it may after any rounding.
    kDrift,
    kLostDigits,
    kOverflow,
  };

  Kind kind = Kind::kDrift;
  NodeId node = kNoNode;  // Of the reference. None if an input is to blame.
  ValueId value = kNoValue;
  size_t sample = 0;
  std::string text;
  double snr_db = 0;  // Of the output.
};

struct TrialResult {
  int64_t samples = 0;
  std::optional<double> snr_db;
  std::vector<Mishap> mishaps;  // One for each output that is under `bar_db`, on each sample.
  std::string why_none;
};

// `watched` is what the reference, which is inferred, gave on the samples. Values of the two correspond by name.
TrialResult RunTrial(const Graph& reference, const std::vector<Sample>& samples, const std::vector<Watched>& watched,
                     const Model& tested, double bar_db, const Lab& lab);

// Fills in all but the remedies and the assumption. Seeded samples may be no fair inputs, so they refuse a result only
// if every one overflows.
void JudgeTrial(const TrialResult& result, bool are_given, double min_snr_db, ArithmeticReport& report);

}  // namespace opexpand::inline internal
