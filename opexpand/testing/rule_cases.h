// Turns the samples of an op's rules into models and inputs for the rule tester.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "opexpand/expander/rule.h"
#include "opexpand/measure/samples.h"
#include "opexpand/measure/value_kinds.h"

namespace opexpand::inline internal {

// A sample, with one dtype in the place of T. See Rule::Sample.
class TypedSample {
 public:
  // Throws if the text is not a sample of the op.
  TypedSample(std::string sample, const OpSignature& op, DType dtype, const OpRegistry& ops);

  // The same sample in another dtype.
  TypedSample As(DType dtype) const { return {sample_, *op_, dtype, *ops_}; }

  DType dtype() const { return dtype_; }
  const Model& model() const { return model_; }
  // With any functions that follow the graph, which define the op for the reference alone.
  const std::string& text() const { return text_; }
  // Whether the dtype holds the values that the sample states.
  bool HoldsStatedValues() const;

  // Sizes for the named dims: each is 1; each has a size of its own; and one at a time is 0.
  std::vector<DimSizes> Sizes() const;
  // The same arguments give the same values. Only the first float input that is not stated gets the magnitude.
  Feeds Inputs(const DimSizes& sizes, ValueKind magnitude = ValueKind::kPlain) const;
  // No tensor if the sample does not state that output.
  Tensor StatedOutput(const std::string& name, DType dtype) const;
  bool StatesOutputs() const;

 private:
  std::string sample_;
  const OpSignature* op_;
  const OpRegistry* ops_;
  DType dtype_;
  std::map<std::string, std::string> stated_;
  std::string text_;
  Model model_;
};

// Those of all the op's rules or, if there are none, one with inputs of one shape and default attributes.
Strings SamplesOf(std::string_view op, const RuleRegistry& rules);

// The dtypes to put in the place of T; only float32 if the sample has no T.
std::vector<DType> DTypesToTry(const std::string& sample, const OpSignature& op, const OpRegistry& ops);

// The model in ONNX text, with its inputs in comments.
std::string CaseText(const TypedSample& sample, const Feeds& inputs);

}  // namespace opexpand::inline internal
