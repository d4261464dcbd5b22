// Checks what surgery has made against the files that it started from. They run as a user's script would run them: on
// a normalised frame, once for each row, and one after the other.
#pragma once

#include <optional>

#include "opexpand/surgery/batch.h"
#include "opexpand/surgery/join.h"
#include "opexpand/surgery/pixels.h"
#include "opexpand/verify/verify.h"

namespace opexpand::inline internal {

struct SurgerySource {
  Model model;
  std::string path;  // Empty if no file holds just this model.
  Feeds frozen_inputs;
};

struct Surgery {
  SurgerySource first;
  bool is_cut = false;  // Then the first is only a part of its file.
  std::optional<SurgerySource> second;
  Junction junction;
  std::optional<RowAxes> rows;
  std::vector<PixelSteps> pixels;
  SurgerySource result;  // With a node for each step.
};

// Adds a fault, a gap or a note to the verification. Of the options, ONNX Runtime's and the first samples count.
void CheckSurgery(const Surgery& surgery, const Context& context, const VerifyOptions& options,
                  Verification& verification);

}  // namespace opexpand::inline internal
