// Runs models on ONNX Runtime in a process of its own, so that a crash there is only a refusal.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "opexpand/ir/error.h"
#include "opexpand/runtime/ort_session.h"

namespace opexpand::inline internal {

struct Attempt {
  Feeds outputs;  // Without those that are no tensors of numbers.
  std::optional<Error> refusal;
  bool crashed = false;
};

Attempt Try(const std::function<Feeds()>& run);

class OrtHost {
 public:
  // Throws if the library can't be loaded.
  OrtHost(const std::string& library, Strings op_libraries);
  OrtHost(const OrtHost&) = delete;
  OrtHost& operator=(const OrtHost&) = delete;
  ~OrtHost();

  const std::string& version() const { return version_; }

 private:
  friend class HostedModel;
  struct Process;

  // Starts another after a crash.
  Process& process();

  OrtOptions options_;
  std::string version_;
  std::unique_ptr<Process> process_;
  int64_t models_ = 0;
};

// It is loaded on first use, and remembers a refusal to be. The host must outlive it.
class HostedModel {
 public:
  // As for OrtSession::FromBytes().
  HostedModel(OrtHost& host, std::string bytes) : host_(host), id_(++host.models_), bytes_(std::move(bytes)) {}
  HostedModel(const HostedModel&) = delete;
  HostedModel& operator=(const HostedModel&) = delete;
  ~HostedModel() { Unload(); }

  Attempt Run(const Feeds& inputs);
  // Whether loading has been tried, and has failed.
  bool is_refused() const { return refusal_.has_value(); }
  // Frees its memory, and restarts its random numbers.
  void Unload();

 private:
  Feeds RunThere(const Feeds& inputs);

  OrtHost& host_;
  int64_t id_;
  std::string bytes_;
  std::optional<Error> refusal_;
};

// The other process: answers requests on the socket, and ends as soon as that closes.
[[noreturn]] void ServeOrt(int socket);

}  // namespace opexpand::inline internal
