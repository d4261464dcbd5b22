// Paired products against sums in float64. Each result must be as near as its own terms allow, whatever its neighbours
// are.
#include <cmath>

#include "packed_products.h"

namespace opexpand::naive {
namespace {

using enum DType;
using namespace products;

Tensor Changed(const Tensor& tensor, const std::function<double(const Ints&, double)>& change, DType dtype = kFloat32) {
  return Generate(dtype, tensor.sizes(), [&](const Ints& at) { return change(at, At(tensor, at)); });
}

Tensor Exact(const Tensor& tensor) { return Tensor::FromDoubles(kFloat64, tensor.sizes(), tensor.ToDoubles()); }

Tensor Magnitudes(const Tensor& tensor) {
  return Changed(tensor, [](const Ints&, double value) { return std::abs(value); }, kFloat64);
}

// As for a plain sum, each term may round once at the size of all terms together, and those errors add up at random.
void ExpectNear(const Tensor& result, const Tensor& exact, const Tensor& magnitudes, int64_t terms) {
  const double roundings = 2 * std::sqrt(terms);
  for (int64_t i = 0; i < result.element_count(); ++i) {
    const double expected = exact.DoubleAt(i);
    if (std::isfinite(expected)) {
      ASSERT_NEAR(result.DoubleAt(i), expected, roundings * 0x1p-24 * magnitudes.DoubleAt(i)) << "at " << i;
    } else {
      ASSERT_THAT(result.DoubleAt(i), testing::NanSensitiveDoubleEq(expected)) << "at " << i;
    }
  }
}

// Elsewhere the same cases run on plain products.
void ExpectBalanced(const PackedMatrix& packed, bool is_balanced) {
  EXPECT_EQ(packed.panels.balance_at > 0, is_balanced && CurrentVectorUnit().adds_beside_products);
}

void ExpectProduct(const Tensor& a, const Tensor& b, bool is_balanced) {
  const Ints sizes = {a.sizes()[0], b.sizes()[1]};
  const PackedMatrix packed = PackFloats(ByRows(b), b.sizes()[0], b.sizes()[1]);
  ExpectBalanced(packed, is_balanced);
  const Node node = {"MatMul", {}, {a, b}};
  const Tensor like = Tensor::FromInts(kFloat32, sizes, {0});
  const Tensor result = Compute(node, {like}, 3, MatMulWith(packed))[0];
  ExpectNear(result, NaiveMatMul(Exact(a), b, sizes), NaiveMatMul(Magnitudes(a), Magnitudes(b), sizes), b.sizes()[0]);
  EXPECT_TRUE(result == Compute(node, {like}, 1, MatMulWith(packed))[0]);
}

TEST(PairedProduct, OfAnySizesAndStoredTypes) {
  // Rows, depth, columns and type, around the edges of groups of rows, thirds, parts of the depth, panels and tiles.
  const std::pair<std::array<int64_t, 3>, DType> cases[] = {{{32, 130, 200}, kFloat32},  {{33, 385, 129}, kFloat32},
                                                            {{201, 128, 160}, kFloat32}, {{64, 770, 257}, kFloat16},
                                                            {{39, 511, 145}, kBFloat16}, {{31, 128, 128}, kFloat32}};
  for (const auto& [sizes, stored] : cases) {
    const auto [rows, depth, columns] = sizes;
    const Tensor b = Tensor::FromDoubles(stored, {depth, columns}, Fractions({depth, columns}, 1).ToDoubles());
    ExpectProduct(Fractions({rows, depth}, 1), Tensor::FromDoubles(kFloat32, b.sizes(), b.ToDoubles()), true);
  }
}

TEST(PairedProduct, OfRowsColumnsAndFeaturesOfAnySize) {
  const Ints of_rows = RandomInts(70, -30, 30);
  const Ints of_features = RandomInts(200, -20, 20);
  const Ints of_columns = RandomInts(150, -40, 40);
  const Tensor a = Changed(Fractions({70, 200}, 1), [&](const Ints& at, double value) {
    return std::ldexp(value, static_cast<int>(of_rows[at[0]] + of_features[at[1]]));
  });
  const Tensor b = Changed(Fractions({200, 150}, 1), [&](const Ints& at, double value) {
    return at[0] == 5 || at[1] == 9 ? 0 : std::ldexp(value, static_cast<int>(of_columns[at[1]] - of_features[at[0]]));
  });
  ExpectProduct(a, b, true);
}

TEST(PairedProduct, OfFactorsThatAreAllPositive) {
  const auto raised = [](const Ints&, double value) { return 4 + value; };
  ExpectProduct(Changed(Fractions({40, 768}, 1), raised), Changed(Fractions({768, 132}, 1), raised), true);
}

// A column of the weights ignores feature 7, so nothing of that may show in it.
TEST(PairedProduct, LeavesOddRowsToPlainProducts) {
  const Tensor b =
      Changed(Fractions({400, 132}, 1), [](const Ints& at, double value) { return at == Ints{7, 3} ? 0 : value; });
  const std::function<double(int64_t, double)> oddities[] = {
      [](int64_t k, double value) { return k == 7 ? 1e7 : value; },
      [](int64_t k, double value) { return k == 390 ? HUGE_VAL : value; },
      [](int64_t k, double value) { return k == 0 ? NAN : value; },
      [](int64_t k, double /*value*/) { return k == 7 ? 1 : 0; },
      [](int64_t /*k*/, double /*value*/) { return 0; },
      [](int64_t /*k*/, double value) { return 1e30 * value; },
      [](int64_t /*k*/, double value) { return 1e-30 * value; }};
  for (const auto& oddity : oddities) {
    for (const int64_t period : {2, 47}) {
      ExpectProduct(
          Changed(Fractions({48, 400}, 1),
                  [&](const Ints& at, double value) { return at[0] % period == 0 ? oddity(at[1], value) : value; }),
          b, true);
    }
  }
}

TEST(PairedProduct, SparesSparseWholeAndInfiniteWeights) {
  // A spectrum, whose upper half is quiet, and a bank of filters.
  const Tensor a =
      Changed(Fractions({40, 256}, 1), [](const Ints& at, double value) { return at[1] < 128 ? value : 1e-6 * value; });
  const Tensor b = Fractions({256, 128}, 1);
  ExpectProduct(
      a, Changed(b, [](const Ints& at, double value) { return std::abs(at[0] - 2 * at[1]) < 20 ? value : 0; }), false);
  ExpectProduct(a, Changed(b, [](const Ints& at, double value) { return at == Ints{200, 77} ? HUGE_VAL : value; }),
                false);

  const Tensor whole_a = RandomTensor(kFloat32, a.sizes());
  const Tensor whole_b = RandomTensor(kFloat32, b.sizes());
  Expect({"MatMul", {}, {whole_a, whole_b}}, {NaiveMatMul(whole_a, whole_b, {40, 128})},
         MatMulWith(PackFloats(ByRows(whole_b), 256, 128)));
}

TEST(PairedProduct, SeesNewRowsAtTheSameAddress) {
  const Tensor b = Fractions({128, 128}, 1);
  const Kernel kernel = MatMulWith(PackFloats(ByRows(b), 128, 128));
  Tensor a = Fractions({32, 128}, 1);
  const Tensor first = Compute({"MatMul", {}, {a, b}}, {a}, 1, kernel)[0];
  for (float& value : std::span(a.mutable_data<float>(), a.element_count())) value *= 2;
  EXPECT_TRUE(Compute({"MatMul", {}, {a, b}}, {a}, 1, kernel)[0] ==
              Changed(first, [](const Ints&, double value) { return 2 * value; }));
}

TEST(PairedProduct, OfAConvsWindows) {
  const Sliding cases[] = {{{2, 50, 15, 14}, {3, 3}, {2, 2}, {1, 2}, {0, 0, 0, 0}},
                           {{1, 130, 9, 8}, {1, 1}, {1, 1}, {1, 1}, {0, 0, 0, 0}},
                           {{1, 90, 70}, {5}, {1}, {1}, {2, 2}}};
  for (const Sliding& sliding : cases) {
    const Tensor x = Fractions(sliding.x, 1);
    const Tensor w = Fractions(FilterSizes(sliding, 140), 1);
    const Tensor bias = Fractions({140}, 1);
    const auto filters = std::make_shared<const Filters>(w, 1);
    ExpectBalanced(filters->packed(), true);
    ExpectNear(PackedConv(sliding, {x, w, bias}, filters, Tensor::FromInts(kFloat32, sliding.ResultSizes(140), {0})),
               NaiveConv(kFloat64, sliding, x, w, bias),
               NaiveConv(kFloat64, sliding, Magnitudes(x), Magnitudes(w), Magnitudes(bias)), w.element_count() / 140);
  }
}

}  // namespace
}  // namespace opexpand::naive
