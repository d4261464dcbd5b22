// Makes an input take a camera's frame: bytes, with the channels last.
#pragma once

#include <string>
#include <vector>

#include "opexpand/expander/context.h"
#include "opexpand/ir/model.h"
#include "opexpand/surgery/request.h"
#include "opexpand/target/target.h"

namespace opexpand::inline internal {

// How the old input follows from the frame: its channels are reversed if `bgr`, normalised, and moved to their axis.
struct PixelSteps {
  std::string input;
  int64_t channel_axis;
  std::vector<double> mean;  // Both for each channel.
  std::vector<double> std_dev;
  bool bgr;
  DType frame_type = DType::kUInt8;  // Or float32, for a target that takes no bytes.
};

// Fixes the number of channels if it is dynamic. Throws if the input is no image, or the request does not suit it.
PixelSteps PlanPixels(Model& model, const std::string& input, const SurgeryRequest& request, const Target& target,
                      const Context& context);

// With a node for each step.
void TakePixelsPlainly(Graph& graph, const PixelSteps& steps, const Context& context);

// With no node for a step that the first layers can take over exactly.
void TakePixels(Graph& graph, PixelSteps steps, const Context& context);

}  // namespace opexpand::inline internal
