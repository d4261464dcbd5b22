// The Python process that runs worker.py, and the lines of text that go to and from it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <sys/types.h>

namespace opexpand::inline internal {

// Closing its socket, which the end of this process does too, makes the worker stop all that it started and remove its
// files. So no signal needs handling here.
class WorkerProcess {
 public:
  // Throws if the interpreter can't be started.
  WorkerProcess(const std::string& python, std::string_view script);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  // If the worker has gone, the next ReadLine() tells.
  void WriteLine(std::string line) const;
  // Nullopt if the worker has gone, or is silent for that long.
  std::optional<std::string> ReadLine(double seconds);

 private:
  pid_t id_ = 0;
  int socket_ = -1;
  std::string received_;
};

}  // namespace opexpand::inline internal
