// Tells ThreadSanitizer how TBB's library, which is not instrumented, orders tasks: what precedes a spawn precedes the
// task, and a task precedes the end of the wait for it. A program's definitions take the place of the library's.
#include <atomic>
#include <new>

#include <dlfcn.h>
#include <oneapi/tbb/task_group.h>

namespace tbb::detail {
namespace {

template <class Function>
Function* InLibrary(Function* replacement) {
  Dl_info symbol;
  dladdr(reinterpret_cast<void*>(replacement), &symbol);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, symbol.dli_sname));
}

// Carries a task to the thread that runs it. The flag makes that a hand-over which the sanitizer sees.
class Relay : public d1::task {
 public:
  explicit Relay(d1::task& carried) : carried_(carried) { sent_.store(true, std::memory_order_release); }

  // If the task throws, the library calls cancel() next.
  d1::task* execute(d1::execution_data& data) override { return Finish(Receive().execute(data)); }
  d1::task* cancel(d1::execution_data& data) override { return Finish(Receive().cancel(data)); }

 private:
  d1::task& Receive() {
    (void)sent_.load(std::memory_order_acquire);
    return carried_;
  }
  d1::task* Finish(d1::task* next) {
    delete this;
    return next;
  }

  d1::task& carried_;
  std::atomic<bool> sent_;
};

// Tasks count down a wait_context in TBB's headers, which are instrumented. The library's reading of it is not.
class Join {
 public:
  explicit Join(d1::wait_context& context) : context_(context) {}
  ~Join() { context_.reserve(0); }

 private:
  d1::wait_context& context_;
};

}  // namespace

namespace r1 {

void spawn(d1::task& task, d1::task_group_context& group) {
  static const auto real = InLibrary<void(d1::task&, d1::task_group_context&)>(spawn);
  real(*new Relay(task), group);
}

void spawn(d1::task& task, d1::task_group_context& group, d1::slot_id /*preferred*/) { r1::spawn(task, group); }

void wait(d1::wait_context& context, d1::task_group_context& group) {
  static const auto real = InLibrary(wait);
  const Join join(context);
  real(context, group);
}

void execute_and_wait(d1::task& task, d1::task_group_context& task_group, d1::wait_context& context,
                      d1::task_group_context& group) {
  static const auto real = InLibrary(execute_and_wait);
  const Join join(context);
  real(task, task_group, context, group);
}

// The library would put counters of its own between the tasks and the wait_context.
d1::wait_tree_vertex_interface* get_thread_reference_vertex(d1::wait_tree_vertex_interface* root) { return root; }

// Tasks come from the heap, since the sanitizer can't see the library's pools pass memory between threads.
void* allocate(d1::small_object_pool*& pool, size_t bytes) {
  void* memory = ::operator new(bytes, std::align_val_t{d1::task_alignment});
  pool = static_cast<d1::small_object_pool*>(memory);
  return memory;
}

void* allocate(d1::small_object_pool*& pool, size_t bytes, const d1::execution_data& /*data*/) {
  return allocate(pool, bytes);
}

void deallocate(d1::small_object_pool& /*pool*/, void* memory, size_t /*bytes*/) {
  ::operator delete(memory, std::align_val_t{d1::task_alignment});
}

void deallocate(d1::small_object_pool& pool, void* memory, size_t bytes, const d1::execution_data& /*data*/) {
  deallocate(pool, memory, bytes);
}

}  // namespace r1
}  // namespace tbb::detail
