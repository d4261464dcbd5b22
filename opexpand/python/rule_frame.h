// What a rule or a pattern in Python may use while it runs. A Value that outlives its rule is an error, and no crash.
#pragma once

#include "opexpand/emitter/emitter.h"
#include "opexpand/python/conversion.h"

namespace opexpand::python {

// Makes the emitter this thread's current one, until it is destroyed.
class RuleFrame {
 public:
  explicit RuleFrame(Emitter& emitter);
  RuleFrame(const RuleFrame&) = delete;
  RuleFrame& operator=(const RuleFrame&) = delete;
  ~RuleFrame();

  int64_t serial() const { return serial_; }
  // Raises RuntimeError unless the current frame has this number.
  static Emitter& EmitterOf(int64_t serial);

 private:
  Emitter& emitter_;
  int64_t serial_;
  const RuleFrame* outer_;
};

// None is an absent one.
OPEXPAND_CONVERTS(Value);
// Or one Value.
OPEXPAND_CONVERTS(Values);

// A Value, None, a number or an array.
template <>
struct Conversion<Operand> {
  static Operand From(const Object& object);
};

// Or a Value that is a vector.
template <>
struct Conversion<IntList> {
  static IntList From(const Object& object);
};

// The emitter of a frame, by its number.
template <>
struct Conversion<Emitter*> {
  static Emitter* From(const Object& object) { return &RuleFrame::EmitterOf(FromPython<int64_t>(object)); }
};

}  // namespace opexpand::python
