// Makes a graph hold and compute one dtype in the place of another.
#pragma once

#include "opexpand/expander/context.h"
#include "opexpand/target/op_limits.h"

namespace opexpand {

enum class Interface { kConverted, kKept };

// The graph must be inferred, and so is the result. An input or output for which an op's signature does not allow the
// new type keeps the old one, behind a Cast. Throws on a constant that the new type can't hold.
Graph ConvertTypes(const Graph& graph, const TypeMap& types, Interface interface, const Context& context);

// The dtype that ConvertTypes gives that input or output of the call.
DType ConvertedType(const Call& call, bool input, size_t index, const TypeMap& types);

}  // namespace opexpand
