// Gives one step of a decoder fixed shapes, node by node. See extents.h for where the entries then lie.
#pragma once

#include "opexpand/decoders/extents.h"
#include "opexpand/decoders/interface.h"
#include "opexpand/expander/context.h"

namespace opexpand::decoders {

// The source is inferred, with the dims of `sizes` in its inputs. The interface has a mask and a cache length, whether
// the source does or not. Throws an unsupported-model Error that names the first node that can't have fixed shapes.
// The result may have dead nodes and unused inputs.
Graph FixShapes(const Graph& source, const Interface& interface, const StepSizes& sizes, const Context& context);

}  // namespace opexpand::decoders
