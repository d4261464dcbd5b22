#include "opexpand/distributed/world.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include <dlfcn.h>

#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

// Launchers tell a process its rank through one of the two process-manager protocols.
bool WasLaunchedAsRank() { return std::getenv("PMI_RANK") != nullptr || std::getenv("PMIX_RANK") != nullptr; }

// MPI's libraries are slow to load and install signal handlers, so no other process pays for them.
std::unique_ptr<Transport> LoadTransport() {
  void* library = dlopen("libopexpand_mpi.so", RTLD_NOW | RTLD_GLOBAL);
  void* entry = library != nullptr ? dlsym(library, "OpexpandOpenTransport") : nullptr;
  if (entry == nullptr) ThrowUnsupported("started by mpiexec, but this build of opexpand has no MPI: {}", dlerror());
  return std::unique_ptr<Transport>(reinterpret_cast<decltype(&OpexpandOpenTransport)>(entry)());
}

bool Contains(const Members& members, int rank) { return std::ranges::find(members, rank) != members.end(); }

}  // namespace

Intent IntentOf(const Group& group, std::string_view what) {
  const std::string text = Format("{} in group '{}' of ranks {}", what, group.name, Join(group.members, ","));
  Intent intent = {.hash = std::hash<std::string>()(text)};
  text.copy(intent.text.data(), intent.text.size() - 1);
  return intent;
}

std::shared_ptr<World> World::Join() {
  auto world = std::make_shared<World>();
  if (WasLaunchedAsRank()) {
    world->transport_ = LoadTransport();
    const Ints all = AxisRange(0, world->size());
    world->groups_[kWorldGroup] = {Members(all.begin(), all.end())};
  }
  return world;
}

void World::AddGroup(const std::string& name, const Members& members) {
  if (name.empty() || CanonicalGroup(name) == kWorldGroup) ThrowInvalid("a group can't be named '{}'", name);
  if (members.empty()) ThrowInvalid("group '{}' has no rank", name);
  std::set<int> taken;
  if (const auto earlier = groups_.find(name); earlier != groups_.end()) {
    for (const Members& other : earlier->second) taken.insert(other.begin(), other.end());
  }
  for (const int member : members) {
    if (member < 0 || member >= size()) {
      ThrowInvalid("group '{}' has rank {}, but the world has size {}", name, member, size());
    }
    if (!taken.insert(member).second) ThrowInvalid("group '{}' has rank {} twice", name, member);
  }
  groups_[name].push_back(members);
}

const Members& World::MembersOf(const std::string& name) const {
  const auto found = groups_.find(CanonicalGroup(name));
  if (found == groups_.end()) {
    Strings names;
    for (const auto& [known, lists] : groups_) names.push_back(known);
    ThrowInvalid("unknown group '{}' (known: {}); name its ranks with --group {}=0,1", name, opexpand::Join(names),
                 name);
  }
  const auto own = std::ranges::find_if(found->second, [&](const Members& list) { return Contains(list, rank()); });
  return own != found->second.end() ? *own : found->second.front();
}

int World::SizeOf(const std::string& name) const { return static_cast<int>(MembersOf(name).size()); }

Group World::GroupNamed(const std::string& name) const {
  const Members& members = MembersOf(name);
  if (!Contains(members, rank())) ThrowInvalid("rank {} is not in group '{}'", rank(), name);
  return {CanonicalGroup(name), members, static_cast<int>(std::ranges::find(members, rank()) - members.begin())};
}

void World::Meet(const Group& group, const Intent& intent, const std::function<void(Transport&)>& exchange) {
  const std::scoped_lock lock(mutex_);
  if (broken_ || !transport_) ThrowUnsupported("the ranks have parted, and can't meet again");
  if (const auto dissent = transport_->Agree(group.members, intent, timeout_seconds_)) {
    broken_ = true;
    if (!dissent->intent) {
      ThrowUnsupported("rank {} has waited {} s for rank {} at {}", rank(), timeout_seconds_, dissent->rank,
                       intent.text.data());
    }
    ThrowInvalid("the ranks disagree: rank {} is at {}, but rank {} is at {}", rank(), intent.text.data(),
                 dissent->rank, dissent->intent->text.data());
  }
  exchange(*transport_);
}

bool World::Any(bool flag, std::string_view where) {
  if (size() == 1) return flag;
  const Group all = GroupNamed(kWorldGroup);
  bool any = false;
  Meet(all, IntentOf(all, where),
       [&](Transport& transport) { transport.AllReduce(all.members, &flag, &any, 1, DType::kBool, Reduction::kMax); });
  return any;
}

void World::Leave() {
  if (!transport_) return;
  Any(false, "the end of the job");
  transport_->Close();
  transport_.reset();
  groups_ = {{kWorldGroup, {{0}}}};
}

void World::Abort(int exit_code) {
  if (transport_) transport_->Abort(exit_code);
  std::_Exit(exit_code);
}

}  // namespace opexpand
