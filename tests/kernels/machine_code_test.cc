// Generated code against the interpreter, whose steps are Highway's and a compiler's work.
#include "opexpand/loops/codegen/machine_code.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "instruction_sets.h"
#include "opexpand/ir/half.h"

namespace opexpand::tiles {
namespace {

using enum LaneOp::Kind;

constexpr int64_t kRowCount = 3;
constexpr int64_t kRowBytes = 2048;

// The places of the tests' chains.
enum Place : int32_t { kFirst, kSecond, kThird, kSpare, kPartial, kResults, kBlocks };
constexpr int kBlockCount = 30;

Operand Rows(int32_t place) { return {.place = place, .column_mask = -1, .row_bytes = kRowBytes}; }
Operand PerRow(int32_t place) { return {.place = place, .row_bytes = sizeof(float)}; }
Operand Block(int32_t place) { return {.place = place, .is_block = true}; }

struct alignas(64) Memory {
  std::array<float, kRowCount * kRowBytes / sizeof(float)> floats = {};
};

// Even with odd lanes most numbers are ordinary, since one odd lane sends the rest of its row to the careful code.
std::vector<Memory> RandomInputs(bool has_odd_lanes) {
  constexpr std::array kOdd = {0.0F,    -0.0F,  HUGE_VALF, -HUGE_VALF, NAN,   1e-45F,  87.01F,   -87.5F,
                               -103.9F, -105.F, 88.72F,    88.73F,     3e38F, 0x1p31F, -0x1p31F, 65520.0F};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  std::vector<Memory> memories(kBlocks + kBlockCount);
  for (const Place input : {kFirst, kSecond, kThird}) {
    for (float& element : memories[input].floats) {
      element = std::normal_distribution<float>(0, 5)(random);
      if (has_odd_lanes && random() % 10 == 0) element = kOdd[random() % kOdd.size()];
      if (has_odd_lanes && random() % 20 == 0) element = std::bit_cast<float>(static_cast<uint32_t>(random()));
      if (random() % 10 == 0) element = 2;
    }
  }
  return memories;
}

std::vector<std::byte*> PlacesIn(std::vector<Memory>& memories) {
  std::vector<std::byte*> places(memories.size());
  std::ranges::transform(memories, places.begin(),
                         [](Memory& memory) { return reinterpret_cast<std::byte*>(&memory); });
  return places;
}

using Preparation = void (*)(std::vector<Memory>& memories);

// Any NaN equals any other, if the results are of type T.
template <class T>
void ExpectSameElements(const Memory& actual, const Memory& expected) {
  for (size_t offset = 0; offset < sizeof(Memory); offset += sizeof(T)) {
    const auto* const a = reinterpret_cast<const std::byte*>(&actual) + offset;
    const auto* const b = reinterpret_cast<const std::byte*>(&expected) + offset;
    if (std::memcmp(a, b, sizeof(T)) == 0) continue;
    const auto is_nan = [](const std::byte* bytes) {
      T element;
      std::memcpy(&element, bytes, sizeof(T));
      return std::isnan(static_cast<float>(element));
    };
    ASSERT_TRUE(is_nan(a) && is_nan(b)) << "element " << offset / sizeof(T);
  }
}

template <class T = float>
void ExpectSameResults(Chain chain, Preparation prepare = nullptr) {
  static const std::array kInputs = {RandomInputs(false), RandomInputs(true)};
  chain.spare = Block(kSpare);
  LinkSteps(chain);
  for (const int64_t columns : {1, 15, 64, 203, 384}) {
    SCOPED_TRACE(testing::Message() << "step " << int{chain.steps[0].op.kind} << " "
                                    << ToString(chain.steps[0].op.primitive) << ", rows of " << columns);
    const MachineCode code(chain, columns);
    ASSERT_TRUE(code);
    for (std::vector<Memory> generated : kInputs) {
      if (prepare != nullptr) prepare(generated);
      std::vector<Memory> interpreted = generated;
      code(PlacesIn(generated).data(), kRowCount, columns);
      RunChain(chain, PlacesIn(interpreted).data(), kRowCount, columns);
      FinishStreaming();
      ExpectSameElements<T>(generated[kResults], interpreted[kResults]);
    }
  }
}

template <class T = float>
void ExpectSameStep(const ChainStep& step, Preparation prepare = nullptr) {
  ExpectSameResults<T>({.source = Rows(kFirst), .steps = {step, {.op = kStore, .a = Rows(kResults)}}}, prepare);
}

using MachineCodeTest = OnEachInstructionSet;

std::vector<int64_t> SetsWithAGenerator() {
  std::vector<int64_t> sets = InstructionSets();
  std::erase_if(sets, [](int64_t set) { return set > HWY_AVX2; });
  return sets;
}

INSTANTIATE_TEST_SUITE_P(, MachineCodeTest, testing::ValuesIn(SetsWithAGenerator()), InstructionSetName);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(MachineCodeTest);

// The steps of the primitives with that many operands, in each order of them.
std::vector<LaneOp> PrimitiveSteps(int operands) {
  std::vector<LaneOp> steps;
  for (const Primitive& primitive : Primitives()) {
    if (primitive.operands != operands) continue;
    for (const bool mirrored : {false, true}) {
      if (mirrored && !primitive.Has(Primitive::kOrdered)) continue;
      if (primitive.lanes.contains(DType::kFloat32)) steps.emplace_back(kOnFloats, primitive.op, mirrored);
      if (!(primitive.lanes - kFloatTypes).empty()) steps.emplace_back(kOnInts, primitive.op, mirrored);
    }
  }
  return steps;
}

TEST_P(MachineCodeTest, ComputesEveryStep) {
  using R = RegionOp;
  for (const LaneOp op : PrimitiveSteps(1)) {
    if (op.primitive != R::kAtan) ExpectSameStep({.op = op});
  }
  for (const LaneOp op : {kSquare, kIntToFloat}) ExpectSameStep({.op = op});
  ExpectSameStep<uint32_t>({.op = kFloatToInt});
  for (const Operand& a : {Rows(kSecond), PerRow(kSecond), Operand{.place = kSecond}}) {
    ExpectSameStep({.op = kLoad, .a = a});
    for (const LaneOp op : PrimitiveSteps(2)) {
      const bool gives_floats = op.kind == kOnFloats && op.primitive != R::kEqual && op.primitive != R::kLess;
      (gives_floats ? ExpectSameStep<float> : ExpectSameStep<uint32_t>)({.op = op, .a = a}, nullptr);
    }
    for (const Operand& b : {Rows(kThird), PerRow(kThird)}) {
      for (const LaneOp op : {kMulAdd, kAddMul}) ExpectSameStep({.op = op, .a = a, .b = b});
      ExpectSameResults<uint32_t>({.source = Rows(kFirst),
                                   .steps = {{.op = OnFloats(R::kLess), .a = a},
                                             {.op = OnFloats(R::kWhere), .a = a, .b = b},
                                             {.op = kStore, .a = Rows(kResults)}}});
    }
  }
}

TEST_P(MachineCodeTest, KeepsItsRegistersAcrossACallOfTheCLibrary) {
  constexpr int kAlive = 8;
  Chain chain = {.source = Rows(kFirst)};
  for (int i = 0; i < kAlive; ++i) {
    chain.steps.push_back({.op = OnFloats(RegionOp::kMul), .a = i % 2 == 0 ? PerRow(kSecond) : Rows(kThird)});
    chain.steps.push_back({.op = kStore, .a = Block(kBlocks + i)});
  }
  for (int i = 0; i < kAlive; ++i) {
    chain.steps.push_back({.op = OnFloats(RegionOp::kAdd), .a = Block(kBlocks + i)});
    chain.steps.push_back({.op = OnFloats(i % 2 == 0 ? RegionOp::kSin : RegionOp::kCos)});
    chain.steps.push_back({.op = kStore, .a = Rows(kBlocks + kAlive + i)});
  }
  chain.steps.push_back({.op = kStore, .a = Rows(kResults)});
  ExpectSameResults(chain);
}

TEST_P(MachineCodeTest, DividesWhereAReciprocalIsNotNormal) {
  const ChainStep step = {.op = kDivByReciprocal, .a = PerRow(kSecond), .b = PerRow(kThird)};
  ExpectSameStep(step);
  ExpectSameStep(step, [](std::vector<Memory>& memories) { memories[kThird].floats = {0, -1e-40F, HUGE_VALF}; });
}

TEST_P(MachineCodeTest, WidensAndNarrows) {
  for (const LaneOp op : {kLoadFloat16, kLoadBFloat16}) ExpectSameStep({.op = op, .a = Rows(kSecond)});
  for (const LaneOp op : {kLoadBool, kLoadInt8, kLoadUInt8}) ExpectSameStep<uint32_t>({.op = op, .a = Rows(kSecond)});
  Operand misaligned = Rows(kResults);
  misaligned.row_bytes -= sizeof(float);
  for (const Operand& to : {Rows(kResults), misaligned}) {
    for (const bool streams : {false, true}) {
      ExpectSameResults<Float16>({.source = Rows(kFirst), .steps = {{kStoreFloat16, streams, to}}});
      for (const LaneOp op : {kStore, kStoreBFloat16, kStoreBool, kStoreByte}) {
        ExpectSameResults<uint8_t>({.source = Rows(kFirst), .steps = {{op, streams, to}}});
      }
    }
  }
}

// Sums of small whole numbers are exact in any order.
TEST_P(MachineCodeTest, ReducesEachElementOnce) {
  const Operand partial = {.place = kPartial};
  for (const LaneOp op : {kSum, kSumSquares, kMaximum}) {
    const std::vector<ChainReduction> reductions = {{op != kMaximum, partial, PerRow(kResults)}};
    // The Exp that follows gives up in mid-row.
    ExpectSameResults({.source = Rows(kFirst),
                       .steps = {{.op = op, .a = partial},
                                 {.op = kLoad, .a = Rows(kSecond)},
                                 {.op = OnFloats(RegionOp::kExp)},
                                 {.op = kStore, .a = Rows(kThird)}},
                       .reductions = reductions},
                      [](std::vector<Memory>& memories) {
                        for (float& x : memories[kFirst].floats) x = std::abs(x) < 100 ? std::round(x) + 0.0F : 1;
                      });
    if (op == kMaximum) {
      ExpectSameResults({.source = Rows(kFirst), .steps = {{.op = op, .a = partial}}, .reductions = reductions});
    }
  }
}

TEST_P(MachineCodeTest, KeepsAnyNumberOfValuesAlive) {
  for (const int count : {1, 5, 13, 14, 30}) {
    Chain chain = {.source = Rows(kFirst)};
    for (int i = 0; i < count; ++i) {
      chain.steps.push_back({.op = OnFloats(RegionOp::kAdd), .a = PerRow(kSecond)});
      chain.steps.push_back({.op = kStore, .a = Block(kBlocks + i)});
    }
    for (int i = 0; i < count; ++i) {
      chain.steps.push_back({.op = {kOnFloats, RegionOp::kSub, true}, .a = Block(kBlocks + i)});
    }
    chain.steps.push_back({.op = kStore, .a = Rows(kResults)});
    ExpectSameResults(chain);
  }
}

}  // namespace
}  // namespace opexpand::tiles
