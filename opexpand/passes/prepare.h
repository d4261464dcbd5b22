// Changes to a model's interface, made before it is rewritten. Types must be inferred again after each.
#pragma once

#include <string>

#include "opexpand/expander/context.h"
#include "opexpand/ir/model.h"
#include "opexpand/target/op_limits.h"

namespace opexpand {

// Throws, suggesting the nearest name.
const GraphInput& InputNamed(const Graph& graph, const std::string& name);

// A named dim of the input is fixed in the other inputs too. Throws if the sizes contradict the input's shape.
void FixInputShape(Model& model, const std::string& input, const Ints& sizes);

// Makes the input a constant: `value` or, without one, its default.
void FreezeInput(Model& model, const std::string& input, Tensor value = {});

// The tensors `from` become inputs and, if there are any, the tensors `to` the outputs. Inputs that are no longer
// needed go.
void CutModel(Model& model, const Strings& from, const Strings& to, const ExpanderInfer& infer);

// Changes weights, inputs, outputs and all between: a float type to another, or int64 and int32 to each other.
// What a narrower float type would spoil keeps its type.
void ConvertModel(Model& model, const TypeMap& types, const Context& context);

}  // namespace opexpand
