// The rules, as the analyses use them.
#pragma once

#include "opexpand/analysis/unfolding.h"
#include "opexpand/expander/context.h"

namespace opexpand::inline internal {

// It borrows what the context refers to.
Unfolding UnfoldingBy(const Context& context);

}  // namespace opexpand::inline internal
