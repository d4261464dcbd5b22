// What `rewrite` does for --quantize.
#pragma once

#include "opexpand/quantize/quantize.h"
#include "opexpand/toolkit/preparation.h"

namespace opexpand::inline internal {

struct QuantizedPreparation {
  // Its model is the quantised one, which is also what the result is then verified against.
  PreparedModel prepared;
  QuantizationReport report;
  Rewritten lowering;           // What was decided on the way there; without its model.
  std::vector<Sample> samples;  // Some that were held out.
};

QuantizedPreparation PrepareQuantized(const Model& original, const RewriteRequest& request, const Target& target,
                                      RewriteOptions options, const Toolkit& toolkit);

}  // namespace opexpand::inline internal
