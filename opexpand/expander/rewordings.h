// Rules that any op has by its traits, and that keep the op: other forms for a backend which fails on this one.
#pragma once

#include <deque>
#include <vector>

#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {

// Those that may apply to the call, the smallest change first. They live in `storage`.
std::vector<const Rule*> RewordingsOf(const Call& call, std::deque<Rule>& storage);

}  // namespace opexpand::inline internal
