#include "opexpand/verify/attempts.h"

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>

#include <sys/wait.h>
#include <unistd.h>

namespace opexpand::inline internal {
namespace {

// One end of a pipe between a process and its fork.
class Channel {
 public:
  struct Broken {};

  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { close(descriptor_); }

  void Send(const Attempt& attempt) const {
    SendNumber(attempt.refusal ? static_cast<int64_t>(attempt.refusal->kind()) : 0);
    if (attempt.refusal) return SendText(attempt.refusal->what());
    SendNumber(std::ssize(attempt.outputs));
    for (const auto& [name, tensor] : attempt.outputs) {
      SendText(name);
      SendNumber(static_cast<int64_t>(tensor.dtype()));
      SendNumber(tensor.rank());
      for (const int64_t size : tensor.sizes()) SendNumber(size);
      Move(write, tensor.data<char>(), tensor.bytes().size());
    }
  }

  Attempt Receive() const {
    Attempt attempt;
    if (const int64_t kind = ReceiveNumber(); kind != 0) {
      attempt.refusal = Error(static_cast<ErrorKind>(kind), ReceiveText());
      return attempt;
    }
    for (int64_t count = ReceiveNumber(); count > 0; --count) {
      Tensor& tensor = attempt.outputs[ReceiveText()];
      const DType dtype = DTypeFromNumber(ReceiveNumber());
      Ints sizes(ReceiveNumber());
      for (int64_t& size : sizes) size = ReceiveNumber();
      tensor = Tensor::Allocate(dtype, sizes);
      Move(read, tensor.mutable_data<char>(), tensor.bytes().size());
    }
    return attempt;
  }

 private:
  template <class Call, class Byte>
  void Move(Call call, Byte* bytes, size_t size) const {
    for (size_t done = 0; done < size;) {
      const ssize_t moved = call(descriptor_, bytes + done, size - done);
      if (moved == 0 || (moved < 0 && errno != EINTR)) throw Broken();
      if (moved > 0) done += moved;
    }
  }

  void SendNumber(int64_t number) const { Move(write, reinterpret_cast<const char*>(&number), sizeof(number)); }

  void SendText(std::string_view text) const {
    SendNumber(std::ssize(text));
    Move(write, text.data(), text.size());
  }

  int64_t ReceiveNumber() const {
    int64_t number = 0;
    Move(read, reinterpret_cast<char*>(&number), sizeof(number));
    return number;
  }

  std::string ReceiveText() const {
    std::string text(ReceiveNumber(), '\0');
    Move(read, text.data(), text.size());
    return text;
  }

  int descriptor_;
};

// The child never returns to its parent's callers, nor runs their destructors.
[[noreturn]] void Serve(const Channel& channel, size_t first, size_t count, const std::function<Feeds(size_t)>& run) {
  try {
    for (size_t i = first; i < count; ++i) channel.Send(Try([&] { return run(i); }));
  } catch (...) {
    _exit(EXIT_FAILURE);
  }
  _exit(EXIT_SUCCESS);
}

// Adds attempts until there are `count`, or one has crashed.
void TryInChild(size_t count, const std::function<Feeds(size_t)>& run, std::vector<Attempt>& attempts) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) ThrowUnsupported("can't make a pipe: {}", std::strerror(errno));
  auto from_child = std::make_unique<Channel>(ends[0]);
  auto to_parent = std::make_unique<Channel>(ends[1]);
  const pid_t child = fork();
  if (child < 0) ThrowUnsupported("can't start a process: {}", std::strerror(errno));
  if (child == 0) {
    from_child.reset();
    Serve(*to_parent, attempts.size(), count, run);
  }
  to_parent.reset();
  int status = 0;
  try {
    while (attempts.size() < count) attempts.push_back(from_child->Receive());
    waitpid(child, &status, 0);
  } catch (const Channel::Broken&) {
    waitpid(child, &status, 0);
    Attempt& crash = attempts.emplace_back();
    crash.refusal = Error(ErrorKind::kInvalid,
                          WIFSIGNALED(status) ? Format("it crashed ({})", strsignal(WTERMSIG(status))) : "it crashed");
    crash.crashed = true;
  }
}

}  // namespace

Attempt Try(const std::function<Feeds()>& run) {
  Attempt attempt;
  try {
    attempt.outputs = run();
  } catch (const Error& refusal) {
    attempt.refusal = refusal;
  } catch (const std::bad_alloc&) {
    attempt.refusal = Error(ErrorKind::kUnsupported, "out of memory");
  }
  return attempt;
}

std::vector<Attempt> TryEach(size_t count, const std::function<Feeds(size_t)>& run, bool isolated) {
  std::vector<Attempt> attempts;
  while (attempts.size() < count) {
    if (isolated) {
      TryInChild(count, run, attempts);
    } else {
      attempts.push_back(Try([&] { return run(attempts.size()); }));
    }
  }
  return attempts;
}

}  // namespace opexpand::inline internal
