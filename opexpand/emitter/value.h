// The handle to a value under construction, and the operators that emit nodes.
#pragma once

#include <concepts>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "opexpand/ir/error.h"
#include "opexpand/ir/graph.h"

namespace opexpand {

class Emitter;

// Gives up on the rule that is running, with the reason. The driver tries the next one.
template <class... Args>
[[noreturn]] void Decline(fmt::format_string<Args...> pattern, Args&&... args) {
  ThrowUnsupported(pattern, std::forward<Args>(args)...);
}

// An accessor that needs what is not known declines, so a rule need not check first.
class Value {
 public:
  // An absent optional input or output.
  Value() = default;

  bool present() const { return emitter_ != nullptr; }
  Emitter& emitter() const;
  const Abstract& abstract() const;

  DType dtype() const;
  const Shape& shape() const { return abstract().shape; }
  int64_t rank() const;
  // In these, a negative axis counts from the end.
  const Dim& dim(int64_t axis) const;
  int64_t static_size(int64_t axis) const;
  // An int64 scalar: a constant if the dim is static, and otherwise computed at run time.
  Value size(int64_t axis) const;

  bool is_constant() const { return present() && abstract().constant; }
  const Tensor& constant() const;
  // The contents of an integer constant, such as axes.
  Ints ints() const;
  // The only element of a constant.
  double number() const;

  bool SameAs(Value other) const { return emitter_ == other.emitter_ && scope_ == other.scope_ && id_ == other.id_; }

 private:
  friend class Emitter;
  Value(Emitter* emitter, int scope, ValueId id) : emitter_(emitter), scope_(scope), id_(id) {}

  Emitter* emitter_ = nullptr;
  int scope_ = 0;
  ValueId id_ = kNoValue;
};

// A rule with one output may return the Value itself.
class Values : public std::vector<Value> {
 public:
  using std::vector<Value>::vector;
  Values(Value value) : std::vector<Value>{value} {}
};

// A Value, or a C++ scalar that becomes a constant of the type that the op's signature asks for.
struct Operand {
  enum class Kind { kValue, kBool, kInteger, kFloat };

  Operand() = default;
  Operand(Value tensor) : value(tensor) {}
  template <std::integral T>
  Operand(T scalar)
      : kind(std::same_as<T, bool> ? Kind::kBool : Kind::kInteger), integer(static_cast<int64_t>(scalar)) {}
  template <std::floating_point T>
  Operand(T scalar) : kind(Kind::kFloat), real(scalar) {}

  Kind kind = Kind::kValue;
  Value value;
  int64_t integer = 0;
  double real = 0;
};

// An int64 vector, such as a shape, from integers, scalar Values and vector Values, which are spliced in:
// {x.size(0), heads, e.ShapeOf(x, 2)}.
struct IntList {
  IntList() = default;
  IntList(std::initializer_list<Operand> list) : items(list) {}
  IntList(const Ints& ints) : items(ints.begin(), ints.end()) {}
  IntList(const Values& values) : items(values.begin(), values.end()) {}
  IntList(Value vector) : items{vector} {}

  IntList& operator+=(const IntList& more) {
    items.insert(items.end(), more.items.begin(), more.items.end());
    return *this;
  }
  friend IntList operator+(IntList a, const IntList& b) { return a += b; }

  std::vector<Operand> items;
};

template <class A, class B>
concept ValueOperands = std::convertible_to<A, Operand> && std::convertible_to<B, Operand> &&
                        !(std::is_arithmetic_v<A> && std::is_arithmetic_v<B>);

// Emits through the emitter of whichever operand is a Value.
Value EmitBinary(std::string_view op, Operand a, Operand b);

Value operator-(Value x);
Value operator!(Value x);

// Each is the ONNX op: / truncates on integers, and % has the divisor's sign. && and || evaluate both sides.
// clang-format off
template <class A, class B> requires ValueOperands<A, B> Value operator+(A a, B b) { return EmitBinary("Add", a, b); }
template <class A, class B> requires ValueOperands<A, B> Value operator-(A a, B b) { return EmitBinary("Sub", a, b); }
template <class A, class B> requires ValueOperands<A, B> Value operator*(A a, B b) { return EmitBinary("Mul", a, b); }
template <class A, class B> requires ValueOperands<A, B> Value operator/(A a, B b) { return EmitBinary("Div", a, b); }
template <class A, class B> requires ValueOperands<A, B> Value operator%(A a, B b) { return EmitBinary("Mod", a, b); }
template <class A, class B> requires ValueOperands<A, B> Value operator&&(A a, B b) { return EmitBinary("And", a, b); }
template <class A, class B> requires ValueOperands<A, B> Value operator||(A a, B b) { return EmitBinary("Or", a, b); }
template <class A, class B> requires ValueOperands<A, B> Value operator<(A a, B b) { return EmitBinary("Less", a, b); }
template <class A, class B> requires ValueOperands<A, B> Value operator>(A a, B b) { return EmitBinary("Less", b, a); }
template <class A, class B> requires ValueOperands<A, B> Value operator<=(A a, B b) {
  return EmitBinary("LessOrEqual", a, b);
}
template <class A, class B> requires ValueOperands<A, B> Value operator>=(A a, B b) { return b <= a; }
template <class A, class B> requires ValueOperands<A, B> Value operator==(A a, B b) {
  return EmitBinary("Equal", a, b);
}
template <class A, class B> requires ValueOperands<A, B> Value operator!=(A a, B b) { return !(a == b); }
// clang-format on

}  // namespace opexpand
