#include "opexpand/emitter/value.h"

#include "opexpand/emitter/emitter.h"

namespace opexpand {

Emitter& Value::emitter() const {
  if (!present()) Decline("uses an absent value");
  return *emitter_;
}

const Abstract& Value::abstract() const { return emitter().AbstractOf(*this); }

DType Value::dtype() const {
  if (abstract().dtype == DType::kUnknown) Decline("needs the dtype of {}", emitter_->Describe(*this));
  return abstract().dtype;
}

int64_t Value::rank() const {
  if (!shape().has_rank()) Decline("needs the rank of {}", emitter_->Describe(*this));
  return shape().rank();
}

const Dim& Value::dim(int64_t axis) const { return shape()[NormalizeAxis(axis, rank())]; }

int64_t Value::static_size(int64_t axis) const {
  if (!dim(axis).is_static()) {
    Decline("needs a fixed size on axis {} of {}, which is {}", axis, emitter_->Describe(*this), abstract());
  }
  return dim(axis).size();
}

Value Value::size(int64_t axis) const {
  Emitter& e = emitter();
  if (shape().has_rank() && dim(axis).is_static()) return e.Cast(dim(axis).size(), DType::kInt64);
  return e.Gather(e.ShapeOf(*this), shape().has_rank() ? NormalizeAxis(axis, rank()) : axis);
}

const Tensor& Value::constant() const {
  if (!abstract().constant) Decline("needs {} to be a constant", emitter_->Describe(*this));
  return abstract().constant;
}

Ints Value::ints() const {
  std::optional<Ints> known = abstract().ints();
  return known ? *std::move(known) : constant().ToInts();
}

double Value::number() const {
  if (constant().element_count() != 1) ThrowInvalid("{} is {}, not one number", emitter_->Describe(*this), abstract());
  return constant().DoubleAt(0);
}

Value EmitBinary(std::string_view op, Operand a, Operand b) {
  return (a.kind == Operand::Kind::kValue ? a : b).value.emitter().Emit(op, {a, b});
}

Value operator-(Value x) { return x.emitter().Emit("Neg", {x}); }
Value operator!(Value x) { return x.emitter().Emit("Not", {x}); }

}  // namespace opexpand
