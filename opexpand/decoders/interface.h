// A decoder of fixed shapes: its two graphs, and what the host does with each of their inputs.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "opexpand/ir/model.h"

namespace opexpand::decoders {

enum class Role {
  kTokens,
  kPositions,
  kMask,         // Along its axis: the cache's rows, then the new tokens.
  kCacheLength,  // How many rows are filled.
  kCache,        // Its output has the new rows.
  kState,        // Its output takes its place.
  kGiven,        // The same for a whole sequence, as an encoder's result is.
};

struct Port {
  std::string name;
  Role role;
  int64_t axis = 0;    // That counts tokens or rows.
  std::string output;  // Of a cache or a state.
};

// An output that is no cache or state.
struct Result {
  std::string name;
  std::optional<int64_t> axis;  // That counts tokens.
};

struct Interface {
  int64_t length = 0;
  int64_t chunk = 0;
  int64_t batch = 1;
  bool prefills_once = false;  // Prefill takes no cache, so it reads only the first chunk.
  std::vector<Port> ports;
  std::vector<Result> results;

  // The first of that role; null if there is none.
  const Port* Find(Role role) const;
  const Port* Find(const std::string& name) const;
};

struct FixedDecoder {
  Interface interface;
  Model prefill;
  Model decode;
};

// Null if the graph has no such input.
const Abstract* TypeOfInput(const Graph& graph, const std::string& name);
// Without dead nodes, and without the inputs that nothing then reads, unless they are to stay.
Graph Pruned(Graph graph, const std::function<bool(const std::string& input)>& stays = nullptr);

}  // namespace opexpand::decoders
