// Runs a command as one rank of an mpiexec job, or as the only one.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "opexpand/cli/arguments.h"
#include "opexpand/distributed/world.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/model.h"

namespace opexpand::cli {

// --group and --timeout.
class JobOptions {
 public:
  void Declare(Arguments& arguments);
  // Whether the command takes part in a job: its model has collective ops, or may have them on another rank.
  bool NeedsJob(const std::string& model_path, const Model& model) const;

  // For a failure before that is known. Under a launcher the other ranks may be waiting, so it ends them too.
  [[noreturn]] static void Fail(const Error& error);

  // Joins the job, calls `body`, and leaves. In a job, a failure is printed with its rank, and ends all ranks.
  void Run(const std::function<void(const std::shared_ptr<World>& world)>& body) const;

 private:
  void SetUp(World& world) const;

  Strings groups_;
  std::optional<double> timeout_;
};

}  // namespace opexpand::cli
