// Runs one built-in kernel, and builds the tensors that it is compared with one element at a time.
#pragma once

#include <cstring>
#include <functional>
#include <random>

#include <gmock/gmock.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>

#include "opexpand/ir/error.h"
#include "opexpand/kernels/kernel.h"

namespace opexpand::naive {

inline int64_t Between(int64_t low, int64_t high) {
  static std::mt19937_64 random(7);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  return std::uniform_int_distribution<int64_t>(low, high)(random);
}

inline Ints RandomInts(int64_t count, int64_t low, int64_t high) {
  Ints values(count);
  for (int64_t& value : values) value = Between(low, high);
  return values;
}

// Small whole numbers, whose sums and products are exact in any order.
inline Tensor RandomTensor(DType dtype, const Ints& sizes, int64_t limit = 100) {
  const int64_t low = IsFloat(dtype) || IsSigned(dtype) ? -limit : 0;
  return Tensor::FromInts(dtype, sizes, RandomInts(ElementCount(sizes), low, dtype == DType::kBool ? 1 : limit));
}

// In row-major order.
inline void ForEachIndex(const Ints& sizes, const std::function<void(const Ints&)>& visit) {
  Ints index(sizes.size());
  for (int64_t left = ElementCount(sizes); left > 0; --left) {
    visit(index);
    for (size_t axis = sizes.size(); axis-- > 0;) {
      if (++index[axis] < sizes[axis]) break;
      index[axis] = 0;
    }
  }
}

inline int64_t Flat(const Ints& sizes, const Ints& index) {
  int64_t flat = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) flat = flat * sizes[axis] + index[axis];
  return flat;
}

inline double At(const Tensor& tensor, const Ints& index) { return tensor.DoubleAt(Flat(tensor.sizes(), index)); }

inline Tensor Generate(DType dtype, const Ints& sizes, const std::function<double(Ints)>& element) {
  std::vector<double> values;
  ForEachIndex(sizes, [&](const Ints& index) { values.push_back(element(index)); });
  return Tensor::FromDoubles(dtype, sizes, values);
}

inline const KernelRegistry& Builtins() {
  static const KernelRegistry registry = [] {
    KernelRegistry kernels;
    RegisterBuiltinKernels(kernels);
    return kernels;
  }();
  return registry;
}

struct Node {
  std::string op;
  Attributes attributes;
  std::vector<Tensor> inputs;  // An empty one is absent.
  std::vector<int> constants;  // Which of them the kernel may know before it runs.
};

// The outputs have the types of `like`.
inline std::vector<Tensor> Compute(const Node& node, const std::vector<Tensor>& like, int threads = 3,
                                   const Kernel& kernel = {}) {
  const Operation op(OpSignature::Undeclared("", node.op), node.attributes);
  std::vector<Abstract> abstracts;
  abstracts.reserve(node.inputs.size() + like.size());
  Call call = {.op = op};
  std::vector<const void*> inputs;
  for (const Tensor& input : node.inputs) {
    call.inputs.push_back(input ? &abstracts.emplace_back(Abstract::Of(input).type()) : nullptr);
    inputs.push_back(input.data());
  }
  for (const int index : node.constants) {
    *const_cast<Abstract*>(call.inputs[index]) = Abstract::Of(node.inputs[index]);
  }
  std::vector<Tensor> results;
  std::vector<void*> outputs;
  for (const Tensor& output : like) {
    call.outputs.push_back(&abstracts.emplace_back(Abstract::Of(output).type()));
    outputs.push_back(results.emplace_back(Tensor::Allocate(output.dtype(), output.sizes())).mutable_data());
    if (output.element_count() > 0) std::memset(outputs.back(), 0xFF, output.bytes().size());
  }
  if (like[0].element_count() == 0) return results;
  const tbb::global_control allowance(tbb::global_control::max_allowed_parallelism, threads);
  tbb::task_arena(threads).execute([&] {
    const SizedKernel sized = (kernel ? kernel : Builtins().Get(call))(call)(call);
    Tensor scratch = Tensor::Allocate(DType::kUInt8, {static_cast<int64_t>(sized.scratch_bytes)});
    sized.run({inputs, outputs, scratch.mutable_data()});
  });
  return results;
}

inline void Expect(const Node& node, const std::vector<Tensor>& expected, const Kernel& kernel = {}) {
  const std::vector<Tensor> results = Compute(node, expected, 3, kernel);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (results[i] == expected[i] || results[i].ToDoubles() == expected[i].ToDoubles()) continue;
    std::string description = node.op;
    for (const auto& [name, value] : node.attributes) description += Format(" {}={}", name, value);
    for (const Tensor& input : node.inputs) description += input ? "\n  " + ToString(input) : "\n  none";
    ADD_FAILURE() << description << "\ngave " << ToString(results[i]) << "\nnot  " << ToString(expected[i]);
  }
}

inline void ExpectInvalid(const Node& node, const Tensor& like, const std::string& message) {
  EXPECT_THAT([&] { Compute(node, {like}); },
              testing::Throws<Error>(testing::AllOf(testing::Property(&Error::kind, ErrorKind::kInvalid),
                                                    testing::Property(&Error::what, testing::HasSubstr(message)))));
}

}  // namespace opexpand::naive
