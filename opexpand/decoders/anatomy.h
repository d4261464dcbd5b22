// Finds what the inputs of a decoder are for. A cache is known by its structure: an output is that input with more
// rows.
#pragma once

#include <optional>

#include "opexpand/decoders/extents.h"
#include "opexpand/decoders/interface.h"
#include "opexpand/executor/executor.h"
#include "opexpand/expander/context.h"

namespace opexpand::decoders {

// The source, or one branch of it.
struct Branch {
  Graph graph;
  Feeds setting;  // Of the input that picks it.
};

struct Anatomy {
  // A merged export has a graph of its own for the first tokens, which reads no cache.
  std::optional<Branch> first;
  Branch later;
  // So far, a state counts as given.
  std::vector<Port> ports;
  int64_t batch = 1;
  bool takes_one_token = false;
  // The dims that the user has yet to fix: by their names, and by the inputs that have nameless ones.
  Strings open_dims;
  Strings open_inputs;
};

// Throws an unsupported-model Error that tells why the model is no decoder.
Anatomy Dissect(Model model, const Context& context);

// The branch, folded and inferred, with the symbols of `sizes` for its rows and tokens.
Graph AsStep(const Branch& branch, const Anatomy& anatomy, const StepSizes& sizes, const Context& context);

}  // namespace opexpand::decoders
