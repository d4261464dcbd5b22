#include "opexpand/executor/sizing.h"

#include <algorithm>
#include <utility>

#include "opexpand/executor/growth.h"
#include "opexpand/expander/fold.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {

std::optional<Sizing> Sizing::Of(const SizeProgram& program, const Frame& frame, const ExpanderInfer& infer) {
  Sizing sizing(program);
  try {
    for (const auto& [value, slot] : program.inputs) {
      if (!sizing.Bind(slot, frame[value].dtype(), frame[value].sizes())) return std::nullopt;
      if (program.slots[slot].is_number) sizing.SetNumber(slot, Assumption::CopyOf(frame[value]));
    }
    for (const SizeProgram::Question& question : program.questions) {
      if (!sizing.Answer(question, infer)) return std::nullopt;
    }
    for (const auto& [a, b] : program.equations) {
      if (a.At(sizing.unknowns_) != b.At(sizing.unknowns_)) return std::nullopt;
    }
  } catch (const Error&) {
    // Planning anew finds the fault again, if there is one, and can name its node.
    return std::nullopt;
  }
  for (const auto& [room, length] : program.rooms) sizing.unknowns_[room] = RoomFor(length.At(sizing.unknowns_));
  return sizing;
}

const Abstract& Sizing::operator[](SlotId slot) const {
  if (const auto known = known_.find(slot); known != known_.end()) return known->second;
  const SizeSlot& source = program_->slots[slot];
  if (source.is_fixed()) return source.abstract;
  const DType dtype = source.abstract.dtype;
  const Ints sizes = ValuesOf(source.sizes, unknowns_);
  if (!source.formulas) return known_[slot] = {dtype, Shape::OfSizes(sizes)};
  Ints elements;
  for (const SizeSum& formula : *source.formulas) elements.push_back(formula.At(unknowns_));
  return known_[slot] = Abstract::Of(Tensor::FromInts(dtype, sizes, elements));
}

Call Sizing::CallOf(const SlotCall& call, bool with_outputs) const {
  static const Abstract kPresent;
  Call result = {*call.op};
  result.inputs.reserve(call.inputs.size());
  for (const SlotId slot : call.inputs) result.inputs.push_back(slot == kNoSlot ? nullptr : &(*this)[slot]);
  for (const SlotId slot : call.outputs) {
    result.outputs.push_back(slot == kNoSlot ? nullptr : with_outputs ? &(*this)[slot] : &kPresent);
  }
  return result;
}

bool Sizing::Bind(SlotId slot, DType dtype, const Ints& sizes) {
  const SizeSlot& expected = program_->slots[slot];
  return dtype == expected.abstract.dtype &&
         std::ranges::equal(expected.sizes, sizes, [&](const Size& size, int64_t actual) {
           if (size.is_unknown() && unknowns_[size.unknowns()[0]] == 0)
             return (unknowns_[size.unknowns()[0]] = actual) >= 2;
           return size.At(unknowns_) == actual;
         });
}

bool Sizing::Answer(const SizeProgram::Question& question, const ExpanderInfer& infer) {
  if (const std::optional<Window>& window = question.window) {
    const SizeSlot& result = program_->slots[question.call.outputs[0]];
    Ints sizes = ValuesOf(program_->slots[question.call.inputs[0]].sizes, unknowns_);
    sizes[1] = result.sizes[1].factor();
    for (int64_t axis = 0; axis < window->rank(); ++axis)
      sizes[2 + axis] = window->OutputSize(axis, sizes[2 + axis]).size();
    return Bind(question.call.outputs[0], result.abstract.dtype, sizes);
  }
  const Call call = CallOf(question.call, false);
  const Abstracts results = infer.Infer(call);
  const SlotIds& outputs = question.call.outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] != kNoSlot && !Bind(outputs[i], results[i].dtype, results[i].shape.sizes())) return false;
  }
  if (question.kernel == nullptr) return true;
  std::optional<std::vector<Tensor>> numbers = FoldInPlan(call, results, *question.kernel);
  for (size_t i = 0; numbers && i < outputs.size(); ++i) {
    if (outputs[i] != kNoSlot) SetNumber(outputs[i], std::move((*numbers)[i]));
  }
  return numbers.has_value();
}

std::optional<std::vector<Tensor>> FoldInPlan(Call call, const Abstracts& results, const PreparedKernel& kernel) {
  constexpr int64_t kMostBytes = int64_t{256} * 1024;
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (call.HasOutput(i)) call.outputs[i] = &results[i];
  }
  return FoldCall(call, [&](const Call& known) { return EvaluatePrepared(known, kernel); }, kMostBytes);
}

}  // namespace opexpand::inline internal
