#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "opexpand/loops/layout.h"
#include "opexpand/loops/tiles/loops.h"

namespace opexpand::tiles {
namespace {

template <class T>
constexpr bool kIsFloat = std::is_floating_point_v<T>;

// Integers wrap around by computing in 64 unsigned bits.
template <class T>
auto Wrapping(T x) {
  return static_cast<std::conditional_t<kIsFloat<T>, T, uint64_t>>(x);
}

// A bool from a file may be any byte.
template <class T>
T Read(const LoopRow& row, int operand, int64_t i) {
  using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
  return static_cast<T>(static_cast<const Stored*>(row.in[operand])[i & row.mask[operand]]);
}

template <class T>
T Negate(T x) {
  return static_cast<T>(-Wrapping(x));
}

template <class T>
void CheckDivisor(T dividend, T divisor) {
  if (divisor == 0) ThrowInvalid("the integer {} is divided by zero", +dividend);
}

template <class T>
T Divide(T a, T b) {
  if constexpr (!kIsFloat<T>) {
    CheckDivisor(a, b);
    if (std::is_signed_v<T> && b == T(-1)) return Negate(a);
  }
  return a / b;
}

// With the sign of a.
template <class T>
T Remainder(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return std::fmod(a, b);
  } else {
    CheckDivisor(a, b);
    return std::is_signed_v<T> && b == T(-1) ? 0 : a % b;
  }
}

// With the sign of b.
template <class T>
T Modulo(T a, T b) {
  const T remainder = Remainder(a, b);
  return remainder != 0 && (remainder < T()) != (b < T()) ? remainder + b : remainder;
}

template <class T>
T Power(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    return std::pow(base, exponent);
  } else {
    auto factor = Wrapping(exponent < T() ? Divide<T>(1, base) : base);
    uint64_t result = 1;
    for (auto bits = Wrapping(exponent); bits != 0; bits >>= 1, factor *= factor) {
      if ((bits & 1) != 0) result *= factor;
    }
    return static_cast<T>(result);
  }
}

// clang-format off
template <class T> T Sum(T a, T b) { return static_cast<T>(Wrapping(a) + Wrapping(b)); }
template <class T> T Product(T a, T b) { return static_cast<T>(Wrapping(a) * Wrapping(b)); }
template <class T> T Larger(T a, T b) { return a < b || std::isnan(b) ? b : a; }
template <class T> T Smaller(T a, T b) { return b < a || std::isnan(b) ? b : a; }
template <class T> T ShiftLeft(T a, T b) { return b < 8 * sizeof(T) ? Wrapping(a) << b : 0; }
template <class T> T ShiftRight(T a, T b) { return b < 8 * sizeof(T) ? a >> b : 0; }
// clang-format on

