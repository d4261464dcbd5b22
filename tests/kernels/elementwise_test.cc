// The corners of the elementwise, broadcast and reduction kernels.
#include "opexpand/kernels/elementwise.h"

#include <cmath>
#include <cstring>
#include <limits>

#include <gmock/gmock.h>

#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

using enum DType;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr int64_t kMin64 = std::numeric_limits<int64_t>::min();
constexpr int64_t kMax64 = std::numeric_limits<int64_t>::max();

Tensor Reals(DType dtype, const std::vector<double>& values) {
  return Tensor::FromDoubles(dtype, {std::ssize(values)}, values);
}
Tensor Whole(DType dtype, const Ints& values) { return Tensor::FromInts(dtype, {std::ssize(values)}, values); }

struct Case {
  const char* op;
  std::vector<Tensor> inputs;
  Tensor expected;
  Attributes attributes;
};

Tensor Compute(const Case& test) {
  KernelRegistry kernels;
  RegisterElementwiseKernels(kernels);
  Operation op(OpSignature::Undeclared("", test.op), test.attributes);
  if (!op.HasAttr("noop_with_empty_axes")) op.attributes().Set("noop_with_empty_axes", 0);
  std::vector<Abstract> inputs(test.inputs.size());
  const Abstract output = {.dtype = test.expected.dtype(), .shape = Shape::OfSizes(test.expected.sizes())};
  Call call = {.op = op, .outputs = {&output}};
  std::vector<const void*> data;
  for (size_t i = 0; i < inputs.size(); ++i) {
    call.inputs.push_back(&(inputs[i] = Abstract::Of(test.inputs[i])));
    data.push_back(test.inputs[i].data());
  }
  Tensor result = Tensor::Allocate(output.dtype, test.expected.sizes());
  void* const out = result.mutable_data();
  kernels.Get(call)(call)(call).run({.inputs = data, .outputs = {&out, 1}});
  return result;
}

void Check(const std::vector<Case>& cases) {
  for (const Case& test : cases) {
    SCOPED_TRACE(Format("{}({})", test.op, Join(test.inputs)));
    const Tensor result = Compute(test);
    if (IsFloat(result.dtype())) {
      EXPECT_THAT(result.ToDoubles(), testing::Pointwise(testing::NanSensitiveDoubleEq(), test.expected.ToDoubles()));
    } else {
      EXPECT_TRUE(result == test.expected) << ToString(result);
    }
  }
}

TEST(ElementwiseKernels, ComputeInEveryNumericType) {
  for (const DType t : kNumericTypes.ToVector()) {
    const Tensor a = Whole(t, {9, 4, 6});
    const Tensor b = Whole(t, {3, 4, 2});
    Check({{"Add", {a, b}, Whole(t, {12, 8, 8})},
           {"Sub", {a, b}, Whole(t, {6, 0, 4})},
           {"Mul", {a, b}, Whole(t, {27, 16, 12})},
           {"Div", {a, b}, Whole(t, {3, 1, 3})},
           {"Mod", {a, Whole(t, {4})}, Whole(t, {1, 0, 2}), {{"fmod", 1}}},
           {"Pow", {b, Whole(kInt64, {3})}, Whole(t, {27, 64, 8})},
           {"Pow", {b, Whole(t, {0, 1, 5})}, Whole(t, {1, 4, 32})},
           {"Abs", {a}, a},
           {"Max", {a, b, Whole(t, {5})}, Whole(t, {9, 5, 6})},
           {"Min", {a}, a},
           {"Less", {b, a}, Whole(kBool, {1, 0, 1})},
           {"Equal", {a, b}, Whole(kBool, {0, 1, 0})},
           {"Where", {Whole(kBool, {0, 1, 1}), a, b}, Whole(t, {3, 4, 6})},
           {"ReduceSum", {a}, Whole(t, {19})},
           {"ReduceMax", {a}, Whole(t, {9})},
           {"ReduceProd", {b}, Whole(t, {24})}});
  }
}

