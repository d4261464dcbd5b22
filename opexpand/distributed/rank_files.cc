#include "opexpand/distributed/rank_files.h"

#include <cstdlib>
#include <exception>

#include "opexpand/formats/counts.h"

namespace opexpand::inline internal {

namespace {

std::string WithRank(std::string path, int rank) {
  constexpr std::string_view kRankField = "{rank}";
  for (size_t at = path.find(kRankField); at != std::string::npos; at = path.find(kRankField, at)) {
    path.replace(at, kRankField.size(), std::to_string(rank));
  }
  return path;
}

}  // namespace

std::string ForRank(std::string path, const World& world) {
  return world.is_job() ? WithRank(std::move(path), world.rank()) : ForLaunchedRank(std::move(path));
}

std::string ForLaunchedRank(std::string path) {
  for (const char* variable : {"PMI_RANK", "PMIX_RANK"}) {
    if (const char* rank = std::getenv(variable)) return WithRank(std::move(path), ParseCount<int>(rank).value_or(0));
  }
  return WithRank(std::move(path), 0);
}

void WriteWhenAllAreDone(World& world, const std::string& folder,
                         const std::function<void(const std::string&)>& write) {
  world.Any(false, "the end of the model");
  std::exception_ptr failure;
  try {
    const std::string own = ForRank(folder, world);
    if (!folder.empty() && (own != folder || world.rank() == 0)) write(own);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  world.Any(false, "the end of writing");
  if (failure) std::rethrow_exception(failure);
}

}  // namespace opexpand::inline internal
