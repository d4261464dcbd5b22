#include "opexpand/python/shutdown.h"

#include <atomic>
#include <chrono>
#include <thread>

#include <pthread.h>
#include <unistd.h>

#include "opexpand/python/conversion.h"

namespace opexpand::python {
namespace {

std::atomic<int> all_work;
thread_local int own_work = 0;
thread_local bool ends_python = false;

[[noreturn]] void Stop() {
  all_work -= own_work;
  while (true) pause();
}

void WaitForOthers() {
  // One that is in a user's kernel, or waits for another rank, never looks up.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  while (all_work > own_work && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

void PrepareForShutdown() {
  static PyMethodDef note = {"note_exit",
                             [](PyObject*, PyObject*) {
                               ends_python = true;
                               return Py_NewRef(Py_None);
                             },
                             METH_NOARGS};
  Invoke(Object(PyImport_ImportModule("atexit")).Attr("register"), Object(PyCFunction_New(&note, nullptr)));
  Py_AtExit(WaitForOthers);
  pthread_atfork(nullptr, nullptr, [] { all_work = own_work; });
}

bool IsLeftBehind() { return own_work > 0 && Py_IsInitialized() == 0 && !ends_python; }

// Inlined into a destructor, its frame would not be unwound.
[[gnu::noinline]] void StopIfLeftBehind(const std::function<void()>& call_python) {
  struct Guard {
    bool has_returned = false;
    ~Guard() {
      if (!has_returned) Stop();
    }
  } guard;
  if (IsLeftBehind()) Stop();
  call_python();
  guard.has_returned = true;
}

Working::Working() {
  ++own_work;
  ++all_work;
}

Working::~Working() {
  --own_work;
  --all_work;
}

}  // namespace opexpand::python
