#include "opexpand/runtime/channel.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "opexpand/ir/interruption.h"

namespace opexpand::inline internal {
namespace {

template <class Move>
void MoveAll(size_t size, const Move& move) {
  for (size_t done = 0; done < size;) {
    InterruptionCheck::Poll();
    const ssize_t moved = move(done);
    if (moved == 0 || (moved < 0 && errno != EINTR)) throw Channel::Broken();
    if (moved > 0) done += moved;
  }
}

}  // namespace

Channel::~Channel() { close(descriptor_); }

void Channel::Send(const void* bytes, size_t size) const {
  MoveAll(size, [&](size_t done) {
    return send(descriptor_, static_cast<const char*>(bytes) + done, size - done, MSG_NOSIGNAL);
  });
}

void Channel::Receive(void* bytes, size_t size) const {
  MoveAll(size,
          [&](size_t done) { return recv(descriptor_, static_cast<char*>(bytes) + done, size - done, MSG_WAITALL); });
}

void Channel::SendNumber(int64_t number) const { Send(&number, sizeof(number)); }

void Channel::SendText(std::string_view text) const {
  SendNumber(std::ssize(text));
  Send(text.data(), text.size());
}

void Channel::SendTensors(const Feeds& tensors) const {
  SendNumber(std::ssize(tensors));
  for (const auto& [name, tensor] : tensors) {
    SendText(name);
    SendNumber(static_cast<int64_t>(tensor.dtype()));
    SendNumber(tensor.rank());
    Send(tensor.sizes().data(), tensor.sizes().size() * sizeof(int64_t));
    Send(tensor.data(), tensor.bytes().size());
  }
}

int64_t Channel::ReceiveNumber() const {
  int64_t number = 0;
  Receive(&number, sizeof(number));
  return number;
}

std::string Channel::ReceiveText() const {
  std::string text(ReceiveNumber(), '\0');
  Receive(text.data(), text.size());
  return text;
}

std::string Channel::ReceiveLine(double seconds) {
  while (received_.find('\n') == std::string::npos) {
    InterruptionCheck::Poll();
    pollfd ready = {.fd = descriptor_, .events = POLLIN};
    if (poll(&ready, 1, static_cast<int>(std::min<double>(1000 * seconds, INT_MAX))) == 0) throw Broken();
    std::array<char, 4096> block{};
    const ssize_t count = recv(descriptor_, block.data(), block.size(), MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN)) throw Broken();
    received_.append(block.data(), std::max<ssize_t>(count, 0));
  }
  std::string line = received_.substr(0, received_.find('\n'));
  received_.erase(0, line.size() + 1);
  return line;
}

Feeds Channel::ReceiveTensors() const {
  Feeds tensors;
  for (int64_t count = ReceiveNumber(); count > 0; --count) {
    Tensor& tensor = tensors[ReceiveText()];
    const DType dtype = DTypeFromNumber(ReceiveNumber());
    Ints sizes(ReceiveNumber());
    Receive(sizes.data(), sizes.size() * sizeof(int64_t));
    tensor = Tensor::Allocate(dtype, sizes);
    Receive(tensor.mutable_data(), tensor.bytes().size());
  }
  return tensors;
}

}  // namespace opexpand::inline internal
