// Packs the constant right factors of a graph's products, so that no other form of them stays in memory.
#pragma once

#include <map>
#include <tuple>

#include "opexpand/executor/stage.h"

namespace opexpand::inline internal {

// What the graphs of one model share while they are loaded. Each entry holds its source, whose address is its key.
struct LoadedTensors {
  std::map<std::pair<const void*, Ints>, std::pair<Tensor, std::shared_ptr<const products::Weights>>> packed;
  std::map<std::pair<const void*, size_t>, std::pair<Tensor, Tensor>> kept;
};

// Sets `graph` and `packed`. A packed factor becomes a value without a producer or contents. Where the left factor is
// dequantised and the weights allow it, the node reads its bytes, and their parameter as a fourth input. What else
// follows from constants is folded, and no node reads a tensor that is lent.
PreparedGraph PackWeights(Graph graph, const Services& services, LoadedTensors& loaded);

}  // namespace opexpand::inline internal
