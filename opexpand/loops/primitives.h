// The one table of the elementwise primitives and row reductions. A new one takes a row here, its scalar formula in
// tiles/scalar_loops.cc and, if it has lanes, its vector formula in tiles/chain.cc.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "opexpand/ir/dtype.h"
#include "opexpand/loops/codegen/vector_op.h"

namespace opexpand::inline internal {

// The columns after the first are the fields of Primitive.
// clang-format off
#define OPEXPAND_PRIMITIVES(X) \
  X(kCast,       "Cast",       kComputeTypes,  1, {},       {},     {},        0                ) \
  X(kWhere,      "Where",      kComputeTypes,  3, kAll,     {},     {},        0                ) \
  X(kNeg,        "Neg",        kWithSign,      1, {},       {},     {},        0                ) \
  X(kAbs,        "Abs",        kNumericTypes,  1, {},       {},     {},        0                ) \
  X(kFloor,      "Floor",      kFloatTypes,    1, kF32,     kFloor, {},        kJumps           ) \
  X(kRound,      "Round",      kFloatTypes,    1, kF32,     kRound, {},        kJumps           ) \
  X(kSqrt,       "Sqrt",       kFloatTypes,    1, kF32,     kSqrt,  {},        0                ) \
  X(kExp,        "Exp",        kFloatTypes,    1, kF32,     {},     {},        0                ) \
  X(kLog,        "Log",        kFloatTypes,    1, kF32,     {},     {},        0                ) \
  X(kErf,        "Erf",        kFloatTypes,    1, kF32,     {},     {},        0                ) \
  X(kTanh,       "Tanh",       kFloatTypes,    1, kF32,     {},     {},        0                ) \
  X(kSin,        "Sin",        kFloatTypes,    1, kF32,     {},     {},        0                ) \
  X(kCos,        "Cos",        kFloatTypes,    1, kF32,     {},     {},        0                ) \
  X(kAtan,       "Atan",       kFloatTypes,    1, kF32,     {},     {},        0                ) \
  X(kNot,        "Not",        kBool,          1, {},       {},     {},        0                ) \
  X(kAdd,        "Add",        kNumericTypes,  2, kNumbers, kAdd,   kAddInt,   0                ) \
  X(kSub,        "Sub",        kNumericTypes,  2, kNumbers, kSub,   kSubInt,   kOrdered         ) \
  X(kMul,        "Mul",        kNumericTypes,  2, kNumbers, kMul,   kMulInt,   0                ) \
  X(kDiv,        "Div",        kNumericTypes,  2, kF32,     kDiv,   {},        kOrdered         ) \
  X(kMod,        "Mod",        kNumericTypes,  2, {},       {},     {},        kOrdered | kJumps) \
  X(kFmod,       "Mod",        {},             2, {},       {},     {},        kOrdered | kJumps) \
  X(kPow,        "Pow",        kNumericTypes,  2, {},       {},     {},        kOrdered         ) \
  X(kMax,        "Max",        kNumericTypes,  2, kNumbers, {},     kMaxInt,   0                ) \
  X(kMin,        "Min",        kNumericTypes,  2, kNumbers, {},     kMinInt,   0                ) \
  X(kEqual,      "Equal",      kComputeTypes,  2, kAll,     kEqual, kEqualInt, 0                ) \
  X(kLess,       "Less",       kNumericTypes,  2, kNumbers, kLess,  {},        kOrdered         ) \
  X(kAnd,        "And",        kBool,          2, kBool,    {},     kAnd,      0                ) \
  X(kOr,         "Or",         kBool,          2, kBool,    {},     kOr,       0                ) \
  X(kShiftLeft,  "BitShift",   kUnsignedTypes, 2, {},       {},     {},        kOrdered         ) \
  X(kShiftRight, "BitShift",   {},             2, {},       {},     {},        kOrdered         ) \
  X(kBitwiseAnd, "BitwiseAnd", kIntegerTypes,  2, kI32,     {},     kAnd,      0                ) \
  X(kBitwiseXor, "BitwiseXor", kIntegerTypes,  2, kI32,     {},     kXor,      0                ) \
  X(kReduceSum,  "ReduceSum",  kNumericTypes,  1, {},       {},     {},        kReduces         ) \
  X(kReduceMax,  "ReduceMax",  kComputeTypes,  1, {},       {},     {},        kReduces         ) \
  X(kReduceProd, "ReduceProd", kNumericTypes,  1, {},       {},     {},        kReduces         )
// clang-format on

// What a step of a region does. Operands are in ONNX's order.
enum class RegionOp : uint8_t {
  kInput,
  kConstant,
#define OPEXPAND_ENUMERATOR(name, ...) name,
  OPEXPAND_PRIMITIVES(OPEXPAND_ENUMERATOR)
#undef OPEXPAND_ENUMERATOR
};

struct Primitive {
  enum Flag : uint8_t {
    kOrdered = 1,  // Its two operands can't be exchanged.
    kJumps = 2,    // On floats, the last bit of an operand can change the result by much.
    kReduces = 4,
  };

  RegionOp op;
  std::string_view onnx_op;
  DTypeSet dtypes;  // That the ONNX op has a kernel for. None for a variant that an attribute picks.
  int operands;
  DTypeSet lanes;  // Which of float32, int32 and bool a chain's step computes it on.
  // The instruction that does it on floats, and on integers and bools. Without one, the generator has a formula in
  // codegen/vector_code.cc, or leaves the chain to the interpreter.
  std::optional<tiles::VectorOp> on_floats;
  std::optional<tiles::VectorOp> on_ints;
  int flags;

  bool Has(Flag flag) const { return (flags & flag) != 0; }
};

std::span<const Primitive> Primitives();
// Also has rows, with nothing but a name, for kInput and kConstant.
const Primitive& PrimitiveOf(RegionOp op);

inline bool IsReduction(RegionOp op) { return PrimitiveOf(op).Has(Primitive::kReduces); }
inline std::string ToString(RegionOp op) { return std::string(PrimitiveOf(op).onnx_op); }

}  // namespace opexpand::inline internal