TEST(ElementwiseKernels, CastBetweenAllTypes) {
  for (const DType from : kComputeTypes.ToVector()) {
    for (const DType to : kComputeTypes.ToVector()) {
      Check({{"Cast",
              {Whole(from, {0, 1, from == kBool ? 1 : 100})},
              Whole(to, {0, 1, from == kBool || to == kBool ? 1 : 100})}});
    }
  }
  for (const DType t : {kFloat32, kFloat64}) {
    const Tensor wild = Reals(t, {kNaN, kInf, -1e30, -2.9, -0.0});
    Check({{"Cast", {wild}, Whole(kInt8, {0, 127, -128, -2, 0})},
           {"Cast", {wild}, Whole(kUInt8, {0, 255, 0, 0, 0})},
           {"Cast", {wild}, Whole(kInt32, {0, INT32_MAX, INT32_MIN, -2, 0})},
           {"Cast", {wild}, Whole(kInt64, {0, kMax64, kMin64, -2, 0})},
           {"Cast", {wild}, Whole(kBool, {1, 1, 1, 1, 0})}});
  }
  Check({{"Cast", {Whole(kInt32, {200, -1, 256})}, Whole(kInt8, {-56, -1, 0})},
         {"Cast", {Whole(kInt32, {256, 0})}, Whole(kBool, {1, 0})}});
}

