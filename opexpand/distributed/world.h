// The ranks of a job and their named groups, on which the kernels of the collective ops run.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "opexpand/distributed/transport.h"
#include "opexpand/kernels/kernel.h"

namespace opexpand {

// A group, as one of its members sees it.
struct Group {
  std::string name;
  Members members;
  int rank = 0;  // This process's, within the group.

  int size() const { return static_cast<int>(members.size()); }
};

// Set it up before compiling a model. Ranks meet in the order of their calls, so each must run its models that have
// collective ops one at a time.
class World {
 public:
  static constexpr int kDefaultTimeoutSeconds = 600;

  // One rank, with no MPI.
  World() = default;
  // Under mpiexec, starts MPI (unless the program has) and joins the other ranks; otherwise a world of one. Once in a
  // process, which must then call Leave() or Abort(): mpiexec takes any other exit for a failure, and ends the job.
  static std::shared_ptr<World> Join();

  int rank() const { return transport_ ? transport_->rank() : 0; }
  int size() const { return transport_ ? transport_->size() : 1; }
  bool is_job() const { return transport_ != nullptr; }

  // Ranks are numbered in a group by their place in the list. Several groups may share a name if they share no rank;
  // the name then means the one that a rank is in.
  void AddGroup(const std::string& name, const Members& members);
  // How long a rank waits for the others to reach a collective op.
  void SetTimeout(double seconds) { timeout_seconds_ = seconds; }

  // The size of this rank's group of that name, or else of the first. Throws if there is none.
  int SizeOf(const std::string& name) const;
  // Also throws if this rank is not in it.
  Group GroupNamed(const std::string& name) const;

  // Runs `exchange` once all members have come with the same intent, and throws if one comes with another or too late.
  // The group must have several members.
  void Meet(const Group& group, const Intent& intent, const std::function<void(Transport&)>& exchange);
  // Waits for all ranks, which pass the same words for where they are, and tells whether any of them passed true.
  bool Any(bool flag, std::string_view where);

  // Waits for all ranks, and shuts MPI down. The world then has one rank.
  void Leave();
  // Ends all ranks at once.
  [[noreturn]] void Abort(int exit_code);

 private:
  const Members& MembersOf(const std::string& name) const;

  std::unique_ptr<Transport> transport_;
  std::map<std::string, std::vector<Members>> groups_ = {{kWorldGroup, {{0}}}};
  double timeout_seconds_ = kDefaultTimeoutSeconds;
  std::mutex mutex_;
  bool broken_ = false;
};

// `what` completes "rank 1 is at ...".
Intent IntentOf(const Group& group, std::string_view what);

// The kernels of the ops in infer/collectives.h.
void RegisterCollectiveKernels(KernelRegistry& kernels, const std::shared_ptr<World>& world);

}  // namespace opexpand
