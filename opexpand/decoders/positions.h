// What follows in a graph of fixed shapes from the tokens' positions alone. There are few enough of those to try all.
#pragma once

#include "opexpand/decoders/interface.h"
#include "opexpand/expander/context.h"
#include "opexpand/kernels/kernel.h"

namespace opexpand::decoders {

// Looks the sines and cosines of positions up in a table. In 16 bits, an angle of 1,000 is off by up to 0.25.
// `width` is how many tokens the graph takes.
Graph WithWavesTabulated(Graph graph, const Interface& interface, int64_t width, const Context& context,
                         const KernelRegistry& kernels);

// Throws if the cache has more rows than a table of the model has positions. An NPU would read past it unnoticed.
void RequireTablesLongEnough(const Graph& decode, const Interface& interface, const Context& context,
                             const KernelRegistry& kernels);

}  // namespace opexpand::decoders
