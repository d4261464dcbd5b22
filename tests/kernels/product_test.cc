// MatMul, Conv and MaxPool, against their definitions. Operands are small whole numbers, so results must be exact.
#include "opexpand/kernels/products/product.h"

#include <algorithm>
#include <cmath>

#include "naive_products.h"

namespace opexpand::naive {
namespace {

using enum DType;

struct MatMulShapes {
  Ints a;
  Ints b;
  Ints result;
};

TEST(MatMul, EveryType) {
  for (const DType dtype : kNumericTypes.ToVector()) {
    const Tensor a = RandomTensor(dtype, {2, 1, 5, 17}, 2);
    const Tensor b = RandomTensor(dtype, {3, 17, 9}, 2);
    Expect({"MatMul", {}, {a, b}}, {NaiveMatMul(a, b, {2, 3, 5, 9})});
  }
}

TEST(MatMul, Tiles) {
  const MatMulShapes cases[] = {{{300, 20}, {20, 210}, {300, 210}},
                                {{3, 7, 301}, {301, 403}, {3, 7, 403}},
                                {{70, 1, 33}, {1, 33, 40}, {70, 1, 40}},
                                {{1, 900}, {900, 1300}, {1, 1300}},
                                {{5, 3, 41, 32}, {5, 3, 32, 50}, {5, 3, 41, 50}},
                                {{900, 2, 2, 3}, {900, 1, 3, 2}, {900, 2, 2, 2}},
                                {{40, 600}, {2, 600, 1}, {2, 40, 1}},
                                {{50, 1}, {1, 50}, {50, 50}},
                                {{2, 0}, {0, 3}, {2, 3}}};
  for (const auto& shapes : cases) {
    for (const DType dtype : {kFloat32, kFloat16}) {
      const Tensor a = RandomTensor(dtype, shapes.a, 3);
      const Tensor b = RandomTensor(dtype, shapes.b, 3);
      const Tensor expected = NaiveMatMul(a, b, shapes.result);
      Expect({"MatMul", {}, {a, b}}, {expected});
    }
  }
}

TEST(MatMul, Vectors) {
  const Tensor vector = RandomTensor(kFloat32, {40});
  const Tensor stack = RandomTensor(kFloat32, {2, 40, 40});
  const Tensor row = vector.Reshaped({1, 40});
  const Tensor column = vector.Reshaped({40, 1});
  Expect({"MatMul", {}, {vector, stack}}, {NaiveMatMul(row, stack, {2, 1, 40}).Reshaped({2, 40})});
  Expect({"MatMul", {}, {stack, vector}, {1}}, {NaiveMatMul(stack, column, {2, 40, 1}).Reshaped({2, 40})});
  Expect({"MatMul", {}, {vector, vector}}, {NaiveMatMul(row, column, {1, 1}).Reshaped({})});
}

TEST(MatMul, HalfTypesAccumulateInFloat32) {
  const Tensor ones = Tensor::FromDoubles(kBFloat16, {4096}, {1});
  Expect({"MatMul", {}, {ones, ones}}, {Tensor::FromDoubles(kBFloat16, {}, {4096})});
}

struct Fusion {
  std::optional<RegionView> a;
  std::optional<RegionView> b;
  std::optional<Region> epilogue;
};

Kernel Fused(const Fusion& fusion) {
  return Unprepared([=](const Call& call) {
    MatMulWork work = DenseMatMul(call);
    work.a = fusion.a.value_or(work.a);
    if (fusion.b) {
      work.b = *fusion.b;
      work.b.strides.insert(work.b.strides.end() - 2, 0);
    }
    work.epilogue = fusion.epilogue;
    return CompileMatMul(work);
  });
}

Tensor Viewed(const Tensor& tensor, const RegionView& view) {
  return Generate(tensor.dtype(), tensor.sizes(), [&](const Ints& index) {
    int64_t offset = view.offset;
    for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * view.strides[axis];
    return tensor.DoubleAt(offset);
  });
}

TEST(MatMul, ReadsOperandsThroughViews) {
  // Heads side by side in each row; transposed; the batch innermost; backwards; one row for all.
  const RegionView views[] = {
      {0, {36, 108, 1}}, {0, {36, 1, 108}}, {0, {1, 108, 3}}, {0, {-1296, 36, -1}, 2627}, {0, {36, 0, 1}, 5}};
  for (const DType dtype : {kFloat32, kBFloat16, kInt32}) {
    const Tensor a = RandomTensor(dtype, {3, 36, 36}, 3);
    const Tensor b = RandomTensor(dtype, {3, 36, 36}, 3);
    const Tensor weights = RandomTensor(dtype, {36, 36}, 3);
    for (const RegionView& a_view : views) {
      Expect({"MatMul", {}, {a, weights}, {1}}, {NaiveMatMul(Viewed(a, a_view), weights, a.sizes())}, Fused({a_view}));
      for (RegionView b_view : views) {
        b_view.buffer = 1;
        Expect({"MatMul", {}, {a, b}}, {NaiveMatMul(Viewed(a, a_view), Viewed(b, b_view), a.sizes())},
               Fused({a_view, b_view}));
      }
    }
  }
}

TEST(MatMul, RunsAnEpilogue) {
  // Tiles hold whole rows at the first depth, and parts of rows at the second.
  for (const int64_t depth : {8, 250}) {
    for (const DType dtype : {kFloat32, kFloat16}) {
      const Ints sizes = {2, 135, 210};
      const Tensor a = RandomTensor(dtype, {2, 135, depth}, 2);
      const Tensor b = RandomTensor(dtype, {depth, 210}, 2);
      const Tensor bias = RandomTensor(dtype, {210});
      const Tensor product = NaiveMatMul(a, b, sizes);
      const Tensor sum = Generate(dtype, sizes, [&](const Ints& at) { return At(product, at) + bias.DoubleAt(at[2]); });

      Region region = {.sizes = sizes, .row_rank = 1};
      const int read = region.AddInput(dtype, {kProductBuffer, BroadcastStrides(sizes, 3)});
      const int add = region.AddStep(RegionOp::kAdd, dtype, {read, region.AddInput(dtype, {2, {0, 0, 1}})});
      region.outputs = {{add, {0, BroadcastStrides(sizes, 3)}}};
      Expect({"MatMul", {}, {a, b, bias}, {1}}, {sum}, Fused({.epilogue = region}));

      region.outputs.push_back({region.AddStep(RegionOp::kReduceMax, dtype, {add}), {1, {135, 1, 0}}});
      const Tensor maxima = Generate(dtype, {2, 135}, [&](const Ints& at) {
        double largest = -INFINITY;
        for (int64_t i = 0; i < 210; ++i) largest = std::max(largest, At(sum, {at[0], at[1], i}));
        return largest;
      });
      Expect({"MatMul", {}, {a, b, bias}, {1}}, {sum, maxima}, Fused({.epilogue = region}));
    }
  }
}

void CheckConv(DType dtype, const Sliding& sliding, int64_t filters, int64_t groups) {
  const int64_t channels = sliding.x[1] / groups;
  Ints w_sizes = {filters, channels};
  w_sizes.insert(w_sizes.end(), sliding.kernel.begin(), sliding.kernel.end());
  const Tensor x = RandomTensor(dtype, sliding.x, 2);
  const Tensor w = RandomTensor(dtype, w_sizes, 2);
  const Tensor bias = Between(0, 2) == 0 ? Tensor() : RandomTensor(dtype, {filters}, 9);
  const Tensor expected = NaiveConv(dtype, sliding, x, w, bias);
  Expect({"Conv", sliding.With("group", groups), {x, w, bias}}, {expected});
}

TEST(Conv, AnyRankTypeAndGrouping) {
  for (int64_t rank = 1; rank <= 4; ++rank) {
    for (const DType dtype : kFloatTypes.ToVector()) {
      for (int i = 0; i < (dtype == kFloat32 ? 20 : 2); ++i) {
        const int64_t groups = Between(1, 3);
        CheckConv(dtype, Sliding::Random(rank, groups * Between(1, 3)), groups * Between(1, 3), groups);
      }
    }
  }
  CheckConv(kFloat32, {{1, 0, 3}, {2}, {1}, {1}, {0, 0}}, 2, 1);
}

TEST(Conv, TilesOfBandsFiltersGroupsAndImages) {
  CheckConv(kFloat32, {{1, 70, 61, 50}, {3, 2}, {2, 1}, {2, 1}, {3, 1, 2, 0}}, 5, 1);
  CheckConv(kFloat16, {{2, 30, 1, 5003}, {1, 4}, {1, 1}, {1, 3}, {0, 9, 0, 2}}, 3, 1);
  CheckConv(kFloat32, {{1, 700, 2, 3}, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}}, 75, 1);
  CheckConv(kFloat32, {{1, 1500, 5}, {4}, {1}, {1}, {0, 1}}, 300, 5);
  CheckConv(kFloat32, {{37, 200, 12}, {3}, {2}, {1}, {1, 1}}, 200, 200);
}

TEST(Conv, PadsAutomatically) {
  const auto line = [](const std::vector<double>& values) {
    return Tensor::FromDoubles(kFloat32, {1, 1, std::ssize(values)}, values);
  };
  const std::vector<Tensor> inputs = {line({1, 2, 3}), line({10, 1})};
  Expect({"Conv", {{"group", 1}, {"auto_pad", "SAME_UPPER"}}, inputs}, {line({12, 23, 30})});
  Expect({"Conv", {{"group", 1}, {"auto_pad", "SAME_LOWER"}}, inputs}, {line({1, 12, 23})});
  ExpectInvalid({"Conv", {{"group", 2}}, inputs}, line({0, 0}), "2 groups");
}

TEST(Products, GiveTheSameBitsOnAnyNumberOfThreads) {
  const auto fractions = [](const Ints& sizes) {
    return Generate(kFloat32, sizes, [](const Ints&) { return Between(-999, 999) / 777.0; });
  };
  const std::pair<Node, Ints> cases[] = {
      {{"MatMul", {}, {fractions({130, 500}), fractions({500, 400})}, {1}}, {130, 400}},
      {{"Conv", {{"group", 1}}, {fractions({2, 40, 50, 50}), fractions({48, 40, 3, 3})}, {1}}, {2, 48, 48, 48}}};
  for (const auto& [node, sizes] : cases) {
    const std::vector<Tensor> like = {Tensor::Allocate(kFloat32, sizes)};
    for (const int threads : {2, 5}) EXPECT_TRUE(Compute(node, like, 1) == Compute(node, like, threads)) << node.op;
  }
}

TEST(MaxPool, AnyRankAndType) {
  for (int64_t rank = 1; rank <= 4; ++rank) {
    for (const DType dtype : {kFloat32, kFloat32, kFloat32, kFloat32, kFloat16, kFloat64, kInt8, kUInt8}) {
      const Sliding sliding = Sliding::Random(rank, 2);
      const Tensor x = RandomTensor(dtype, sliding.x, 5);
      const Ints sizes = sliding.ResultSizes(2);
      const Tensor indices = Generate(kInt64, sizes, [&](const Ints& at) {
        const int64_t channel = (at[0] * 2 + at[1]) * ElementCount(std::span(sliding.x).subspan(2));
        int64_t best = -1;
        for (const auto& [tap, position] : sliding.Taps(at)) {
          if (best < 0 || x.DoubleAt(channel + position) > x.DoubleAt(best)) best = channel + position;
        }
        return best;
      });
      const Tensor maxima = Generate(dtype, sizes, [&](const Ints& at) {
        return At(indices, at) < 0 ? LowestValue(dtype) : x.DoubleAt(At(indices, at));
      });
      Expect({"MaxPool", sliding.With("storage_order", 0), {x}}, {maxima});
      Expect({"MaxPool", sliding.With("storage_order", 0), {x}}, {maxima, indices});
    }
  }
}

TEST(MaxPool, Corners) {
  const Tensor x = Tensor::FromDoubles(kFloat32, {1, 1, 2, 3}, {1, 9, NAN, 3, 4, 5});
  const Attributes attributes = {
      {"kernel_shape", Ints{2, 2}}, {"strides", Ints{2, 2}}, {"ceil_mode", 1}, {"storage_order", 1}};
  const Tensor maxima = Tensor::FromDoubles(kFloat32, {1, 1, 1, 2}, {9, NAN});
  Expect({"MaxPool", attributes, {x}}, {maxima});
  Expect({"MaxPool", attributes, {x}}, {maxima, Tensor::FromInts(kInt64, {1, 1, 1, 2}, {2, 4})});
}

}  // namespace
}  // namespace opexpand::naive
