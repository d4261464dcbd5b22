#include "opexpand/runtime/process.h"

#include <array>
#include <cstring>

#include <boost/process/v1/args.hpp>
#include <boost/process/v1/child.hpp>
#include <boost/process/v1/error.hpp>
#include <boost/process/v1/exe.hpp>
#include <boost/process/v1/posix.hpp>
#include <boost/process/v1/search_path.hpp>
#include <sys/socket.h>
#include <unistd.h>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {

namespace bp = boost::process::v1;

struct ChildProcess::Handle {
  bp::child child;
};

namespace {

struct Session : bp::detail::handler {
  template <class Executor>
  void on_exec_setup(Executor& /*executor*/) const {
    if (is_own) setsid();
  }

  bool is_own;
};

}  // namespace

ChildProcess::ChildProcess(const Strings& command, bool own_session) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    ThrowUnsupported("{}", std::strerror(errno));
  }
  channel_.emplace(ends[0]);
  const Channel other_end(ends[1]);
  const std::filesystem::path name = command[0];
  const std::string program = name.has_parent_path() ? name : bp::search_path(name);
  if (program.empty()) ThrowUnsupported("{}", std::strerror(ENOENT));
  std::error_code error;
  // A fork would copy the page tables of all the weights, and run the host's handlers.
  handle_ = std::make_unique<Handle>(
      bp::child(bp::exe = program, bp::args = Strings(command.begin() + 1, command.end()), bp::posix::use_vfork,
                bp::posix::fd.bind(STDIN_FILENO, ends[1]), bp::posix::fd.bind(STDOUT_FILENO, STDERR_FILENO),
                Session{{}, own_session}, error));
  if (error) ThrowUnsupported("{}", error.message());
}

ChildProcess::~ChildProcess() { End(); }

int ChildProcess::End() {
  channel_.reset();
  std::error_code error;
  handle_->child.wait(error);
  return handle_->child.native_exit_code();
}

}  // namespace opexpand::inline internal
