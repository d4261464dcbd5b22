// Regions against a plain element-by-element evaluation, and the error bound of each function, on every instruction
// set.
#include "opexpand/loops/region.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <random>

#include <gtest/gtest.h>
#include <oneapi/tbb/task_arena.h>

#include "instruction_sets.h"
#include "opexpand/ir/half.h"
#include "opexpand/ir/text.h"

namespace opexpand {
namespace {

using enum RegionOp;
using enum DType;
using Doubles = std::vector<double>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

using RegionTest = OnEachInstructionSet;
INSTANTIATE_TEST_SUITE_P(, RegionTest, testing::ValuesIn(InstructionSets()), InstructionSetName);

template <class Out, class In>
std::vector<Out> Map(RegionOp op, DType from, DType to, const std::vector<In>& in) {
  Region region = {.sizes = {std::ssize(in)}};
  region.outputs = {{region.AddStep(op, to, {region.AddInput(from, {0, {1}})}), {0, {1}}}};
  std::vector<Out> out(in.size());
  RunRegion(region, {in.data()}, {out.data()});
  return out;
}

// In units of the spacing of floats at `exact`, or at `floor` if that is larger.
double UlpError(float actual, double exact, double floor) {
  if (std::isnan(exact) || std::isnan(actual)) return std::isnan(exact) == std::isnan(actual) ? 0 : HUGE_VAL;
  if (actual == static_cast<float>(exact)) return 0;
  const int exponent = std::ilogb(std::max({std::abs(exact), floor, 0x1p-126}));
  return std::abs(actual - exact) / std::ldexp(1.0, std::min(exponent, 127) - 23);
}

TEST_P(RegionTest, FunctionsKeepTheirErrorBounds) {
  std::vector<float> inputs = {0.0F, -0.0F, kInfinity, -kInfinity, kNaN, 1, -1, 88.72F, 88.73F, -103.9F, 1e-45F};
  for (uint64_t bits = 0; bits >> 32 == 0; bits += 40'009) inputs.push_back(std::bit_cast<float>(uint32_t(bits)));
  for (int i = -30'000; i < 30'000; ++i) inputs.push_back(i * 0.000'371F);
  const struct {
    RegionOp op;
    double (*exact)(double);
    double ulps;
    double floor = 0;
  } functions[] = {{kExp, std::exp, 3},        {kLog, std::log, 2},         {kTanh, std::tanh, 7},
                   {kErf, std::erf, 8},        {kSin, std::sin, 4, 0x1p-8}, {kCos, std::cos, 4, 0x1p-8},
                   {kAtan, std::atan, 3},      {kSqrt, std::sqrt, 0},       {kFloor, std::floor, 0},
                   {kRound, std::nearbyint, 0}};
  for (const auto& [op, exact, ulps, floor] : functions) {
    const std::vector<float> results = Map<float>(op, kFloat32, kFloat32, inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const double expected = exact(inputs[i]);
      ASSERT_LE(UlpError(results[i], expected, floor), ulps) << Format("{}({}) = {}", op, inputs[i], results[i]);
      if (inputs[i] == 0) {
        ASSERT_EQ(std::signbit(results[i]), std::signbit(expected)) << ToString(op);
      }
    }
  }
}

// Gelu multiplies 1 + tanh(x) by an x of any size.
TEST_P(RegionTest, TanhAndErfReachOneExactly) {
  for (const RegionOp op : {kTanh, kErf}) {
    EXPECT_EQ(Map<float>(op, kFloat32, kFloat32, std::vector{9.1F, -9.1F, 1e20F, -3e38F}),
              (std::vector<float>{1, -1, 1, -1}));
  }
}

template <class Half>
void ExpectConversionsAsScalar(DType dtype) {
  std::vector<uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  const std::vector<float> wide = Map<float>(kCast, dtype, kFloat32, all);
  std::vector<float> probes = {65519.0F, 65520.0F, 1e10F, 3.4e38F, std::bit_cast<float>(0x7FFFFFFFU)};
  for (size_t i = 0; i < all.size(); ++i) {
    ASSERT_EQ(UlpError(wide[i], std::bit_cast<Half>(all[i]), 0), 0) << i;
    const float tie = wide[i] / 2 + wide[(i + 1) % all.size()] / 2;
    probes.insert(probes.end(), {wide[i], tie, std::nextafter(tie, kInfinity)});
  }
  const std::vector<Half> narrow = Map<Half>(kCast, kFloat32, dtype, probes);
  for (size_t i = 0; i < probes.size(); ++i) ASSERT_EQ(UlpError(narrow[i], Half(probes[i]), 0), 0) << probes[i];
}

TEST_P(RegionTest, HalvesRoundToNearestEven) {
  ExpectConversionsAsScalar<Float16>(kFloat16);
  ExpectConversionsAsScalar<BFloat16>(kBFloat16);
}

float ReduceAll(RegionOp op, const std::vector<float>& in) {
  Region region = {.sizes = {std::ssize(in)}, .row_rank = 1};
  region.outputs = {{region.AddStep(op, kFloat32, {region.AddInput(kFloat32, {0, {1}})}), {0, {0}}}};
  float out = 0;
  RunRegion(region, {in.data()}, {&out});
  return out;
}

TEST_P(RegionTest, MaximumSeesANaNAnywhere) {
  for (const int size : {3, 157, 20'000}) {
    std::vector<float> row(size, -kInfinity);
    EXPECT_EQ(ReduceAll(kReduceMax, row), -kInfinity);
    for (int i = 0; i < size; i += size / 200 + 1) {
      row[i] = kNaN;
      ASSERT_TRUE(std::isnan(ReduceAll(kReduceMax, row))) << i << " of " << size;
      row[i] = kInfinity;
      ASSERT_EQ(ReduceAll(kReduceMax, row), kInfinity);
      row[i] = -1;
    }
  }
}

// Rows of many lengths share a program, which is planned for the longest.
TEST_P(RegionTest, MaximumEndsWhereItsRowDoes) {
  for (const int64_t size : {2, 255, 256, 8191, 8193, 10'240, 131'072, 131'073}) {
    std::vector<float> row(size + 3000, 9);
    std::fill_n(row.begin(), size, -2);
    row[size - 1] = -1;
    Region region = {.sizes = {size}, .row_rank = 1};
    const int input = region.AddInput(kFloat32, {0, {1}});
    region.outputs = {
        {region.AddStep(kSub, kFloat32, {input, region.AddStep(kReduceMax, kFloat32, {input})}), {0, {1}}}};
    std::vector<float> out(row.size(), 5);
    RunRegion(region, {row.data()}, {out.data()});
    std::vector<float> expected(row.size(), 5);
    std::fill_n(expected.begin(), size, -1);
    expected[size - 1] = 0;
    EXPECT_TRUE(out == expected) << size;
  }
}

TEST_P(RegionTest, FloatsSaturateIntoBytesHoweverTheyWereClipped) {
  const std::vector<float> some = {kNaN, -kInfinity, kInfinity, -3e9F, 3e9F, -200.5F, -0.7F, 0.7F, 127.9F, 255.5F, 300};
  std::vector<float> in(333);
  for (size_t i = 0; i < in.size(); ++i) in[i] = some[i % some.size()];
  for (const DType byte : {kUInt8, kInt8}) {
    for (const auto& [low, high] :
         {std::pair(0.0, 100.0), {-1000.0, 100.0}, {0.0, 1000.0}, {400.0, 500.0}, {5.0, -300.0}}) {
      Region region = {.sizes = {std::ssize(in)}};
      int value = region.AddInput(kFloat32, {0, {1}});
      for (const auto& [op, bound] : {std::pair(kMax, low), {kMin, high}}) {
        value = region.AddStep(op, kFloat32, {value, region.AddConstant(Tensor::FromDoubles(kFloat32, {}, {bound}))});
      }
      region.outputs = {{region.AddStep(kCast, kFloat32, {region.AddStep(kCast, byte, {value})}), {0, {1}}}};
      std::vector<float> out(in.size());
      RunRegion(region, {in.data()}, {out.data()});
      for (size_t i = 0; i < in.size(); ++i) {
        const double clipped =
            std::clamp(std::min(std::max<double>(in[i], low), high), LowestValue(byte), LargestValue(byte));
        ASSERT_EQ(out[i], std::isnan(in[i]) ? 0 : std::trunc(clipped)) << in[i] << " within " << low << " and " << high;
      }
    }
  }
}

// Ties go to the even number before the zero point is added. A short region is interpreted, and a long one is code.
TEST_P(RegionTest, QuantisesAndDequantisesAsOnnxDefines) {
  const std::vector<float> some = {kNaN, -kInfinity, kInfinity, -3e9F, 3e9F,   -200.5F, -0.3F,  0.5F, 1.5F,
                                   2.5F, -0.5F,      -1.5F,     99.5F, 127.9F, 254.5F,  255.5F, 300};
  const std::tuple<DType, double, double, double> grids[] = {{kUInt8, 0, 0, 255},      {kUInt8, 131, 0, 255},
                                                             {kUInt8, 7, 7, 100},      {kInt8, 0, -127, 127},
                                                             {kInt8, -128, -128, 127}, {kInt8, 3, -8, 7}};
  for (const int64_t size : {17, 333}) {
    std::vector<float> in(size);
    for (size_t i = 0; i < in.size(); ++i) in[i] = some[i % some.size()];
    for (const auto& [byte, zero, low, high] : grids) {
      Region region = {.sizes = {size}};
      const auto with = [&](RegionOp op, int value, double number) {
        return region.AddStep(op, kFloat32, {value, region.AddConstant(Tensor::FromDoubles(kFloat32, {}, {number}))});
      };
      const int rounded = region.AddStep(kRound, kFloat32, {region.AddInput(kFloat32, {0, {1}})});
      const int codes = region.AddStep(kCast, byte, {with(kMin, with(kMax, with(kAdd, rounded, zero), low), high)});
      const int whole = region.AddStep(kCast, kFloat32, {codes});
      region.outputs = {{codes, {0, {1}}}, {with(kSub, whole, zero), {1, {1}}}, {with(kSub, whole, 1), {2, {1}}}};
      Tensor bytes = Tensor::Allocate(byte, {size});
      std::vector<float> centred(size);
      std::vector<float> shifted(size);
      RunRegion(region, {in.data()}, {bytes.mutable_data(), centred.data(), shifted.data()});
      for (int64_t i = 0; i < size; ++i) {
        const double code = std::isnan(in[i]) ? low : std::clamp(std::nearbyint(double{in[i]}) + zero, low, high);
        ASSERT_EQ(std::tuple(bytes.DoubleAt(i), centred[i], shifted[i]), std::tuple(code, code - zero, code - 1))
            << in[i] << " about " << zero;
        ASSERT_EQ(std::signbit(centred[i]), code < zero);
      }
    }
  }
}

// A running float32 sum is off by several percent at the larger size.
TEST_P(RegionTest, LongSumsStayAccurate) {
  for (const int size : {16'384, 5'000'000}) {
    EXPECT_NEAR(ReduceAll(kReduceSum, std::vector(size, 0.1F)) / (size * double{0.1F}), 1, 1e-5);
  }
}

// The division is a product with 1 / sum, except where that is not a normal number.
TEST_P(RegionTest, DividesByASumOfAnySize) {
  for (const float element : {1e-43F, 3.0F, 2e36F}) {
    std::vector<float> row(131, element);
    Region region = {.sizes = {131}, .row_rank = 1};
    const int x = region.AddInput(kFloat32, {0, {1}});
    region.outputs = {{region.AddStep(kDiv, kFloat32, {x, region.AddStep(kReduceSum, kFloat32, {x})}), {0, {1}}}};
    RunRegion(region, {row.data()}, {row.data()});
    for (const float share : row) ASSERT_NEAR(share * 131, 1, 1e-6) << element;
  }
}

TEST_P(RegionTest, ReducesAnEmptyRowWithoutWalkingItsOtherAxes) {
  Region region = {.sizes = {2, int64_t{1} << 46, 0}, .row_rank = 2};
  const int x = region.AddInput(kFloat32, {0, {0, 1, 1}});
  region.outputs = {{region.AddStep(kReduceMax, kFloat32, {x}), {0, {1, 0, 0}}}};
  std::vector<float> maxima(2);
  RunRegion(region, {nullptr}, {maxima.data()});
  EXPECT_EQ(maxima, (std::vector{-kInfinity, -kInfinity}));
}

TEST_P(RegionTest, ACopyThatGrowsLeavesItsOriginalAlone) {
  Region original = {.sizes = {2}};
  const int negated = original.AddStep(RegionOp::kNeg, kFloat32, {original.AddInput(kFloat32, {0, {1}})});
  original.outputs = {{negated, {0, {1}}}};
  const auto result_of = [](const Region& region) {
    const std::vector<float> x = {3, -4};
    std::vector<float> y(2);
    RunRegion(region, {x.data()}, {y.data()});
    return y;
  };
  EXPECT_EQ(result_of(original), (std::vector<float>{-3, 4}));
  Region squares = original;
  Region doubles = original;
  squares.outputs[0].step = squares.AddStep(RegionOp::kMul, kFloat32, {negated, negated});
  doubles.outputs[0].step = doubles.AddStep(RegionOp::kAdd, kFloat32, {negated, negated});
  EXPECT_EQ(result_of(squares), (std::vector<float>{9, 16}));
  EXPECT_EQ(result_of(doubles), (std::vector<float>{-6, 8}));
  EXPECT_EQ(original.steps.size(), 2);
}

// [outer, 1 or 5, 1 or inner] to [outer, 5, inner], over several tiles and a part of one.
template <class T>
void ExpectShortRunsBroadcast(DType dtype) {
  constexpr int64_t kOuter = 4099;
  for (const int64_t inner : {2, 3, 7}) {
    for (const Ints& strides : {Ints{5, 1, 0}, Ints{inner, 0, 1}, Ints{2 * inner, 0, 2}}) {
      std::vector<T> x((kOuter - 1) * strides[0] + 4 * strides[1] + (inner - 1) * strides[2] + 1);
      std::iota(x.begin(), x.end(), 0);
      Region region = {.sizes = {kOuter, 5, inner}};
      region.outputs = {{region.AddInput(dtype, {0, strides}), {0, {5 * inner, inner, 1}}}};
      std::vector<T> y(kOuter * 5 * inner);
      RunRegion(region, {x.data()}, {y.data()});
      int64_t wrong = 0;
      for (int64_t i = 0; i < std::ssize(y); ++i) {
        wrong += y[i] != x[i / (5 * inner) * strides[0] + i / inner % 5 * strides[1] + i % inner * strides[2]];
      }
      EXPECT_EQ(wrong, 0) << Format("{}, inner size {}, strides {}", dtype, inner, Join(strides));
    }
  }
}

TEST_P(RegionTest, BroadcastsRunsThatAreShorterThanAVector) {
  ExpectShortRunsBroadcast<uint8_t>(kUInt8);
  ExpectShortRunsBroadcast<uint16_t>(kUInt16);
  ExpectShortRunsBroadcast<uint32_t>(kUInt32);
}

TEST_P(RegionTest, WritesOneValueBothTransposedAndPlain) {
  Region region = {.sizes = {8, 300}};
  const int negated = region.AddStep(kNeg, kInt64, {region.AddInput(kInt64, {0, {300, 1}})});
  region.outputs = {{negated, {0, {1, 8}}}, {negated, {1, {300, 1}}}};
  const Ints x = AxisRange(0, 2400);
  Ints transposed(x.size());
  Ints plain(x.size());
  RunRegion(region, {x.data()}, {transposed.data(), plain.data()});
  for (const int64_t i : x) {
    ASSERT_EQ(plain[i], -i);
    ASSERT_EQ(transposed[i % 300 * 8 + i / 300], -i);
  }
}

// A region over small whole numbers, which every type holds exactly, built together with the elements of each step.
class RandomRegion {
 public:
  explicit RandomRegion(int seed) : random_(seed) {
    int64_t room = Pick<int64_t>({50, 3000, 3000, 60'000});
    for (int rank = Below(5); rank > 0; --rank) {
      region_.sizes.push_back(
          std::min(room, Pick<int64_t>({1, 2, 3, 4, 5, 8, 17, 32, 64, 100, 128, 300, 777, 5000, 17'000})));
      room /= region_.sizes.back();
    }
    std::ranges::shuffle(region_.sizes, random_);
    region_.row_rank = Below(region_.sizes.size() + 1);
    count_ = ElementCount(region_.sizes);
    const DType dtype = Pick({kFloat32, kFloat32, kInt32, kFloat16, kInt64});
    for (int inputs = 1 + Below(3); inputs > 0; --inputs) AddInput(dtype);
    for (int steps = Below(10); steps > 0; --steps) AddStep();
    AddOutput(static_cast<int>(values_.size()) - 1);
    while (Below(3) == 0) AddOutput(Below(values_.size()));
  }

  void Check() const {
    std::vector<const void*> inputs;
    std::vector<void*> outputs;
    std::vector<Tensor> results;
    for (const Tensor& input : inputs_) inputs.push_back(input.data());  // NOLINT(performance-inefficient-*)
    for (const Tensor& expected : expected_) {
      results.push_back(Tensor::FromDoubles(expected.dtype(), expected.sizes(), {kUntouched}));
      outputs.push_back(results.back().mutable_data());
    }
    RunRegion(region_, inputs, outputs);
    for (size_t i = 0; i < results.size(); ++i) {
      ASSERT_TRUE(results[i].ToDoubles() == expected_[i].ToDoubles())
          << Format("[{}]: {} for {}", Join(region_.sizes), results[i], expected_[i]);
    }
  }

 private:
  static constexpr double kUntouched = 77;

  struct Value {
    Doubles elements;
    unsigned axes = 0;  // A bit for each along which it may vary.
  };

  int Below(size_t limit) { return static_cast<int>(random_() % limit); }
  template <class T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }

  // Perhaps transposed, reversed or with gaps. Returns the buffer's size.
  int64_t Lay(RegionView& view, unsigned axes) {
    Ints order = AxisRange(0, std::ssize(region_.sizes));
    std::ranges::reverse(order);
    const bool dense = Below(3) > 0;
    if (!dense) std::ranges::shuffle(order, random_);
    view.strides.resize(order.size());
    int64_t size = 1;
    for (const int64_t axis : order) {
      if ((axes >> axis & 1) == 0) continue;
      if (!dense) size += Below(2);
      view.strides[axis] = dense || Below(4) > 0 ? size : -size;
      if (view.strides[axis] < 0) view.offset += size * (region_.sizes[axis] - 1);
      size *= region_.sizes[axis];
    }
    return size;
  }
  int64_t Position(const RegionView& view, int64_t index) const {
    int64_t position = view.offset;
    for (size_t axis = view.strides.size(); axis-- > 0; index /= region_.sizes[axis]) {
      position += index % region_.sizes[axis] * view.strides[axis];
    }
    return position;
  }

  void AddInput(DType dtype) {
    Value value = {Doubles(count_), Below(2) == 0 ? ~0U : static_cast<unsigned>(random_())};
    RegionView view = {.buffer = static_cast<int>(inputs_.size())};
    Doubles buffer(Lay(view, value.axes));
    for (double& element : buffer) element = Below(7) - 3;
    for (int64_t i = 0; i < count_; ++i) value.elements[i] = buffer[Position(view, i)];
    inputs_.push_back(Tensor::FromDoubles(dtype, {std::ssize(buffer)}, buffer));
    region_.AddInput(dtype, view);
    values_.push_back(std::move(value));
  }

  void AddOutput(int step) {
    RegionView view = {.buffer = static_cast<int>(expected_.size())};
    Doubles buffer(Lay(view, Below(3) == 0 ? ~0U : values_[step].axes), kUntouched);
    for (int64_t i = 0; i < count_; ++i) buffer[Position(view, i)] = values_[step].elements[i];
    expected_.push_back(Tensor::FromDoubles(region_.steps[step].dtype, {std::ssize(buffer)}, buffer));
    region_.outputs.push_back({step, view});
  }

  int Apply(RegionOp op, DType dtype, const std::vector<int>& operands, double (*function)(double, double, double)) {
    Value value = {Doubles(count_)};
    const double* in[3];
    for (size_t i = 0; i < 3; ++i) in[i] = values_[operands[i % operands.size()]].elements.data();
    for (const int operand : operands) value.axes |= values_[operand].axes;
    for (int64_t i = 0; i < count_; ++i) value.elements[i] = function(in[0][i], in[1][i], in[2][i]);
    values_.push_back(std::move(value));
    return region_.AddStep(op, dtype, {operands.begin(), operands.end()});
  }
  int Constant(DType dtype, double number) {
    values_.push_back({Doubles(count_, number)});
    return region_.AddConstant(Tensor::FromDoubles(dtype, {}, {number}));
  }
  int Cast(int step, DType dtype) {
    return Apply(kCast, dtype, {step}, [](double a, double, double) { return a; });
  }
  // Brings a value back into [-9, 9] if it has left.
  void Tame(int step) {
    if (std::ranges::all_of(values_[step].elements, [](double x) { return std::abs(x) < 10; })) return;
    const DType dtype = region_.steps[step].dtype;
    Apply(kFmod, dtype, {step, Constant(dtype, 7)}, [](double a, double b, double) { return std::fmod(a, b); });
    wild_.push_back(step);
  }
  int Reduce(RegionOp op, int step) {
    const int64_t row = ElementCount(std::span(region_.sizes).last(region_.row_rank));
    Value value = values_[step];
    value.axes &= (1U << (region_.sizes.size() - region_.row_rank)) - 1;
    for (auto begin = value.elements.begin(); begin != value.elements.end(); begin += row) {
      std::fill_n(begin, row,
                  op == kReduceSum ? std::reduce(begin, begin + row) : *std::max_element(begin, begin + row));
    }
    values_.push_back(std::move(value));
    return region_.AddStep(op, region_.steps[step].dtype, {step});
  }
  int TameNumber() {
    for (int step = static_cast<int>(values_.size()) - 1;; step = Below(values_.size())) {
      if (Below(2) == 0 && region_.steps[step].dtype != kBool && std::ranges::count(wild_, step) == 0) return step;
    }
  }

  void AddStep() {
    const int a = TameNumber();
    const DType dtype = region_.steps[a].dtype;
    int b = Below(5) == 0 ? Constant(dtype, Below(5) - 2) : TameNumber();
    if (region_.steps[b].dtype != dtype) b = Cast(b, dtype);
    const auto multiply = [&] { return Apply(kMul, dtype, {a, b}, [](double x, double y, double) { return x * y; }); };
    const auto add = [&](int x) {
      return Apply(kAdd, dtype, {x, a}, [](double y, double z, double) { return y + z; });
    };
    const size_t first = values_.size();
    switch (Below(10)) {
      case 0: add(b); break;
      case 1: Apply(kSub, dtype, {a, b}, [](double x, double y, double) { return x - y; }); break;
      case 2: add(multiply()); break;
      case 3: Apply(kMin, dtype, {a, b}, [](double x, double y, double) { return std::min(x, y); }); break;
      case 4: Apply(kNeg, dtype, {a}, [](double x, double, double) { return -x; }); break;
      case 5: Cast(a, Pick({kFloat32, kInt32, kFloat16, kBFloat16, kFloat64, kInt8, kInt16})); break;
      case 6: Reduce(kReduceMax, a); break;
      case 7: Reduce(kReduceSum, Cast(a, Pick({kFloat32, kFloat64, kInt32}))); break;
      case 8:
        if (dtype == kFloat32) Reduce(kReduceSum, multiply());
        break;
      default: {
        const int less = Apply(kLess, kBool, {a, b}, [](double x, double y, double) -> double { return x < y; });
        Apply(kWhere, dtype, {less, b, a}, [](double c, double x, double y) { return c != 0 ? x : y; });
      }
    }
    for (size_t step = first, end = values_.size(); step < end; ++step) Tame(static_cast<int>(step));
  }

  std::mt19937 random_;
  Region region_;
  int64_t count_ = 0;
  std::vector<Value> values_;  // One for each step.
  std::vector<int> wild_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> expected_;
};

TEST_P(RegionTest, RandomRegionsMatchPlainEvaluation) {
  for (int seed = 0; seed < 600; ++seed) ASSERT_NO_FATAL_FAILURE(RandomRegion(seed).Check()) << "seed " << seed;
}

// exp(x) / sum(exp(x)), over short rows, long rows, and an output large enough to bypass the caches.
TEST_P(RegionTest, GivesTheSameBitsOnAnyThreadCountAndInPlace) {
  for (const Ints& sizes : {Ints{999, 333}, Ints{7, 40'001}, Ints{4100, 1024}}) {
    Region region = {.sizes = sizes, .row_rank = 1};
    const RegionView view = {0, {sizes[1], 1}};
    const int exp = region.AddStep(kExp, kFloat32, {region.AddInput(kFloat32, view)});
    region.outputs = {{region.AddStep(kDiv, kFloat32, {exp, region.AddStep(kReduceSum, kFloat32, {exp})}), view}};
    Tensor x = Tensor::Allocate(kFloat32, sizes);
    Tensor y = Tensor::Allocate(kFloat32, sizes);
    float* const elements = x.mutable_data<float>();
    for (int64_t i = 0, count = x.element_count(); i < count; ++i) elements[i] = static_cast<float>(i % 1013) / 300;
    tbb::task_arena(1).execute([&] { RunRegion(region, {x.data()}, {y.mutable_data()}); });
    const float* const last_row = y.data<float>() + (sizes[0] - 1) * sizes[1];
    EXPECT_NEAR(std::accumulate(last_row, last_row + sizes[1], 0.0), 1, 1e-5);
    tbb::task_arena(4).execute([&] { RunRegion(region, {x.data()}, {x.mutable_data()}); });
    EXPECT_TRUE(x == y);
  }
}

}  // namespace
}  // namespace opexpand
