// Reads and respells the window of a Conv or a pool, for the rules that give it another form.
#pragma once

#include "opexpand/expander/rule.h"
#include "opexpand/infer/window.h"

namespace opexpand::inline internal {

// The kernel's shape comes from the weights, if no attribute has it.
Window WindowOf(const Op& op);
// The padding of x, laid out as `pads`. It declines if that depends on a size that is not fixed.
Ints PadsOf(const Window& window, Value x);
// The op's attributes, with these pads in the place of any auto_pad.
Attributes WithPads(const Op& op, const Window& window, const Ints& pads);

}  // namespace opexpand::inline internal
