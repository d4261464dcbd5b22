// Changes a model's interface as a request asks.
#pragma once

#include <optional>

#include "opexpand/arithmetic/backend_arithmetic.h"
#include "opexpand/ir/error.h"
#include "opexpand/toolkit/requests.h"
#include "opexpand/toolkit/toolkit.h"

namespace opexpand::inline internal {

struct Surgery;

struct PreparedModel {
  Model model;
  // To verify against: the values of the inputs that became constants, or the part of the original that a cut left.
  Feeds frozen_inputs;
  std::optional<Model> cut_original;
  std::vector<KeptWide> kept_wide;
  std::vector<Fusion> fusions;
  std::optional<ArithmeticReport> conversion;
  std::optional<ArithmeticOutlook> outlook;  // If the target computes in float16.
  // If there was any, `cut_original` is the model with its new interface, and nothing folded.
  std::shared_ptr<const Surgery> surgery;
};

// Also fits its numbers to the types that it is converted to, and to those that the target computes in.
PreparedModel Prepare(const Model& original, const ModelPreparation& preparation, const Target& target,
                      const RewriteOptions& options, const Lab& lab);

// Fixes or bounds the model's dims.
void ApplyDims(Model& model, const NamedBounds& dims);
// For making up inputs: leaves the model's dims dynamic, and returns the sizes that were fixed.
DimSizes BoundAndGetSizes(Model& model, const NamedBounds& dims);

// Returns body(). An error names the file, if there is one.
template <class Body>
decltype(auto) NamingFile(const std::string& path, const Body& body) {
  return path.empty() ? body() : WithContext([&] { return path; }, body);
}

}  // namespace opexpand::inline internal
