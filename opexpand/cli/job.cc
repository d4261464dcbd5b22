#include "opexpand/cli/job.h"

#include <cstdio>
#include <cstdlib>
#include <exception>

#include "opexpand/cli/options.h"
#include "opexpand/cli/print.h"
#include "opexpand/distributed/rank_files.h"
#include "opexpand/formats/counts.h"

namespace opexpand::cli {
namespace {

constexpr std::string_view kGroupForm = "NAME=RANK,RANK...";

}  // namespace

void JobOptions::Declare(Arguments& arguments) {
  arguments.Option("--group", std::string(kGroupForm), groups_, "Under mpiexec, name a group of ranks");
  arguments.Option("--timeout", "S", timeout_,
                   Format("How long a rank waits for the others (default: {})", World::kDefaultTimeoutSeconds));
}

void JobOptions::SetUp(World& world) const {
  for (const std::string& argument : groups_) {
    const auto [name, list] = SplitAssignment(argument, "--group", kGroupForm);
    const std::optional<Members> ranks = ParseCounts<Members::value_type>(list);
    if (!ranks || ranks->empty()) ThrowInvalid("--group takes {}, not '{}'", kGroupForm, argument);
    world.AddGroup(name, *ranks);
  }
  if (timeout_) world.SetTimeout(*timeout_);
}

bool JobOptions::NeedsJob(const std::string& model_path, const Model& model) const {
  const auto is_collective = [](const Node& node) { return node.op.effect() == Effect::kOrdered; };
  return !groups_.empty() || timeout_ || ForLaunchedRank(model_path) != model_path ||
         std::ranges::any_of(model.graph.nodes(), is_collective);
}

void JobOptions::Fail(const Error& error) {
  // A rank's number may be left over from an outer job. A way to reach the launcher is not.
  for (const char* variable : {"PMI_FD", "PMI_PORT"}) {
    if (std::getenv(variable) != nullptr) JobOptions().Run([&](const std::shared_ptr<World>&) { throw Error(error); });
  }
  throw Error(error);
}

void JobOptions::Run(const std::function<void(const std::shared_ptr<World>&)>& body) const {
  const std::shared_ptr<World> world = World::Join();
  try {
    SetUp(*world);
    body(world);
    world->Leave();
  } catch (const std::exception& failure) {
    if (!world->is_job()) throw;
    PrintError(Format("rank {}: {}", world->rank(), failure.what()));
    std::fflush(nullptr);
    const auto* error = dynamic_cast<const Error*>(&failure);
    world->Abort(static_cast<int>(error != nullptr ? error->kind() : ErrorKind::kUnsupported));
  }
}

}  // namespace opexpand::cli
