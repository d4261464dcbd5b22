#include "opexpand/verify/ort_host.h"

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <set>
#include <thread>

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <tbb/info.h>
#include <unistd.h>

#include "opexpand/verify/channel.h"
#include "opexpand/verify/ort_library.h"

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

class OrtHost::Process {
 public:
  Process() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      ThrowUnsupported("can't make a socket: {}", std::strerror(errno));
    }
    channel_.emplace(ends[0]);
    const Channel other_end(ends[1]);
    std::string program = LibraryFolder() + "/opexpand-ort";
    const std::array<char*, 2> arguments = {program.data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    // What a custom op prints must not get into a report.
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    const int error = posix_spawn(&id_, program.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) ThrowUnsupported("can't start {}: {}", program, std::strerror(error));
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { End(); }

  const Channel& channel() const { return *channel_; }

  // Says how it ended.
  std::string End() {
    int status = 0;
    if (channel_) {
      channel_.reset();
      while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
      }
    }
    return WIFSIGNALED(status) ? Format("it crashed ({})", strsignal(WTERMSIG(status))) : "it crashed";
  }

  std::set<int64_t> loaded;

 private:
  pid_t id_ = 0;
  std::optional<Channel> channel_;
};

OrtHost::OrtHost(const std::string& library, Strings op_libraries, bool isolated)
    : options_(HostOptions(library.empty() ? DefaultOrtLibrary() : library, std::move(op_libraries))),
      isolated_(isolated) {
  if (!isolated) {
    version_ = OrtLibrary::Load(options_.library).version();
    return;
  }
  try {
    process();
  } catch (const Channel::Broken&) {
    ThrowUnsupported("can't load ONNX Runtime from {}: {}", options_.library, process_->End());
  }
}

OrtHost::~OrtHost() = default;

OrtHost::Process& OrtHost::process() {
  if (process_) return *process_;
  process_ = std::make_unique<Process>();
  const Channel& channel = process_->channel();
  channel.SendText(options_.library);
  channel.SendNumber(std::ssize(options_.op_libraries));
  for (const std::string& path : options_.op_libraries) channel.SendText(path);
  Await(channel);
  version_ = channel.ReceiveText();
  return *process_;
}

Feeds HostedModel::RunHere(const Feeds& inputs) {
  try {
    if (!session_) session_ = OrtSession::FromBytes(bytes_, host_.options_);
  } catch (const Error& refusal) {
    refusal_ = refusal;
    throw;
  }
  return RunByName(*session_, inputs);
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
    return Try([&] { return host_.isolated_ ? RunThere(inputs) : RunHere(inputs); });
  } catch (const Channel::Broken&) {
    const std::unique_ptr<OrtHost::Process> crashed = std::move(host_.process_);
    return {.refusal = Error(ErrorKind::kInvalid, crashed->End()), .crashed = true};
  }
}

void HostedModel::Unload() {
  session_.reset();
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
