#include "opexpand/toolkit/comparison.h"

#include <filesystem>

#include "opexpand/toolkit/input_files.h"
#include "opexpand/toolkit/numbers.h"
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

std::vector<Sample> internal::GivenSamples(const ComparisonRequest& request, const Model& model) {
  std::vector<Sample> samples = request.samples;
  if (!request.inputs.empty()) std::ranges::move(ReadSamples(model.graph, request.inputs), std::back_inserter(samples));
  if (!request.values.empty()) samples.push_back(SampleOf(request.values));
  CheckThatOneFits(samples, model);
  return samples;
}

ComparisonRequest internal::WithSamples(ComparisonRequest request, std::vector<Sample> samples) {
  request.inputs.clear();
  request.values.clear();
  request.samples = std::move(samples);
  return request;
}

Sample internal::SampleOf(const std::vector<InputValue>& values) {
  Sample sample = {.label = "the given inputs"};
  for (const auto& [name, tensor, file] : values) {
    if (!tensor && !file) ThrowInvalid("-i takes NAME=FILE, not '{}'", name);
    if (!sample.inputs.emplace(name, tensor ? tensor : ReadTensor(*file).tensor).second) {
      ThrowInvalid("-i: '{}' is given twice", name);
    }
  }
  return sample;
}

VerifyOptions internal::MakeVerifyOptions(const ComparisonRequest& request, const Model& model) {
  for (const std::string& library : request.ort_ops) {
    if (!std::filesystem::is_regular_file(library)) ThrowInvalid("--ort-ops {}: no such file", library);
  }
  return {.samples = GivenSamples(request, model),
          .rtol = request.rtol,
          .atol = request.atol,
          .ort_op_libraries = request.ort_ops,

          .ort_library = request.ort,
          .save_failure = request.save_failure};
}

Verification Toolkit::VerifyModels(const Subject& original, const Subject& rewritten,
                                   const VerifyRequest& request) const {
  VerifyOptions options = MakeVerifyOptions(request.comparison, rewritten.model);
  if (options.samples.empty() || options.samples[0].expected.empty()) RefuseInvalid(original, *this);
  options.progress = request.observer.progress;
  InputFiles files(*this, original);
  files.AddModel(rewritten);
  files.Add(request.comparison);
  files.ProtectFromFailure(request.comparison.save_failure);
  Model bounded = rewritten.model;
  options.sizes = BoundAndGetSizes(bounded, request.dims);
  Verification verification = Verify(original, {bounded, rewritten.path}, options);
  if (const auto arithmetic = ArithmeticOf(original.model, rewritten.model, request, *this))
    AddToVerdict(*arithmetic, verification);
  return verification;
}

}  // namespace opexpand