TEST(ElementwiseKernels, IntegersWrapAndNeverTrap) {
  const Tensor lowest = Whole(kInt64, {kMin64});
  const Tensor minus_one = Whole(kInt64, {-1});
  const Tensor a = Whole(kInt32, {7, -7, 7, -7});
  const Tensor b = Whole(kInt32, {3, 3, -3, -3});
  const Tensor shifts = Whole(kUInt32, {1, 31, 32, 200});
  Check({{"Div", {lowest, minus_one}, lowest},
         {"Mod", {lowest, minus_one}, Whole(kInt64, {0}), {{"fmod", 0}}},
         {"Abs", {lowest}, lowest},
         {"Neg", {lowest}, lowest},
         {"Add", {lowest, minus_one}, Whole(kInt64, {kMax64})},
         {"Mul", {Whole(kUInt16, {65535}), Whole(kUInt16, {65535})}, Whole(kUInt16, {1})},
         {"Div", {a, b}, Whole(kInt32, {2, -2, -2, 2})},
         {"Mod", {a, b}, Whole(kInt32, {1, 2, -2, -1}), {{"fmod", 0}}},
         {"Mod", {a, b}, Whole(kInt32, {1, -1, 1, -1}), {{"fmod", 1}}},
         {"BitwiseAnd", {a, b}, Whole(kInt32, {3, 1, 5, -7})},
         {"BitwiseXor", {Whole(kUInt8, {12}), Whole(kUInt8, {10})}, Whole(kUInt8, {6})},
         {"Pow", {Whole(kInt64, {3, -1, 2}), Whole(kInt32, {39, -3, -1})}, Whole(kInt64, {4052555153018976267, -1, 0})},
         {"Pow", {Whole(kInt32, {9, 2}), Reals(kFloat32, {0.5, 1.5})}, Whole(kInt32, {3, 2})},
         {"BitShift", {Whole(kUInt32, {3}), shifts}, Whole(kUInt32, {6, 1LL << 31, 0, 0}), {{"direction", "LEFT"}}},
         {"BitShift", {Whole(kUInt32, {3}), shifts}, Whole(kUInt32, {1, 0, 0, 0}), {{"direction", "RIGHT"}}}});
  EXPECT_THAT([&] { Compute({"Div", {a, Whole(kInt32, {0})}, a}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("divided by zero")));
  EXPECT_THROW(Compute({"BitShift", {shifts, shifts}, shifts, {{"direction", "UP"}}}), Error);
}

TEST(ElementwiseKernels, NaNPropagates) {
  for (const DType t : kFloatTypes.ToVector()) {
    const Tensor a = Reals(t, {kNaN, 1, -kInf});
    const Tensor b = Reals(t, {1, kNaN, 2});
    Check({{"Max", {a, b}, Reals(t, {kNaN, kNaN, 2})},
           {"Min", {a, b}, Reals(t, {kNaN, kNaN, -kInf})},
           {"Equal", {a, a}, Whole(kBool, {0, 1, 1})},
           {"Less", {a, b}, Whole(kBool, {0, 0, 1})},
           {"Exp", {Reals(t, {kNaN, 0, -kInf})}, Reals(t, {kNaN, 1, 0})},
           {"ReduceMax", {b}, Reals(t, {kNaN})}});
  }
}

TEST(ElementwiseKernels, Logic) {
  const Tensor a = Whole(kBool, {0, 0, 1, 1});
  const Tensor b = Whole(kBool, {0, 1, 0, 1});
  Check({{"Not", {a}, Whole(kBool, {1, 1, 0, 0})},
         {"And", {a, b}, Whole(kBool, {0, 0, 0, 1})},
         {"Or", {a, b}, Whole(kBool, {0, 1, 1, 1})},
         {"Equal", {a, b}, Whole(kBool, {1, 0, 0, 1})},
         {"Where", {a, b, Whole(kBool, {1})}, Whole(kBool, {1, 1, 0, 1})},
         {"ReduceMax", {a.Reshaped({2, 2}), Tensor::FromInts({1})}, Whole(kBool, {0, 1})}});
}

TEST(ElementwiseKernels, ReduceAnyAxesAndEmptySets) {
  const Tensor cube = Whole(kFloat32, {1, 2, 3, 4, 5, 6, 7, 8}).Reshaped({2, 2, 2});
  const Tensor last = Tensor::FromInts({-1});
  const auto empty = [](DType dtype) { return Tensor::Allocate(dtype, {2, 0}); };
  Check({{"ReduceSum", {cube, Tensor::FromInts({2, 0})}, Whole(kFloat32, {14, 22})},
         {"ReduceProd", {cube, Tensor::FromInts({1})}, Whole(kFloat32, {3, 8, 35, 48})},
         {"ReduceSum", {cube, Tensor::FromInts({})}, Whole(kFloat32, {36})},
         {"ReduceSum", {cube}, cube, {{"noop_with_empty_axes", 1}}},
         {"ReduceSum", {empty(kFloat32), last}, Whole(kFloat32, {0, 0})},
         {"ReduceProd", {empty(kInt64), last}, Whole(kInt64, {1, 1})},
         {"ReduceMax", {empty(kFloat16), last}, Reals(kFloat16, {-kInf, -kInf})},
         {"ReduceMax", {empty(kInt64), last}, Whole(kInt64, {kMin64, kMin64})},
         {"ReduceMax", {empty(kBool), last}, Whole(kBool, {0, 0})}});
}

Tensor FromBytes(DType dtype, const Ints& sizes, const std::string& bytes) {
  Tensor tensor = Tensor::Allocate(dtype, sizes);
  std::memcpy(tensor.mutable_data(), bytes.data(), tensor.bytes().size());
  return tensor;
}

TEST(ElementwiseKernels, ExpandEveryWidth) {
  for (const DType t : {kFloat8E5M2, kBFloat16, kInt32, kComplex64, kComplex128}) {
    const std::string a = std::string("abcdefghijklmnop").substr(0, ByteWidth(t));
    const std::string b(ByteWidth(t), 'z');
    Check({{"Expand", {FromBytes(t, {2, 1}, a + b)}, FromBytes(t, {2, 2}, Format("{0}{0}{1}{1}", a, b))},
           {"Expand", {FromBytes(t, {2}, a + b)}, FromBytes(t, {2, 2}, Format("{0}{1}{0}{1}", a, b))}});
  }
  Check({{"Expand", {FromBytes(kInt4, {2, 1}, "\x21")}, FromBytes(kInt4, {2, 3}, "\x11\x21\x22")}});
}

}  // namespace
}  // namespace opexpand
