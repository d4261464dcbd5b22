// The files of one rank among several.
#pragma once

#include <functional>
#include <string>

#include "opexpand/distributed/world.h"

namespace opexpand::inline internal {

// The path with this rank's number in the place of each "{rank}".
std::string ForRank(std::string path, const World& world);

// The same for a process that has joined no job: with the number that its launcher gave it, or else 0.
std::string ForLaunchedRank(std::string path);

// Once all ranks have got here, calls write(folder) on each rank that has a folder of its own, or else on rank 0. A
// failure waits for the others, so that the end of the job cuts no file short.
void WriteWhenAllAreDone(World& world, const std::string& folder, const std::function<void(const std::string&)>& write);

}  // namespace opexpand::inline internal
