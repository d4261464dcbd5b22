// Changes to a model's interface, made before it is rewritten. Types must be inferred again after each.
#pragma once

#include <string>

#include "opexpand/infer/expander_infer.h"
#include "opexpand/ir/model.h"

namespace opexpand::inline internal {

// Throws, suggesting the nearest name.
const GraphInput& InputNamed(const Graph& graph, const std::string& name);

// A named dim of the input is fixed in the other inputs too. Throws if the sizes contradict the input's shape.
void FixInputShape(Model& model, const std::string& input, const Ints& sizes);

// Makes the input a constant: `value` or, without one, its default.
void FreezeInput(Model& model, const std::string& input, Tensor value = {});

// The tensors `from` become inputs and, if there are any, the tensors `to` the outputs. Inputs that are no longer
// needed go.
void CutModel(Model& model, const Strings& from, const Strings& to, const ExpanderInfer& infer);

}  // namespace opexpand::inline internal
