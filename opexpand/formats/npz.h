// NumPy's .npz archives, compressed or not.
#pragma once

#include <functional>
#include <string>

#include "opexpand/formats/npy.h"

namespace opexpand::inline internal {

// Calls visit(name, open) for each array, in the archive's order. Nothing is unpacked but what that opens and reads.
void ForEachInNpz(const std::string& path,
                  const std::function<void(const std::string& name, const std::function<NpyReader()>& open)>& visit);

}  // namespace opexpand::inline internal