template <class To, class From>
To Convert(From x) {
  if constexpr (kIsFloat<From> && !kIsFloat<To> && !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(x)) return 0;
    if (x <= static_cast<From>(Limits::min())) return Limits::min();
    if (x >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
}

template <class T, auto function>
void Unary(const LoopRow& shared) {
  const LoopRow row = shared;  // A copy, which the output can't alias.
  auto* const out = static_cast<decltype(function(T()))*>(row.out);
  for (int64_t i = 0; i < row.count; ++i) out[i] = function(Read<T>(row, 0, i));
}

template <class T, auto function>
void Binary(const LoopRow& shared) {
  const LoopRow row = shared;
  auto* const out = static_cast<decltype(function(T(), T()))*>(row.out);
  for (int64_t i = 0; i < row.count; ++i) out[i] = function(Read<T>(row, 0, i), Read<T>(row, 1, i));
}

template <class T>
void Where(const LoopRow& shared) {
  const LoopRow row = shared;
  T* const out = static_cast<T*>(row.out);
  for (int64_t i = 0; i < row.count; ++i) out[i] = Read<T>(row, Read<bool>(row, 0, i) ? 1 : 2, i);
}

template <class T>
void Copy(const LoopRow& row) {
  if (row.mask[0] == 0) {
    std::fill_n(static_cast<T*>(row.out), row.count, Read<T>(row, 0, 0));
  } else {
    std::memmove(row.out, row.in[0], row.count * sizeof(T));
  }
}

// Pairwise, which keeps the error of a sum small.
template <class T, auto combine>
T Fold(const LoopRow& row, int64_t begin, int64_t end) {
  if (end - begin > 64) {
    const int64_t middle = begin + (end - begin) / 2;
    return combine(Fold<T, combine>(row, begin, middle), Fold<T, combine>(row, middle, end));
  }
  T result = Read<T>(row, 0, begin);
  for (int64_t i = begin + 1; i < end; ++i) result = combine(result, Read<T>(row, 0, i));
  return result;
}

template <class T, auto combine>
void Reduce(const LoopRow& row) {
  *static_cast<T*>(row.out) = Fold<T, combine>(row, 0, row.count);
}

template <class T>
Loop FloatLoop(RegionOp op) {
  using enum RegionOp;
  switch (op) {
    case kAbs: return Unary<T, [](T x) { return std::abs(x); }>;
    case kRound: return Unary<T, [](T x) { return std::nearbyint(x); }>;
    case kFloor: return Unary<T, [](T x) { return std::floor(x); }>;
    case kSqrt: return Unary<T, [](T x) { return std::sqrt(x); }>;
    case kExp: return Unary<T, [](T x) { return std::exp(x); }>;
    case kLog: return Unary<T, [](T x) { return std::log(x); }>;
    case kErf: return Unary<T, [](T x) { return std::erf(x); }>;
    case kTanh: return Unary<T, [](T x) { return std::tanh(x); }>;
    case kSin: return Unary<T, [](T x) { return std::sin(x); }>;
    case kCos: return Unary<T, [](T x) { return std::cos(x); }>;
    case kAtan: return Unary<T, [](T x) { return std::atan(x); }>;
    default: return nullptr;
  }
}

template <class T>
Loop IntegerLoop(RegionOp op) {
  using enum RegionOp;
  switch (op) {
    case kAbs: return Unary<T, [](T x) { return x < T() ? Negate(x) : x; }>;
    case kBitwiseAnd: return Binary<T, [](T a, T b) -> T { return a & b; }>;
    case kBitwiseXor: return Binary<T, [](T a, T b) -> T { return a ^ b; }>;
    default: break;
  }
  if constexpr (std::is_unsigned_v<T>) {
    if (op == kShiftLeft) return Binary<T, ShiftLeft<T>>;
    if (op == kShiftRight) return Binary<T, ShiftRight<T>>;
  }
  return nullptr;
}

template <class T>
Loop NumberLoop(RegionOp op) {
  using enum RegionOp;
  switch (op) {
    case kWhere: return Where<T>;
    case kNeg: return Unary<T, Negate<T>>;
    case kAdd: return Binary<T, Sum<T>>;
    case kSub: return Binary<T, [](T a, T b) { return static_cast<T>(Wrapping(a) - Wrapping(b)); }>;
    case kMul: return Binary<T, Product<T>>;
    case kDiv: return Binary<T, Divide<T>>;
    case kMod: return Binary<T, Modulo<T>>;
    case kFmod: return Binary<T, Remainder<T>>;
    case kPow: return Binary<T, Power<T>>;
    case kMax: return Binary<T, Larger<T>>;
    case kMin: return Binary<T, Smaller<T>>;
    case kEqual: return Binary<T, [](T a, T b) { return a == b; }>;
    case kLess: return Binary<T, [](T a, T b) { return a < b; }>;
    case kReduceSum: return Reduce<T, Sum<T>>;
    case kReduceProd: return Reduce<T, Product<T>>;
    case kReduceMax: return Reduce<T, Larger<T>>;
    default: break;
  }
  if constexpr (kIsFloat<T>) {
    return FloatLoop<T>(op);
  } else {
    return IntegerLoop<T>(op);
  }
}

}  // namespace

Loop FindScalarLoop(RegionOp op, DType dtype) {
  return Dispatch(dtype, [op]<class T>() -> Loop {
    if constexpr (std::is_same_v<T, bool>) {
      constexpr auto kEither = [](bool a, bool b) { return a || b; };
      if (op == RegionOp::kMax) return Binary<bool, kEither>;
      if (op == RegionOp::kReduceMax) return Reduce<bool, kEither>;
    } else if constexpr (!kIsHalf<T>) {
      return NumberLoop<T>(op);
    }
    return nullptr;
  });
}

Loop FindCopyLoop(size_t width) {
  return DispatchWidth(width, []<class T>() { return &Copy<T>; });
}

Loop FindCastLoop(DType from, DType to) {
  return Dispatch(from, [to]<class From>() {
    return Dispatch(to, []<class To>() -> Loop {
      if constexpr (kIsHalf<From> || kIsHalf<To>) {
        return nullptr;
      } else {
        return Unary<From, Convert<To, From>>;
      }
    });
  });
}

}  // namespace opexpand::tiles
