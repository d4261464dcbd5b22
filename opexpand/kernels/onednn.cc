#include "opexpand/kernels/onednn.h"

#include <omp.h>
#include <oneapi/tbb/enumerable_thread_specific.h>
#include <sched.h>

#include "opexpand/kernels/builtin.h"

namespace opexpand::inline internal {

OneOpenMpThread::OneOpenMpThread() : previous_(omp_get_max_threads()) { omp_set_num_threads(1); }

OneOpenMpThread::~OneOpenMpThread() { omp_set_num_threads(previous_); }

void UndoOpenMpBinding() {
#ifdef __linux__
  cpu_set_t pinned;
  if (omp_get_num_places() < 2 || sched_getaffinity(0, sizeof(pinned), &pinned) != 0) return;
  cpu_set_t all;
  CPU_ZERO(&all);
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> cpus(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cpus.data());
    for (const int cpu : cpus) CPU_SET(cpu, &all);
    if (place == 0 && !CPU_EQUAL(&all, &pinned)) return;  // Something else has chosen this thread's cores.
  }
  sched_setaffinity(0, sizeof(all), &all);
#endif
}

const dnnl::engine& DnnlEngine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

dnnl::primitive_attr DnnlAttributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // oneDNN's environment variables could otherwise let it compute in 16 bits.
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

struct DnnlPrimitive::State {
  // oneDNN takes addresses inside memory objects, so each thread has its own.
  struct Bindings {
    dnnl::stream stream;
    std::vector<dnnl::memory> memories;
    std::vector<dnnl_exec_arg_t> arguments;
  };

  dnnl::primitive primitive;
  std::vector<std::pair<int, DnnlLayout>> parameters;  // The scratch memory is last.
  tbb::enumerable_thread_specific<Bindings> bindings;
};

DnnlPrimitive::DnnlPrimitive(const dnnl::primitive_desc_base& descriptor, std::vector<int> arguments)
    : state_(std::make_shared<State>()) {
  const OneOpenMpThread one_thread;
  state_->primitive = dnnl::primitive(descriptor.get());
  arguments.push_back(DNNL_ARG_SCRATCHPAD);
  for (const int argument : arguments) {
    state_->parameters.emplace_back(argument, descriptor.query_md(dnnl::query::exec_arg_md, argument));
  }
}

DnnlPrimitive DnnlPrimitive::Reorder(const DnnlLayout& from, const DnnlLayout& to) {
  const OneOpenMpThread one_thread;
  return {dnnl::reorder::primitive_desc(DnnlEngine(), from, DnnlEngine(), to, DnnlAttributes()),
          {DNNL_ARG_FROM, DNNL_ARG_TO}};
}

int64_t DnnlPrimitive::scratch_bytes() const {
  return static_cast<int64_t>(state_->parameters.back().second.get_size());
}

void DnnlPrimitive::operator()(std::initializer_list<const void*> data, void* scratch) const {
  const OneOpenMpThread one_thread;
  auto& [stream, memories, arguments] = state_->bindings.local();
  if (memories.empty()) {
    stream = dnnl::stream(DnnlEngine());
    for (const auto& [argument, layout] : state_->parameters) {
      arguments.push_back({argument, memories.emplace_back(layout, DnnlEngine(), nullptr).get()});
    }
  }
  for (size_t i = 0; i + 1 < memories.size(); ++i) memories[i].set_data_handle(const_cast<void*>(data.begin()[i]));
  memories.back().set_data_handle(scratch);
  dnnl::error::wrap_c_api(dnnl_primitive_execute(state_->primitive.get(), stream.get(),
                                                 static_cast<int>(arguments.size()), arguments.data()),
                          "oneDNN failed to run a primitive");
}

Tensor PackedWeights::Get(int64_t offset, const DnnlLayout& from, const DnnlLayout& to) {
  const std::scoped_lock lock(mutex_);
  for (const Part& part : parts_) {
    if (part.offset == offset && part.layout == to) return part.packed;
  }
  const DnnlPrimitive reorder = DnnlPrimitive::Reorder(from, to);
  Tensor packed = Tensor::Allocate(DType::kUInt8, {static_cast<int64_t>(to.get_size())});
  Tensor scratch = Tensor::Allocate(DType::kUInt8, {reorder.scratch_bytes()});
  reorder({weights_.data<float>() + offset, packed.mutable_data()}, scratch.mutable_data());
  parts_.push_back({offset, to, packed});
  return packed;
}

}  // namespace opexpand::inline internal
