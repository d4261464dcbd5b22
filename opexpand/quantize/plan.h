// All that calibration decides, and the model that follows from it.
#pragma once

#include <map>

#include "opexpand/expander/context.h"
#include "opexpand/ir/graph.h"
#include "opexpand/quantize/grid.h"

namespace opexpand::inline internal {

struct CodedConstant {
  Tensor codes;
  std::vector<float> scales;  // One, or one for each entry of `axis`.
  int32_t zero_point = 0;
  int64_t axis = 0;
};

struct NodePlan {
  // By place among the node's inputs.
  std::map<size_t, Grid> inputs;
  std::map<size_t, CodedConstant> constants;
  Tensor float_bias;
  std::optional<Grid> result;  // Of all its float32 outputs.
  bool inherits = false;       // That grid follows from its input's, so it rounds nothing anew.
  bool is_idle = false;        // It changes no number of its input's grid, and is left out.
};

// By node.
using QuantizationPlan = std::vector<NodePlan>;

// Each value keeps its name, and is what a DequantizeLinear gives. The graph is inferred, and so is the result.
Graph WriteUnits(const Graph& graph, const QuantizationPlan& plan, const Context& context);

}  // namespace opexpand::inline internal
