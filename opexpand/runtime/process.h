// Another program, started by this one.
#pragma once

#include <memory>
#include <optional>

#include "opexpand/runtime/channel.h"

namespace opexpand::inline internal {

class ChildProcess {
 public:
  // Its standard input is a socket to this process, and what it prints goes to standard error, and so into no report.
  // With `own_session`, Ctrl-C does not reach it. Throws an unsupported-model Error that has only the system's words.
  explicit ChildProcess(const Strings& command, bool own_session = false);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  Channel& channel() { return *channel_; }
  // Closes the socket, and waits. Returns the status as waitpid() gives it.
  int End();

 private:
  struct Handle;
  std::optional<Channel> channel_;
  std::unique_ptr<Handle> handle_;
};

}  // namespace opexpand::inline internal
