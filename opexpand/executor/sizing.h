// What a plan leaves open, and how that follows from a run's inputs.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "opexpand/executor/plan_cache.h"
#include "opexpand/executor/size_equations.h"
#include "opexpand/infer/expander_infer.h"
#include "opexpand/infer/window.h"
#include "opexpand/kernels/kernel.h"

namespace opexpand::inline internal {

using SlotId = int;
using SlotIds = std::vector<SlotId>;
inline constexpr SlotId kNoSlot = -1;

// All that is known of some values before a run. Values of which the same is known share a slot.
struct SizeSlot {
  Abstract abstract;  // Its shape is that of `sizes`.
  Sizes sizes;
  bool is_number = false;                        // It is small and no constant, and its contents follow from sizes.
  std::optional<std::vector<SizeSum>> formulas;  // Of a number's elements, if all have one.

  bool is_fixed() const { return !is_number && abstract.shape.is_static(); }
  bool has_contents() const { return is_number || abstract.constant; }
};

// An op of the prepared graph, on slots.
struct SlotCall {
  const Operation* op = nullptr;
  SlotIds inputs;
  SlotIds outputs;
};

struct SizeProgram {
  // A call whose results no formula gives, or that may be invalid for some sizes.
  struct Question {
    SlotCall call;
    const PreparedKernel* kernel;  // Set if its results are numbers.
    std::optional<Window> window;  // Set if only the count of its windows is open, which needs no inference.
  };

  std::deque<SizeSlot> slots;
  size_t unknown_count = 0;
  // An unknown first stands alone as a size of one of these, which gives it its value.
  std::vector<std::pair<ValueId, SlotId>> inputs;
  std::vector<Question> questions;
  SizeEquations equations;
  std::vector<std::pair<int, Size>> rooms;  // Unknowns that are RoomFor() a length.
};

// A program's unknowns and slots, for the inputs of one run.
class Sizing {
 public:
  explicit Sizing(const SizeProgram& program) : program_(&program), unknowns_(program.unknown_count) {}
  // It has no numbers.
  Sizing(const SizeProgram& program, Unknowns unknowns) : program_(&program), unknowns_(std::move(unknowns)) {}
  // Nullopt if the program does not hold for these inputs, as for invalid ones.
  static std::optional<Sizing> Of(const SizeProgram& program, const Frame& frame, const ExpanderInfer& infer);

  const Unknowns& unknowns() const { return unknowns_; }
  // Its shape is static. Only one thread at a time may ask.
  const Abstract& operator[](SlotId slot) const;
  // Without `with_outputs`, those only tell that they are present.
  Call CallOf(const SlotCall& call, bool with_outputs = true) const;

  // While the program grows.
  void AddUnknown(int64_t value) { unknowns_.push_back(value); }
  void SetNumber(SlotId slot, Tensor contents) { known_[slot] = Abstract::Of(std::move(contents)); }

 private:
  bool Bind(SlotId slot, DType dtype, const Ints& sizes);
  bool Answer(const SizeProgram::Question& question, const ExpanderInfer& infer);

  const SizeProgram* program_;
  Unknowns unknowns_;  // 0 until it has a value.
  mutable std::map<SlotId, Abstract> known_;
};

// The call's results if its operands settle them, and they are small enough to be kept with a plan.
std::optional<std::vector<Tensor>> FoldInPlan(Call call, const Abstracts& results, const PreparedKernel& kernel);

}  // namespace opexpand::inline internal
