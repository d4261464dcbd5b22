#include "opexpand/backends/worker_process.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <vector>

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "opexpand/ir/error.h"
#include "opexpand/ir/interruption.h"

namespace opexpand::inline internal {

WorkerProcess::WorkerProcess(const std::string& python, std::string_view script) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    ThrowUnsupported("can't make a socket: {}", std::strerror(errno));
  }
  // With -c, Python would import from the current folder first, where any file may be called numpy.py.
  std::vector<std::string> words = {python, "-B", "-c",
                                    "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv.pop())",
                                    std::string(script)};
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  // Out of the reach of Ctrl-C, so that it lives to clean up.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  const int error = posix_spawnp(&id_, python.c_str(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    ThrowInvalid("can't start {}: {}; name an interpreter with --backend-python", python, std::strerror(error));
  }
  socket_ = ends[0];
}

WorkerProcess::~WorkerProcess() {
  close(socket_);
  while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void WorkerProcess::WriteLine(std::string line) const {
  line += '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

std::optional<std::string> WorkerProcess::ReadLine(double seconds) {
  while (received_.find('\n') == std::string::npos) {
    InterruptionCheck::Poll();
    pollfd ready = {.fd = socket_, .events = POLLIN};
    if (poll(&ready, 1, static_cast<int>(std::min<double>(1000 * seconds, INT_MAX))) == 0) return std::nullopt;
    std::array<char, 4096> block{};
    const ssize_t count = recv(socket_, block.data(), block.size(), MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN)) return std::nullopt;
    received_.append(block.data(), std::max<ssize_t>(count, 0));
  }
  std::string line = received_.substr(0, received_.find('\n'));
  received_.erase(0, line.size() + 1);
  return line;
}

}  // namespace opexpand::inline internal
