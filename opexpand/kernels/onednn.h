// Runs oneDNN's primitives on the calling thread alone, and keeps constant weights in the layouts that they want.
#pragma once

#include <initializer_list>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <oneapi/dnnl/dnnl.hpp>

#include "opexpand/ir/tensor.h"

namespace opexpand::inline internal {

using DnnlLayout = dnnl::memory::desc;

// oneDNN plans for, and runs on, as many threads as OpenMP offers. TBB does the splitting here, so while this lives
// the calling thread offers one.
class OneOpenMpThread {
 public:
  OneOpenMpThread();
  ~OneOpenMpThread();
  OneOpenMpThread(const OneOpenMpThread&) = delete;
  OneOpenMpThread& operator=(const OneOpenMpThread&) = delete;

 private:
  int previous_;
};

const dnnl::engine& DnnlEngine();
// Makes a primitive take its scratch memory from the caller, so that several threads can run it at once.
dnnl::primitive_attr DnnlAttributes();

inline DnnlLayout FloatLayout(const Ints& sizes, const Ints& strides) {
  return {sizes, dnnl::memory::data_type::f32, strides};
}
inline DnnlLayout FloatLayout(const Ints& sizes, dnnl::memory::format_tag tag) {
  return {sizes, dnnl::memory::data_type::f32, tag};
}

class DnnlPrimitive {
 public:
  // `arguments` are DNNL_ARG_ constants. The descriptor must have been made under OneOpenMpThread.
  DnnlPrimitive(const dnnl::primitive_desc_base& descriptor, std::vector<int> arguments);
  // Its arguments are the source and the target.
  static DnnlPrimitive Reorder(const DnnlLayout& from, const DnnlLayout& to);

  int64_t scratch_bytes() const;
  // `data` is in the order of the arguments; more than those are ignored.
  void operator()(std::initializer_list<const void*> data, void* scratch) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// One node's weights. Several threads may use it at once.
class PackedWeights {
 public:
  explicit PackedWeights(Tensor weights) : weights_(std::move(weights)) {}

  // The part that starts at element `offset` and lies as `from`, laid out as `to`. It is made once.
  Tensor Get(int64_t offset, const DnnlLayout& from, const DnnlLayout& to);

 private:
  struct Part {
    int64_t offset;
    DnnlLayout layout;
    Tensor packed;
  };

  Tensor weights_;
  std::mutex mutex_;
  std::vector<Part> parts_;
};

}  // namespace opexpand::inline internal
