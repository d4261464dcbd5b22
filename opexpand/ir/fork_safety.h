// Keeps a process from being forked while another thread holds a lock, which nobody would release in the child.
#pragma once

namespace opexpand::inline internal {

// While one lives, fork() waits. So make it before taking a lock that threads share, and call no host's code meanwhile.
class NoFork {
 public:
  NoFork();
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;
  ~NoFork();
};

}  // namespace opexpand::inline internal
