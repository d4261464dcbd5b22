#include "opexpand/formats/temporary_paths.h"

#include <atomic>
#include <csignal>
#include <filesystem>
#include <set>
#include <thread>
#include <utility>

#include <semaphore.h>
#include <unistd.h>

namespace opexpand::inline internal {
namespace {

namespace fs = std::filesystem;

// The thread starts with the first temporary, since a process with one thread counts references faster.
bool needs_remover = false;
sem_t signalled;
std::atomic<int> caught;

extern "C" void OnSignal(int signal) {
  caught = signal;
  sem_post(&signalled);
}

void CatchSignals() {
  for (const int signal : {SIGHUP, SIGINT, SIGPIPE, SIGTERM}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_DFL) std::signal(signal, OnSignal);
  }
}

}  // namespace

struct TemporaryPaths::List {
  std::recursive_mutex mutex;
  std::set<std::string> paths;
};

// Never destroyed, since the remover may use it while the program exits.
TemporaryPaths::List& TemporaryPaths::TheList() {
  static List& list = *new List;
  return list;
}

void TemporaryPaths::RemoveAllOnSignal() {
  while (sem_wait(&signalled) != 0) continue;
  const std::scoped_lock lock(TheList().mutex);
  for (const std::string& path : TheList().paths) {
    // Under another name, nothing more is written into it.
    std::error_code error;
    fs::rename(path, path + "~", error);
    fs::remove_all(error ? path : path + "~", error);
  }
  std::signal(caught, SIG_DFL);
  std::raise(caught);
  _exit(128 + caught);  // The first process of a container is immune to that.
}

void RemoveTemporariesOnSignals() { needs_remover = true; }

TemporaryPaths::TemporaryPaths() : list_(TheList()), lock_(list_.mutex) {
  if (std::exchange(needs_remover, false)) {
    sem_init(&signalled, 0, 0);
    std::thread(RemoveAllOnSignal).detach();
    CatchSignals();
  }
}

void TemporaryPaths::Add(const std::string& path) { list_.paths.insert(path); }

void TemporaryPaths::Remove(const std::string& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
  list_.paths.erase(path);
}

bool TemporaryPaths::Contain(const std::string& path) const {
  for (fs::path folder = path; folder.has_relative_path(); folder = folder.parent_path()) {
    if (list_.paths.contains(folder)) return true;
  }
  return false;
}

}  // namespace opexpand::inline internal
