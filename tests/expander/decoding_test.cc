// Decodes token by token over a cache of fixed size, with static shapes throughout.
#include <cmath>

#include <gmock/gmock.h>

#include "tests/support/support.h"

namespace opexpand {
namespace {

constexpr int kSize = 2;
constexpr int kCapacity = 5;
using Vector = std::vector<double>;

// Attention of one query over a row's history, straight from its definition.
Vector Attend(const Vector& query, const std::vector<Vector>& keys, const std::vector<Vector>& values) {
  Vector sum(kSize);
  double total = 0;
  for (size_t j = 0; j < keys.size(); ++j) {
    const double weight = std::exp((query[0] * keys[j][0] + query[1] * keys[j][1]) / std::sqrt(kSize));
    total += weight;
    for (int i = 0; i < kSize; ++i) sum[i] += weight * values[j][i];
  }
  return {sum[0] / total, sum[1] / total};
}

TEST(Decoding, ThreeStepsOnAFixedSizeCache) {
  const Model source = test::SharedToolkit().Parse(R"(<ir_version: 10, opset_import: ["" : 17, "com.microsoft" : 1]>
    g (float[1,1,4] q, float[1,1,2] k, float[1,1,2] v, float[1,1,5,2] pk, float[1,1,5,2] pv, int32[1] last, int32 total)
      => (float[1,1,4] y, float[1,1,5,2] nk, float[1,1,5,2] nv) {
      y, nk, nv = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(q, k, v, pk, pv, last, total) })");
  const Model model = test::SharedToolkit().Rewrite(source, Target::Builtin("qnn")).model;
  for (const GraphValue& value : model.graph.values()) EXPECT_TRUE(value.abstract.shape.is_static()) << value.name;

  // What lies past a row's length must not matter.
  Tensor key_cache = Tensor::FromDoubles(DType::kFloat32, {1, 1, kCapacity, kSize}, {NAN});
  Tensor value_cache = key_cache;
  std::vector<Vector> keys;
  std::vector<Vector> values;
  for (int step = 0; step < 3; ++step) {
    const Vector query = {0.5, -1.0 + step, 2.0 - step, 0.25};
    keys.push_back({1.0 - step, 0.5 * step});
    values.push_back({3.0 + step, -2.0 * step});
    const auto token = [](const Vector& data) {
      return Tensor::FromDoubles(DType::kFloat32, {1, 1, std::ssize(data)}, data);
    };
    const std::vector<Tensor> outputs =
        test::RunModel(model, {{"q", token(query)},
                               {"k", token(keys.back())},
                               {"v", token(values.back())},
                               {"pk", key_cache},
                               {"pv", value_cache},
                               {"last", Tensor::FromInts(DType::kInt32, {1}, {step})},
                               {"total", Tensor::FromInts(DType::kInt32, {}, {step + 1})}});
    const Vector first = Attend({query[0], query[1]}, keys, values);
    const Vector second = Attend({query[2], query[3]}, keys, values);
    EXPECT_EQ(test::Mismatch(outputs[0], token({first[0], first[1], second[0], second[1]})), "") << "step " << step;
    key_cache = outputs[1];
    value_cache = outputs[2];
  }
}

}  // namespace
}  // namespace opexpand
