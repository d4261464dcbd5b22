// The temporary files and folders that exist, so that a program which a signal ends can remove them first.
#pragma once

#include <mutex>
#include <string>

#include "opexpand/ir/fork_safety.h"

namespace opexpand::inline internal {

// For a program. A library leaves signals to its host, which ends a call with an Interruption.
void RemoveTemporariesOnSignals();

// While one lives, such a signal waits. So a path is made and added, or several are renamed, as one step.
class TemporaryPaths {
 public:
  TemporaryPaths();

  void Add(const std::string& path);
  // With all that is in it, if it still exists.
  void Remove(const std::string& path);
  // Whether it lies in a temporary folder.
  bool Contain(const std::string& path) const;

 private:
  struct List;
  static List& TheList();
  static void RemoveAllOnSignal();

  NoFork no_fork_;
  List& list_;
  std::unique_lock<std::recursive_mutex> lock_;
};

}  // namespace opexpand::inline internal
