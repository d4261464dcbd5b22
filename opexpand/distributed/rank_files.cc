#include "opexpand/distributed/rank_files.h"

#include <exception>

namespace opexpand::inline internal {

std::string ForRank(std::string path, const World& world) {
  constexpr std::string_view kRankField = "{rank}";
  for (size_t at = path.find(kRankField); at != std::string::npos; at = path.find(kRankField, at)) {
    path.replace(at, kRankField.size(), std::to_string(world.rank()));
  }
  return path;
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
