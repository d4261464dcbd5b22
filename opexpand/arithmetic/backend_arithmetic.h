// Fits a model to a backend that computes in float16, whatever the file says.
#pragma once

#include "opexpand/arithmetic/remedies.h"
#include "opexpand/surgery/blocked_nodes.h"

namespace opexpand::inline internal {

// What is known of a model once it has been remedied.
struct ArithmeticOutlook {
  ArithmeticReport report;
  std::vector<Sample> samples;
  // The nodes that no spelling can save: those that read or give what was seen to overflow, or a long table's indices.
  Labels hopeless;
};

ArithmeticOutlook OutlookOf(const Remedied& remedied, const Context& context);

// Runs the rewritten model with each op rounded, beside itself in float32. `on_cpu` are nodes that it leaves as they
// are.
ArithmeticReport CheckArithmetic(const Model& rewritten, const Target& target, const ArithmeticOutlook& outlook,
                                 const Labels& on_cpu, const Lab& lab);

}  // namespace opexpand::inline internal
