// Runs a command as one rank of an mpiexec job, or as the only one.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "opexpand/cli/arguments.h"
#include "opexpand/kernels/world.h"

namespace opexpand::cli {

// --group and --timeout.
class JobOptions {
 public:
  void Declare(Arguments& arguments);
  // Joins the job, calls `body`, and leaves. In a job, a failure is printed with its rank, and ends all ranks.
  void Run(const std::function<void(const std::shared_ptr<World>& world)>& body) const;

 private:
  void SetUp(World& world) const;

  Strings groups_;
  std::optional<double> timeout_;
};

// The path with this rank's number in the place of each "{rank}".
std::string ForRank(std::string path, const World& world);

// Once all ranks have got here, calls write(folder) on each rank that has a folder of its own, or else on rank 0. A
// failure waits for the others, so that the end of the job cuts no file short.
void WriteWhenAllAreDone(World& world, const std::string& folder, const std::function<void(const std::string&)>& write);

}  // namespace opexpand::cli
