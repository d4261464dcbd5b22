// The inputs that a backend runs the whole model on, with what the original gives for them.
#pragma once

#include "opexpand/backends/exam.h"
#include "opexpand/backends/reference.h"
#include "opexpand/measure/sample_source.h"

namespace opexpand::inline internal {

struct Samples {
  std::vector<Feeds> inputs;
  Results expected;
  std::vector<SampleKind> kinds;
  Chances chances;
  std::string reference;
  Strings notes;
};

// The given samples and made-up ones. Throws if the backend runs models, but nothing says what this one gives.
Samples ChooseSamples(const Subject& original, const Model& prepared, const VerifyOptions& options,
                      const Backend& backend, const Runtimes& runtimes);

}  // namespace opexpand::inline internal
