// Translates a call from its canonical form into one opset's spelling. Private to formats/.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "opexpand/ir/operation.h"

namespace opexpand {

struct Spelling {
  Attributes attributes;
  size_t input_count = 0;                            // The call's inputs from here on are left out.
  std::vector<std::pair<size_t, Tensor>> constants;  // Stand in for absent inputs, by position.
  std::string obstacle;                              // Why the opset has no spelling; empty if it has.
};

Spelling Spell(const Call& call, int opset);

}  // namespace opexpand
