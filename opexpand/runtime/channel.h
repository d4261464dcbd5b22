// One end of a socket between two processes. Numbers and tensors pass only between those of one build.
#pragma once

#include <string>

#include "opexpand/executor/executor.h"

namespace opexpand::inline internal {

class Channel {
 public:
  // Thrown once the other end has gone.
  struct Broken {};

  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  void SendNumber(int64_t number) const;
  void SendText(std::string_view text) const;
  void SendTensors(const Feeds& tensors) const;

  int64_t ReceiveNumber() const;
  std::string ReceiveText() const;
  Feeds ReceiveTensors() const;

  // For another end that speaks in lines, and only so.
  void SendLine(const std::string& line) const { Send((line + '\n').data(), line.size() + 1); }
  // It is also Broken if it is silent for that long.
  std::string ReceiveLine(double seconds);

 private:
  void Send(const void* bytes, size_t size) const;
  void Receive(void* bytes, size_t size) const;

  int descriptor_;
  std::string received_;  // Past the last line.
};

}  // namespace opexpand::inline internal
