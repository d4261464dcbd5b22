#include "opexpand/python/rule_frame.h"

#include <atomic>

namespace opexpand::python {
namespace {

thread_local const RuleFrame* current = nullptr;
std::atomic<int64_t> frames_so_far = 0;

struct HeldValue {
  int64_t frame;
  Value value;
};

bool IsValue(const Object& object) { return PyObject_IsInstance(object.get(), Bridge("Value").get()) == 1; }

Emitter& CurrentEmitter() { return RuleFrame::EmitterOf(current != nullptr ? current->serial() : 0); }

}  // namespace

RuleFrame::RuleFrame(Emitter& emitter)
    : emitter_(emitter), serial_(++frames_so_far), outer_(std::exchange(current, this)) {}

RuleFrame::~RuleFrame() { current = outer_; }

Emitter& RuleFrame::EmitterOf(int64_t serial) {
  if (current != nullptr && current->serial_ == serial) return current->emitter_;
  PyErr_SetString(PyExc_RuntimeError,
                  "a Value or an Emitter can be used only by the call of the rule that it was given to, on its thread");
  ThrowPythonError();
}

Value Conversion<Value>::From(const Object& object) {
  if (object.is_none()) return {};
  if (!IsValue(object)) ThrowTypeError("a Value", object);
  const auto held = FromPython<std::shared_ptr<HeldValue>>(object.Attr("_handle"));
  RuleFrame::EmitterOf(held->frame);
  return held->value;
}

Object Conversion<Value>::To(const Value& value) {
  if (!value.present()) return Object::Borrowed(Py_None);
  return Invoke(Bridge("Value"), std::make_shared<HeldValue>(current->serial(), value), current->serial());
}

Values Conversion<Values>::From(const Object& object) {
  if (IsValue(object)) return FromPython<Value>(object);
  if (!PyList_Check(object.get()) && !PyTuple_Check(object.get())) ThrowTypeError("a Value, or a list of them", object);
  const auto values = FromPython<std::vector<Value>>(object);
  return {values.begin(), values.end()};
}

Object Conversion<Values>::To(const Values& value) { return ToPython<std::vector<Value>>(value); }

Operand Conversion<Operand>::From(const Object& object) {
  if (object.is_none() || IsValue(object)) return FromPython<Value>(object);
  const Object plain = Invoke(Bridge("number_or_array"), object);
  if (PyBool_Check(plain.get())) return FromPython<bool>(plain);
  if (PyLong_Check(plain.get())) return FromPython<int64_t>(plain);
  if (PyFloat_Check(plain.get())) return FromPython<double>(plain);
  return CurrentEmitter().Constant(FromPython<Tensor>(plain));
}

IntList Conversion<IntList>::From(const Object& object) {
  if (IsValue(object)) return FromPython<Value>(object);
  IntList list;
  list.items = FromPython<std::vector<Operand>>(object);
  return list;
}

}  // namespace opexpand::python
