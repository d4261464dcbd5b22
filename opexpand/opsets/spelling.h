// Translates a call from its canonical form into one opset's spelling.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "opexpand/ir/operation.h"

namespace opexpand::inline internal {

struct OpsetSpelling {
  Attributes attributes;
  size_t input_count = 0;                            // The call's inputs from here on are left out.
  std::vector<std::pair<size_t, Tensor>> constants;  // Stand in for absent inputs, by position.
  std::string obstacle;                              // Why the opset has no spelling; empty if it has.
};

OpsetSpelling Spell(const Call& call, int opset);

// Why that opset can't spell the call, with its attributes and dtypes; nullopt if the writer can write it there.
std::optional<std::string> WhyUnspellable(const Call& call, int opset);

}  // namespace opexpand::inline internal
