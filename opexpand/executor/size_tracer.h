// Writes a SizeProgram from the nodes of a stage, as they are for one run's inputs. Sizes of 0 and 1 stay fixed, since
// they change what an op means. A wrong guess does no harm: the program checks it for each later run.
#pragma once

#include <map>
#include <string>
#include <tuple>

#include "opexpand/executor/sizing.h"

namespace opexpand::inline internal {

class SizeTracer {
 public:
  SizeTracer(SizeProgram& program, const ExpanderInfer& infer) : program_(program), infer_(infer), example_(program) {}

  const Sizing& example() const { return example_; }

  SlotId AddConstant(const Abstract& constant);
  SlotId AddType(DType dtype, const Sizes& sizes);
  // `declared` tells which sizes may change, and which of those are equal.
  SlotId AddInput(ValueId value, const Tensor& tensor, const Shape& declared, bool is_number);
  // Its outputs only tell which are wanted. The result has their slots, and one `op` for all calls that are alike. It
  // is nullopt if their shapes depend on data. A call without a kernel is never folded, and floats that vary
  // with sizes only if they `are_parameters`.
  std::optional<SlotCall> AddCall(const SlotCall& call, const PreparedKernel& kernel, bool are_parameters = false);
  // The room that a cache of this length has.
  Size AddRoom(const Size& length);

 private:
  SlotId AddSlot(SizeSlot slot);
  Size AddUnknown(int64_t value);
  std::optional<SlotIds> Trace(SlotCall call, const PreparedKernel& kernel, bool has_contents, bool are_parameters);
  Abstracts InferFormulas(const Call& call) const;
  // Clears `is_exact` unless the formulas give all of them.
  Sizes SizesFor(const Abstract& formulas, const Ints& actual, const Sizes& of_operand, bool& is_exact);
  SlotId AddNumber(const Abstract& formulas, Tensor contents, bool& is_exact);
  // Of a Conv whose channels and weights are of fixed sizes.
  std::optional<Window> WindowOf(const SlotCall& call) const;
  // Returns whether the call is then valid for all sizes.
  bool AddEquations(const SlotCall& call);
  void EquateBroadcast(std::span<const Size> operand, std::span<const Size> result);
  void EquateRuns(const Sizes& from, const Sizes& to);

  SizeProgram& program_;
  const ExpanderInfer& infer_;
  Sizing example_;
  std::map<std::pair<DType, Sizes>, SlotId> types_;
  std::map<std::tuple<DType, Ints, std::string>, SlotId> constants_;
  std::map<std::tuple<DType, Ints, std::vector<SizeSum>>, SlotId> numbers_;
  std::map<std::pair<std::string, int64_t>, Size> of_declared_;
  std::map<std::pair<Ints, Ints>, Sizes> of_shapes_;  // With the axes that may change.
  std::map<SizeSum, Size> of_sums_;
  std::map<Size, Size> of_lengths_;
  std::map<std::tuple<const OpSignature*, SlotIds, SlotIds, bool>, std::vector<SlotCall>> calls_;
};

}  // namespace opexpand::inline internal
