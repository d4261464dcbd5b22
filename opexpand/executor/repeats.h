// Finds the parts of a decoder that work on its cache. Only they meet new shapes at each step, and they are alike in
// all layers, so one of them is planned for all, and the plans of the rest stay.
#pragma once

#include "opexpand/executor/stage.h"

namespace opexpand::inline internal {

// Consecutive nodes without weights, and the values that pass between them and the rest of the graph.
struct Repeat {
  NodeId begin;
  NodeId end;
  ValueIds inputs;
  ValueIds outputs;
  size_t kind;
};

// What the repeats of one kind compute. Their inputs are its captures.
struct RepeatKind {
  Graph graph;
  std::vector<bool> from_shapes;  // For each capture.
};

struct Repeats {
  std::vector<Repeat> parts;  // In order. None unless two are of one kind.
  std::vector<RepeatKind> kinds;
  NodeId first_weights = 0;  // The nodes before it make the masks and positions, which change at each step too.
};

Repeats FindRepeats(const PreparedGraph& source);

}  // namespace opexpand::inline internal
