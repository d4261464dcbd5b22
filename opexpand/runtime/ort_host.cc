#include "opexpand/runtime/ort_host.h"

#include <csignal>
#include <cstring>
#include <filesystem>
#include <set>
#include <thread>

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <tbb/info.h>
#include <unistd.h>

#include "opexpand/runtime/ort_library.h"
#include "opexpand/runtime/process.h"

namespace opexpand::inline internal {
namespace {

// All but the last are answered by 0 and a result, or by an error's kind and message.
enum Request : uint8_t { kLoad, kRun, kUnload };

OrtOptions HostOptions(std::string library, Strings op_libraries) {
  constexpr int kMostThreads = 8;
  return {.threads = std::min(tbb::info::default_concurrency(), kMostThreads),
          .op_libraries = std::move(op_libraries),
          .library = std::move(library),
          .frugal = true};
}

Feeds RunByName(const OrtSession& session, const Feeds& inputs) {
  std::vector<Tensor> tensors = session.Run(inputs);
  Feeds named;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i]) named[session.output_names()[i]] = std::move(tensors[i]);
  }
  return named;
}

void Answer(const Channel& channel, const std::function<Feeds()>& work) {
  const Attempt attempt = Try(work);
  channel.SendNumber(attempt.refusal ? static_cast<int64_t>(attempt.refusal->kind()) : 0);
  attempt.refusal ? channel.SendText(attempt.refusal->what()) : channel.SendTensors(attempt.outputs);
}

Feeds Await(const Channel& channel) {
  if (const int64_t kind = channel.ReceiveNumber(); kind != 0) {
    throw Error(static_cast<ErrorKind>(kind), channel.ReceiveText());
  }
  return channel.ReceiveTensors();
}

[[noreturn]] void Serve(const Channel& channel) {
  std::string library = channel.ReceiveText();
  Strings op_libraries(channel.ReceiveNumber());
  for (std::string& path : op_libraries) path = channel.ReceiveText();
  const OrtOptions options = HostOptions(std::move(library), std::move(op_libraries));
  std::string version;
  Answer(channel, [&] {
    version = OrtLibrary::Load(options.library).version();
    return Feeds();
  });
  channel.SendText(version);
  std::map<int64_t, OrtSession> sessions;
  while (true) {
    const int64_t request = channel.ReceiveNumber();
    const int64_t id = channel.ReceiveNumber();
    if (request == kLoad) {
      Answer(channel, [&, bytes = channel.ReceiveText()] {
        sessions.emplace(id, OrtSession::FromBytes(bytes, options));
        return Feeds();
      });
    } else if (request == kRun) {
      Answer(channel, [&, inputs = channel.ReceiveTensors()] { return RunByName(sessions.at(id), inputs); });
    } else {
      sessions.erase(id);
    }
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

struct OrtHost::Process : ChildProcess {
  using ChildProcess::ChildProcess;

  std::string Ending() {
    const int status = End();
    return WIFSIGNALED(status) ? Format("it crashed ({})", strsignal(WTERMSIG(status))) : "it crashed";
  }

  std::set<int64_t> loaded;
};

OrtHost::OrtHost(const std::string& library, Strings op_libraries)
    : options_(HostOptions(library.empty() ? DefaultOrtLibrary() : library, std::move(op_libraries))) {
  try {
    process();
  } catch (const Channel::Broken&) {
    ThrowUnsupported("can't load ONNX Runtime from {}: {}", options_.library, process_->Ending());
  }
}

OrtHost::~OrtHost() = default;

OrtHost::Process& OrtHost::process() {
  if (process_) return *process_;
  const std::string program = LibraryFolder() + "/opexpand-ort";
  process_ = WithContext([&] { return "can't start " + program; },
                         [&] { return std::make_unique<Process>(Strings{program}); });
  const Channel& channel = process_->channel();
  channel.SendText(options_.library);
  channel.SendNumber(std::ssize(options_.op_libraries));
  for (const std::string& path : options_.op_libraries) channel.SendText(path);
  Await(channel);
  version_ = channel.ReceiveText();
  return *process_;
}

Feeds HostedModel::RunThere(const Feeds& inputs) {
  for (const auto& [name, tensor] : inputs) {
    if (tensor.dtype() == DType::kString) {
      ThrowUnsupported("input '{}' holds strings, which opexpand can't pass on", name);
    }
  }
  OrtHost::Process& process = host_.process();
  const Channel& channel = process.channel();
  if (!process.loaded.contains(id_)) {
    channel.SendNumber(kLoad);
    channel.SendNumber(id_);
    channel.SendText(bytes_);
    refusal_ = Try([&] { return Await(channel); }).refusal;
    if (refusal_) throw Error(*refusal_);
    process.loaded.insert(id_);
  }
  channel.SendNumber(kRun);
  channel.SendNumber(id_);
  channel.SendTensors(inputs);
  return Await(channel);
}

Attempt HostedModel::Run(const Feeds& inputs) {
  if (refusal_) return {.refusal = refusal_};
  try {
    return Try([&] { return RunThere(inputs); });
  } catch (const Channel::Broken&) {
    const std::unique_ptr<OrtHost::Process> crashed = std::move(host_.process_);
    return {.refusal = Error(ErrorKind::kInvalid, crashed->Ending()), .crashed = true};
  }
}

void HostedModel::Unload() {
  if (!host_.process_ || host_.process_->loaded.erase(id_) == 0) return;
  try {
    host_.process_->channel().SendNumber(kUnload);
    host_.process_->channel().SendNumber(id_);
  } catch (const Channel::Broken&) {
    host_.process_.reset();
  }
}

void ServeOrt(int socket) {
  // A run may take long, and reads nothing meanwhile.
  std::thread([socket] {
    pollfd closing = {.fd = socket, .events = 0};
    while (poll(&closing, 1, -1) < 0) {
    }
    _exit(EXIT_SUCCESS);
  }).detach();
  try {
    Serve(Channel(socket));
  } catch (const Channel::Broken&) {
    _exit(EXIT_SUCCESS);
  }
}

}  // namespace opexpand::inline internal
