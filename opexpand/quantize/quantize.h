// Quantises a float model that has been rewritten for a target.
#pragma once

#include "opexpand/quantize/report.h"
#include "opexpand/quantize/sample_set.h"
#include "opexpand/target/target.h"

namespace opexpand::inline internal {

struct QuantizedModel {
  Model model;
  QuantizationReport report;
};

// The least opset that can spell the result. Throws if the target has no scheme, or none for that mode.
int OpsetToQuantize(const Target& target, Quantization mode);

// `original` is what the result is measured against, and has the same inputs and outputs.
QuantizedModel Quantize(const Model& original, const Model& rewritten, const Target& target, Quantization mode,
                        const SampleSet& samples, const Lab& lab);

}  // namespace opexpand::inline internal
