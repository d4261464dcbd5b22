#include "opexpand/toolkit/comparison.h"

#include <filesystem>

#include "opexpand/toolkit/preparation.h"
#include "opexpand/toolkit/toolkit.h"

namespace opexpand {
namespace {

// The report tells of any others that don't.
void CheckThatOneFits(const std::vector<Sample>& samples, const Model& model) {
  for (const Sample& sample : samples) {
    try {
      return WithContext([&] { return sample.label; }, [&] { CheckInputs(model, sample.inputs); });
    } catch (const Error&) {
      if (&sample == &samples.back()) throw;
    }
  }
}

// An original that is to be the reference must be a valid model, though not one that opexpand can handle.
void RefuseInvalid(const Subject& original, const Toolkit& toolkit) {
  try {
    NamingFile(original.path, [&] { toolkit.Inferred(original.model); });
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInvalid) throw;
  }
}

}  // namespace

VerifyOptions internal::MakeVerifyOptions(const ComparisonRequest& request, const Model& model) {
  for (const std::string& library : request.ort_ops) {
    if (!std::filesystem::is_regular_file(library)) ThrowInvalid("--ort-ops {}: no such file", library);
  }
  VerifyOptions options = {.samples = request.samples,
                           .rtol = request.rtol,
                           .atol = request.atol,
                           .ort_op_libraries = request.ort_ops,
                           .isolate_ort = request.isolate_ort};
  if (!request.inputs.empty()) {
    for (Sample& sample : ReadSamples(model.graph, request.inputs)) options.samples.push_back(std::move(sample));
  }
  CheckThatOneFits(options.samples, model);
  return options;
}

Verification Toolkit::VerifyModels(const Subject& original, const Subject& rewritten,
                                   const VerifyRequest& request) const {
  VerifyOptions options = MakeVerifyOptions(request.comparison, rewritten.model);
  if (options.samples.empty() || options.samples[0].expected.empty()) RefuseInvalid(original, *this);
  Model bounded = rewritten.model;
  options.sizes = BoundAndGetSizes(bounded, request.dims);
  return Verify(original, {bounded, rewritten.path}, options);
}

}  // namespace opexpand
