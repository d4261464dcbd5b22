// Makes a model with a fixed batch take more rows, each of which gives what it gave alone.
#pragma once

#include <map>
#include <string>

#include "opexpand/expander/context.h"
#include "opexpand/ir/model.h"

namespace opexpand::inline internal {

// The axis along which each input and output now holds what several runs of the old model took or gave.
struct RowAxes {
  std::map<std::string, int64_t> inputs;  // All rows share those that are not listed.
  std::map<std::string, int64_t> outputs;
  int64_t old_batch = 1;
};

// `size` is a symbol, or at least 1. Throws, naming the node, where rows can't be stacked.
RowAxes SetBatch(Model& model, const Dim& size, const Context& context);

}  // namespace opexpand::inline internal
