// Products with packed weights, against their definitions, on each instruction set.
#include <cmath>

#include "instruction_sets.h"
#include "opexpand/kernels/products/byte_depthwise.h"
#include "opexpand/measure/compare.h"
#include "packed_products.h"

namespace opexpand::naive {
namespace {

using enum DType;
using namespace products;

class PackedProduct : public OnEachInstructionSet {};
INSTANTIATE_TEST_SUITE_P(, PackedProduct, testing::ValuesIn(InstructionSets()), InstructionSetName);

// Rows, depth and columns, around the edges of groups of rows, parts of the depth, panels and tiles.
constexpr std::array<int64_t, 3> kSizes[] = {{1, 1, 1},   {1, 544, 300},  {2, 288, 141}, {3, 96, 64},
                                             {7, 32, 17}, {13, 1056, 70}, {200, 64, 270}};

Tensor AnyBytes(DType dtype, const Ints& sizes) {
  return Tensor::FromInts(dtype, sizes,
                          RandomInts(ElementCount(sizes), static_cast<int64_t>(LowestValue(dtype)),
                                     static_cast<int64_t>(LargestValue(dtype))));
}

Tensor Minus(const Tensor& tensor, const std::function<double(const Ints&)>& zero) {
  return Generate(kInt32, tensor.sizes(), [&](const Ints& at) { return At(tensor, at) - zero(at); });
}

TEST_P(PackedProduct, OfFloats) {
  for (const auto [rows, depth, columns] : kSizes) {
    const Tensor a = RandomTensor(kFloat32, {rows, depth}, 5);
    const Tensor b = RandomTensor(kFloat32, {depth, columns}, 5);
    const Tensor transposed =
        Generate(kFloat32, {columns, depth}, [&](const Ints& at) { return At(b, {at[1], at[0]}); });
    const Tensor expected = NaiveMatMul(a, b, {rows, columns});
    Expect({"MatMul", {}, {a, b}}, {expected});
    Expect({"MatMul", {}, {a, b}}, {expected}, MatMulWith(PackFloats(ByRows(b), depth, columns)));
    Expect({"MatMul", {}, {a, b}}, {expected}, MatMulWith(PackFloats({transposed, 0, 1, depth}, depth, columns)));
  }
}

// 257 needs more bits than bfloat16 has, and 2^20 is beyond float16. The odd element comes last, and is the only one.
Tensor NeedingAtLeast(DType stored, const Tensor& small) {
  std::vector<double> values = small.ToDoubles();
  if (stored != kBFloat16) values.back() = 257;
  for (double& value : values) value = std::ldexp(value, stored == kFloat16 ? -24 : 20);
  return Tensor::FromDoubles(kFloat32, small.sizes(), values);
}

TEST_P(PackedProduct, OfFloatsInAsFewBitsAsAreExact) {
  constexpr int64_t kDepth = 431;
  constexpr int64_t kColumns = 203;
  for (const DType stored : {kBFloat16, kFloat16, kFloat32}) {
    const Tensor b = NeedingAtLeast(stored, RandomTensor(kFloat32, {kDepth, kColumns}, 100));
    const Tensor transposed =
        Generate(kFloat32, {kColumns, kDepth}, [&](const Ints& at) { return At(b, {at[1], at[0]}); });
    for (const StridedMatrix& source : {ByRows(b), StridedMatrix{transposed, 0, 1, kDepth}}) {
      const PackedMatrix packed = PackFloats(source, kDepth, kColumns);
      EXPECT_EQ(packed.storage.bytes().size() < b.bytes().size(), stored != kFloat32);
      for (const int64_t rows : {1, 2, 6, 7}) {
        const Tensor a = RandomTensor(kFloat32, {rows, kDepth}, 5);
        Expect({"MatMul", {}, {a, b}}, {NaiveMatMul(a, b, {rows, kColumns})}, MatMulWith(packed));
      }
    }
  }
}

TEST_P(PackedProduct, KeepsInfinitiesAmongShortFloats) {
  const Tensor a = Tensor::FromInts(kFloat32, {1, 300}, {1});
  for (const double finite : {1.0, 257.0}) {
    const Tensor b = Generate(kFloat32, {300, 300},
                              [&](const Ints& at) { return at[0] == 7 && at[1] % 2 == 1 ? -HUGE_VAL : finite; });
    Expect({"MatMul", {}, {a, b}}, {NaiveMatMul(a, b, {1, 300})}, MatMulWith(PackFloats(ByRows(b), 300, 300)));
  }
}

CodedMatrix RandomCodes(int64_t depth, int64_t columns, int64_t block, int64_t least, int64_t most, bool has_zeros) {
  const Ints blocks = {depth / block, columns};
  return {.depth = depth,
          .columns = columns,
          .block = block,
          .codes = ByRows(
              Tensor::FromInts(least < 0 ? kInt8 : kUInt8, {depth, columns}, RandomInts(depth * columns, least, most))),
          .zeros = has_zeros ? ByRows(RandomTensor(kFloat32, blocks, 8)) : StridedMatrix(),
          .scales = ByRows(RandomTensor(kFloat32, blocks, 2))};
}

Tensor Decoded(const CodedMatrix& matrix) {
  return Generate(kFloat32, {matrix.depth, matrix.columns}, [&](const Ints& at) {
    const auto of_block = [&](const StridedMatrix& values) {
      return values ? At(values.tensor, {at[0] / matrix.block, at[1]}) : 0;
    };
    const double code = At(matrix.codes.tensor, at);
    return ((matrix.table ? matrix.table.DoubleAt(static_cast<int64_t>(code)) : code) - of_block(matrix.zeros)) *
               of_block(matrix.scales) +
           of_block(matrix.offsets);
  });
}

TEST_P(PackedProduct, OfCodes) {
  for (const auto [rows, depth, columns] : kSizes) {
    const Tensor a = RandomTensor(kFloat32, {rows, depth}, 3);
    for (const auto& [least, most] : {std::pair(0, 15), {-8, 7}, {100, 103}, {0, 255}, {-128, 127}}) {
      CodedMatrix matrix =
          RandomCodes(depth, columns, Between(0, 2) == 0 ? depth : std::min(depth, int64_t{8} << Between(0, 2)), least,
                      most, Between(0, 1) == 1);
      if (Between(0, 1) == 1) matrix.offsets = ByRows(RandomTensor(kFloat32, matrix.scales.tensor.sizes(), 9));
      if (most == 15 && rows % 2 == 1) matrix.table = RandomTensor(kFloat32, {16});
      const PackedMatrix packed = PackCodes(matrix);
      EXPECT_TRUE(depth == 1 || packed.panels.codes.bits == (most - least < 16 ? 4 : 8));
      const Tensor b = Decoded(matrix);
      Expect({"MatMul", {}, {a, b}}, {NaiveMatMul(a, b, {rows, columns})}, MatMulWith(packed));
    }
  }
}

TEST_P(PackedProduct, OfCodesAndRoundedActivations) {
  for (const auto [rows, depth, columns] : std::span(kSizes).subspan(1)) {
    for (const int64_t block : {int64_t{8}, int64_t{16}, int64_t{32}, depth}) {
      const CodedMatrix matrix = RandomCodes(depth, columns, block, 0, 15, block != 16);
      const Tensor codes = AnyBytes(kInt8, {rows, depth});
      const Tensor scales = RandomTensor(kFloat32, {rows, depth / block}, 2);
      const Tensor a = Generate(kFloat32, {rows, depth},
                                [&](const Ints& at) { return At(codes, at) * At(scales, {at[0], at[1] / block}); });
      const Tensor b = Decoded(matrix);
      Expect({"MatMul", {}, {codes, b, {}, scales}}, {NaiveMatMul(a, b, {rows, columns})},
             MatMulWith(PackCodes(matrix), block));
    }
  }
}

TEST_P(PackedProduct, OfCodesWithScalesInAsFewBitsAsAreExact) {
  for (const DType stored : {kBFloat16, kFloat16, kFloat32}) {
    for (const int64_t rows : {1, 7}) {
      CodedMatrix matrix = RandomCodes(96, 141, 32, 0, 15, rows == 1);
      matrix.scales = ByRows(NeedingAtLeast(stored, matrix.scales.tensor));
      const PackedMatrix packed = PackCodes(matrix);
      EXPECT_EQ(packed.panels.codes.header, stored);
      const Tensor a = RandomTensor(kFloat32, {rows, 96}, 9);
      const Tensor b = Decoded(matrix);
      const Tensor expected = NaiveMatMul(a, b, {rows, 141});
      Expect({"MatMul", {}, {a, b}}, {expected}, MatMulWith(packed));
      const Tensor ones = Tensor::FromInts(kFloat32, {rows, 3}, {1});
      Expect({"MatMul", {}, {Tensor::FromInts(kInt8, a.sizes(), a.ToInts()), b, {}, ones}}, {expected},
             MatMulWith(packed, 32));
    }
  }
}

// Pairs of large bytes are what saturates in other runtimes.
TEST_P(PackedProduct, OfBytesIsExact) {
  for (auto [rows, depth, columns] : kSizes) {
    depth += Between(0, 3);
    for (int form = 0; form < 8; ++form) {
      const Tensor a = AnyBytes(form % 2 == 0 ? kUInt8 : kInt8, {rows, depth});
      const Tensor a_zero = AnyBytes(a.dtype(), {});
      const Tensor b = AnyBytes(form / 2 % 2 == 0 ? kInt8 : kUInt8, {depth, columns});
      const Tensor b_zeros = Generate(kFloat32, {1, columns}, [&](const Ints&) {
        return (b.dtype() == kUInt8 ? 128 : 0) + (form < 4 ? 0 : Between(-128, 127));
      });
      const CodedMatrix matrix = {
          .depth = depth, .columns = columns, .block = depth, .codes = ByRows(b), .zeros = ByRows(b_zeros)};
      ASSERT_TRUE(matrix.CanPackAsBytes());
      const Tensor expected =
          NaiveMatMul(Minus(a, [&](const Ints&) { return a_zero.DoubleAt(0); }),
                      Minus(b, [&](const Ints& at) { return b_zeros.DoubleAt(at[1]); }), {rows, columns});
      for (const Arithmetic arithmetic : {Arithmetic::kPairs, Arithmetic::kQuads}) {
        Expect({"MatMul", {}, {a, b, {}, a_zero}}, {expected}, MatMulWith(PackBytes(matrix, 1, arithmetic)));
      }
    }
  }
}

// Without VNNI, two products are added in 16 bits, which these just fit or just don't.
TEST_P(PackedProduct, OfExtremeBytesNeverSaturates) {
  const Tensor a = Tensor::FromInts(kUInt8, {7, 40}, {255});
  for (const int weight : {-65, -64, 64, 65}) {
    const Tensor b = Tensor::FromInts(kInt8, {40, 70}, {weight});
    const CodedMatrix matrix = {.depth = 40, .columns = 70, .block = 40, .codes = ByRows(b)};
    EXPECT_EQ(matrix.HasSmallBytes(), std::abs(weight) == 64);
    Expect({"MatMul", {}, {a, b}}, {Tensor::FromInts(kInt32, {7, 70}, {int64_t{40} * 255 * weight})},
           MatMulWith(PackBytes(matrix, 1, Arithmetic::kQuads)));
  }
}

void ExpectConv(const Sliding& sliding, const std::vector<Tensor>& inputs,
                const std::shared_ptr<const Filters>& filters, const Tensor& expected, double tolerance = 0) {
  EXPECT_EQ(Compare(PackedConv(sliding, inputs, filters, expected), expected, {.rtol = 0, .atol = tolerance}).mismatch,
            "")
      << Join(sliding.x) << " by " << Join(inputs[1].sizes());
}

TEST_P(PackedProduct, ConvInGroupsAndDepthwise) {
  for (int i = 0; i < 60; ++i) {
    const bool is_depthwise = i % 2 == 0;
    const int64_t groups = is_depthwise ? Between(2, i % 4 == 0 ? 20 : 150) : Between(1, 3);
    Sliding sliding =
        Sliding::Random(Between(1, is_depthwise && groups > 20 ? 2 : 3), groups * (is_depthwise ? 1 : Between(1, 5)));
    sliding.x.back() += Between(0, 20);
    const int64_t filters = groups * (is_depthwise ? 1 : Between(1, 70));
    const Tensor x = RandomTensor(kFloat32, sliding.x, 3);
    const Tensor w = RandomTensor(kFloat32, FilterSizes(sliding, filters, groups), 3);
    const Tensor bias = i % 3 == 0 ? Tensor() : RandomTensor(kFloat32, {filters});
    ExpectConv(sliding, {x, w, bias}, std::make_shared<const Filters>(w, groups),
               NaiveConv(kFloat32, sliding, x, w, bias));
  }
}

TEST_P(PackedProduct, DepthwiseConvSlidesAlongRowsOfAnyLength) {
  for (int i = 0; i < 36; ++i) {
    const int64_t channels = Between(16, 150);
    const Ints kernel = {Between(1, 5), 3 + i % 3 * 2};
    const Sliding sliding = {{Between(1, 2), channels, Between(9, 12), kernel[1] + Between(0, i < 30 ? 20 : 200)},
                             kernel,
                             {Between(1, 3), 1 + i % 2},
                             {Between(1, 2), 1},
                             RandomInts(4, 0, 4)};
    const Tensor x = RandomTensor(kFloat32, sliding.x, 3);
    const Tensor w = RandomTensor(kFloat32, FilterSizes(sliding, channels, channels), 3);
    const Tensor bias = i % 5 == 0 ? Tensor() : RandomTensor(kFloat32, {channels});
    ExpectConv(sliding, {x, w, bias}, std::make_shared<const Filters>(w, channels),
               NaiveConv(kFloat32, sliding, x, w, bias));
  }
}

// Groups of 1 to 16 channels, with and without sliding, and with a last vector that is not whole.
TEST_P(PackedProduct, DepthwiseConvInGroupsAndOfBytes) {
  for (int i = 0; i < 60; ++i) {
    const int64_t members = std::min(int64_t{1} << i % 5, CurrentVectorUnit().lanes);
    const int64_t groups = Between(2, 1 + 70 / members);
    Sliding sliding = Sliding::Random(Between(1, 2), groups * members);
    if (i % 2 == 0)
      sliding = {{2, groups * members, 7, Between(7, 20)},
                 {3, 3 + i % 8 / 6 * 2},
                 RandomInts(2, 1, 2),
                 {1, 1},
                 RandomInts(4, 0, 2)};
    const Tensor w = RandomTensor(kFloat32, FilterSizes(sliding, groups * members, groups), 3);
    const Tensor bias = RandomTensor(kFloat32, {groups * members});
    const auto filters = std::make_shared<const Filters>(w, groups);
    ASSERT_TRUE(filters->is_depthwise());
    const Tensor codes = AnyBytes(i % 3 == 0 ? kInt8 : kUInt8, sliding.x);
    const Tensor zero = AnyBytes(codes.dtype(), {});
    const Tensor x = Generate(kFloat32, sliding.x, [&](const Ints& at) { return At(codes, at) - zero.DoubleAt(0); });
    const Tensor expected = NaiveConv(kFloat32, sliding, x, w, bias);
    ExpectConv(sliding, {x, w, bias}, filters, expected);
    ExpectConv(sliding, {codes, w, bias, zero}, filters, expected);
  }
}

TEST_P(PackedProduct, ConvWhoseOuterTapsSeeOnlyPadding) {
  for (int i = 0; i < 60; ++i) {
    const int64_t groups = i % 2 == 0 ? 12 : 1;
    const Ints dilations = {Between(1, 7), Between(1, 7)};
    const Ints pads = {Between(1, 2) * dilations[0], 2 * dilations[1], Between(1, 9) + dilations[0],
                       Between(0, 2) * dilations[1]};
    const Sliding sliding = {
        {2, 12, Between(1, 5), Between(1, 5)}, {3, 3}, {Between(1, 3), Between(1, 3)}, dilations, pads};
    const Tensor x = RandomTensor(kFloat32, sliding.x, 3);
    const Tensor w = RandomTensor(kFloat32, FilterSizes(sliding, 12, groups), 3);
    ExpectConv(sliding, {x, w, Tensor()}, std::make_shared<const Filters>(w, groups),
               NaiveConv(kFloat32, sliding, x, w, {}));
  }
}

Sliding ThreeByThree(const Ints& x, const Ints& pads) { return {x, {3, 3}, {1, 1}, {1, 1}, pads}; }

// Results have a deviation of about 1.
TEST_P(PackedProduct, WinogradStaysWithinItsBound) {
  const std::pair<Sliding, int64_t> cases[] = {{ThreeByThree({1, 130, 7, 7}, {1, 1, 1, 1}), 140},
                                               {ThreeByThree({2, 21, 30, 27}, {2, 0, 1, 3}), 37},
                                               {ThreeByThree({1, 16, 5, 170}, {0, 0, 0, 0}), 70}};
  for (const auto& [sliding, filters] : cases) {
    const Tensor x = Fractions(sliding.x, 1);
    const Tensor w = Fractions(FilterSizes(sliding, filters), 1 / std::sqrt(9 * sliding.x[1]));
    const Tensor bias = Fractions({filters}, 1);
    ExpectConv(sliding, {x, w, bias}, std::make_shared<const Filters>(w, 1), NaiveConv(kFloat32, sliding, x, w, bias),
               2e-5);
  }
}

TEST_P(PackedProduct, WinogradSpreadsNoInfinityAndSparesWholeNumbers) {
  const Sliding sliding = ThreeByThree({1, 32, 16, 16}, {1, 1, 1, 1});
  Tensor x = Fractions(sliding.x, 1);
  x.mutable_data<float>()[37] = INFINITY;
  x.mutable_data<float>()[700] = NAN;
  const Tensor w = Fractions(FilterSizes(sliding, 32), 0.06);
  ExpectConv(sliding, {x, w}, std::make_shared<const Filters>(w, 1), NaiveConv(kFloat32, sliding, x, w), 2e-5);

  const Tensor whole_x = RandomTensor(kFloat32, sliding.x, 200);
  const Tensor whole_w = RandomTensor(kFloat32, w.sizes(), 200);
  ExpectConv(sliding, {whole_x, whole_w}, std::make_shared<const Filters>(whole_w, 1),
             NaiveConv(kFloat32, sliding, whole_x, whole_w));
}

void ExpectExactConv(const Sliding& sliding, const Tensor& x, const Tensor& x_zero, const Tensor& w,
                     const Tensor& w_zeros) {
  const int64_t filters = w.sizes()[0];
  const int64_t depth = w.element_count() / filters;
  const CodedMatrix matrix = {
      .depth = depth, .columns = filters, .block = depth, .codes = {w, 0, 1, depth}, .zeros = ByRows(w_zeros)};
  const Tensor expected = NaiveConv(kInt32, sliding, Minus(x, [&](const Ints&) { return x_zero.DoubleAt(0); }),
                                    Minus(w, [&](const Ints& at) { return w_zeros.DoubleAt(at[0]); }));
  for (const Arithmetic arithmetic : {Arithmetic::kPairs, Arithmetic::kQuads}) {
    const auto packed = std::make_shared<const Filters>(PackBytes(matrix, ElementCount(sliding.kernel), arithmetic));
    ExpectConv(sliding, {x, w, {}, x_zero}, packed, expected);
  }
}

TEST_P(PackedProduct, ConvOfBytesIsExact) {
  // Winograd's, with small squares and large ones, and with filters that a tile, a thread or all threads transform.
  const std::pair<Ints, int64_t> planes[] = {{{1, 61, 6, 6}, 70},    {{2, 62, 9, 12}, 70},  {{3, 63, 9, 12}, 70},
                                             {{1, 97, 24, 24}, 130}, {{1, 66, 40, 43}, 64}, {{3, 120, 20, 21}, 125}};
  for (int i = 0; i < 27; ++i) {
    const bool is_plane = i < std::ssize(planes);
    const Sliding sliding =
        is_plane ? ThreeByThree(planes[i].first, {1, i % 3, 1, 0}) : Sliding::Random(Between(1, 3), Between(1, 9));
    const int64_t filters = is_plane ? planes[i].second : Between(1, 40);
    const Tensor x = AnyBytes(i % 2 == 0 ? kUInt8 : kInt8, sliding.x);
    ExpectExactConv(sliding, x, AnyBytes(x.dtype(), {}), AnyBytes(kInt8, FilterSizes(sliding, filters)),
                    RandomTensor(kFloat32, {1, filters}, i % 3 == 1 ? 127 : 0));
  }
}

// With every size of group and kernel, pads wider than the kernel, and rows longer than a tile.
TEST_P(PackedProduct, DepthwiseConvOfBytesIsExact) {
  const VectorUnit unit = CurrentVectorUnit();
  if (!unit.sums_bytes) GTEST_SKIP() << "the processor has no such instruction";
  for (int i = 0; i < 70; ++i) {
    const int64_t members = std::min(int64_t{1} << i % 5, unit.lanes);
    const int64_t groups = unit.lanes / members + Between(members == unit.lanes ? 1 : 0, 40 / members);
    Sliding sliding = {.x = {Between(1, 2), groups * members}};
    for (int64_t axis = i % 9 == 0 ? 1 : 0; axis < 2; ++axis) {
      sliding.kernel.push_back(axis == 0 ? 1 + i % 7 : Between(1, 7));
      sliding.strides.push_back(Between(1, 3));
      sliding.dilations.push_back(Between(1, 2));
      const int64_t extent = (sliding.kernel.back() - 1) * sliding.dilations.back() + 1;
      sliding.x.push_back(extent + (axis == 0 ? Between(0, 3) : i == 0 ? 7000 : Between(0, 25)));
    }
    sliding.pads = RandomInts(2 * std::ssize(sliding.kernel), 0, i % 4 == 0 ? 0 : 4);
    const Tensor x = AnyBytes(i % 3 == 0 ? kInt8 : kUInt8, sliding.x);
    const Tensor zero = AnyBytes(x.dtype(), {});
    const Tensor w = AnyBytes(i % 2 == 0 ? kInt8 : kUInt8, FilterSizes(sliding, groups * members, groups));
    const double middle = w.dtype() == kUInt8 ? 128 : 0;
    const int64_t depth = w.element_count() / groups / members;
    const CodedMatrix matrix = {.depth = depth,
                                .columns = groups * members,
                                .block = depth,
                                .codes = {w, 0, 1, depth},
                                .zeros = {Tensor::FromDoubles(kFloat32, {}, {middle})}};
    const std::optional<PackedMatrix> packed = PackDepthwiseBytes(matrix, w.sizes());
    ASSERT_TRUE(packed);
    ExpectConv(sliding, {x, w, {}, zero}, std::make_shared<const Filters>(packed.value(), true),
               NaiveConv(kInt32, sliding, Minus(x, [&](const Ints&) { return zero.DoubleAt(0); }),
                         Minus(w, [&](const Ints&) { return middle; })));
  }
}

// Pads may be wider than the kernel, and the image narrower. The last has bands longer than one pass takes.
TEST_P(PackedProduct, ConvOfBytesLeavesOutItsPadding) {
  for (int i = 0; i < 24; ++i) {
    const int64_t rank = i % 6 == 5 ? 1 : 2;
    Sliding sliding = {.x = {Between(1, 2), 64 + 4 * Between(0, 2)}, .dilations = Ints(rank, 1)};
    for (int64_t axis = 0; axis < rank; ++axis) {
      sliding.x.push_back(i == 23 ? 900 : Between(1, 9));
      sliding.kernel.push_back(Between(2, 4));
      sliding.strides.push_back(Between(1, 2));
      sliding.pads.push_back(Between(0, 5));
    }
    for (int64_t axis = 0; axis < rank; ++axis) {
      const int64_t missing = sliding.kernel[axis] - sliding.x[2 + axis] - sliding.pads[axis];
      sliding.pads.push_back(std::max(Between(0, 3), missing));
    }
    const int64_t filters = i % 4 == 0 ? Between(65, 140) : Between(1, 20);
    const Tensor x = AnyBytes(i % 2 == 0 ? kUInt8 : kInt8, sliding.x);
    const Tensor x_zero =
        i % 3 == 0 ? Tensor::FromInts(x.dtype(), {}, {i % 2 == 0 ? 0 : -128}) : AnyBytes(x.dtype(), {});
    ExpectExactConv(sliding, x, x_zero, AnyBytes(kInt8, FilterSizes(sliding, filters)),
                    RandomTensor(kFloat32, {1, filters}, 0));
  }
}

// With 57 channels of 255 by 255, a result just fits the bits that large squares leave it, and with 58 it does not.
TEST_P(PackedProduct, WinogradOfExtremeBytesNeverOverflows) {
  for (const int64_t channels : {57, 58}) {
    const Sliding sliding = ThreeByThree({1, channels, 16, 16}, {0, 0, 0, 0});
    const Tensor w = Tensor::FromInts(kInt8, FilterSizes(sliding, 40), {-128});
    const Tensor w_zeros = Tensor::FromInts(kFloat32, {1, 40}, {127});
    for (const int64_t zero : {0, 255}) {
      ExpectExactConv(sliding, Tensor::FromInts(kUInt8, sliding.x, {255 - zero}), Tensor::FromInts(kUInt8, {}, {zero}),
                      w, w_zeros);
    }
  }
}

}  // namespace
}  // namespace opexpand::naive
