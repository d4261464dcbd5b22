// Appends one model to another.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "opexpand/expander/context.h"
#include "opexpand/ir/model.h"

namespace opexpand::inline internal {

// An output of the first model, and an input of the second.
using Connections = std::vector<std::pair<std::string, std::string>>;

struct Junction {
  std::map<std::string, std::string> feeders;  // By the second model's input: the first's output.
  std::map<std::string, std::string> outputs;  // By the second model's output: its name now.
};

// With no connections, tensors meet by name, or else by position. The second model's other inputs become the first's,
// and its outputs follow those of the first that feed nothing.
Junction Append(Model& first, const Model& second, const Connections& connections, const Context& context);

}  // namespace opexpand::inline internal
