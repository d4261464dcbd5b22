// Which nodes a scheme runs in integers, and how wide.
#pragma once

#include "opexpand/expander/context.h"
#include "opexpand/ir/graph.h"
#include "opexpand/target/quantization_scheme.h"

namespace opexpand::inline internal {

enum class UnitKind : uint8_t {
  kFloat,
  kComputes,   // It reads codes, and may give codes.
  kKeepsGrid,  // It moves or picks codes, as wide as they come.
};

// By node.
struct Units {
  std::vector<UnitKind> kinds;
  std::vector<bool> wide;            // It has 16 bits, or stays in floats where the scheme has no such type.
  bool codes_listed_results = true;  // Those of the scheme's `quantized_results`.
  std::vector<NodeId> joins;         // Those that give an output, and join values.
};

// All are narrow. The graph is inferred; what is illegal in it stays in floats.
Units FindUnits(const Graph& graph, const QuantizationScheme& scheme, const Legality& legality, const Context& context);

// Whether that input of a unit is read as codes.
bool IsCodedInput(const Call& call, size_t input);

}  // namespace opexpand::inline internal
