// The program's operator new. Rewriting a large graph is mostly small allocations and the page faults behind them, and
// mimalloc saves on both. Its own operators abort where these throw, unless it was built as C++.
#include <new>

#include <mimalloc.h>

namespace {

void* OrThrow(void* memory) {
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

// By default it holds freed memory for a second, in which a large model's next copy is made beside the last.
[[gnu::constructor]] void PurgeSoon() {
  constexpr int kMilliseconds = 25;
  mi_option_set_default(mi_option_purge_delay, kMilliseconds);
}

// The heap begins on small pages. Huge ones would add 20 MiB to a small model's peak, in parts that nothing uses.
[[gnu::constructor]] void BeginOnSmallPages() {
  constexpr size_t kBytes = size_t{64} << 20;
  mi_reserve_os_memory(kBytes, /*commit=*/true, /*allow_large=*/false);
}

}  // namespace

void* operator new(size_t size) { return OrThrow(mi_malloc(size)); }
void* operator new(size_t size, std::align_val_t alignment) {
  return OrThrow(mi_malloc_aligned(size, static_cast<size_t>(alignment)));
}

void operator delete(void* memory) noexcept { mi_free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { mi_free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { mi_free(memory); }
void operator delete(void* memory, size_t /*size*/, std::align_val_t /*alignment*/) noexcept { mi_free(memory); }
