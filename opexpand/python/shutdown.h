// What becomes of a daemon thread that is still in a call when Python ends. Python ends such a thread once it asks for
// the lock, by an unwinding that C++ frames don't survive. So it is stopped for good instead.
#pragma once

#include <functional>

namespace opexpand::python {

// Has the process wait for such threads to stop, before it destroys the statics that they use.
void PrepareForShutdown();

// Whether this thread is at work, while another ends Python.
bool IsLeftBehind();

// For all that may take the lock, or let go of it for a while. It never returns if the thread is left behind.
void StopIfLeftBehind(const std::function<void()>& call_python);

// While one lives, the thread is at work without the lock.
class Working {
 public:
  Working();
  Working(const Working&) = delete;
  Working& operator=(const Working&) = delete;
  ~Working();
};

}  // namespace opexpand::python
