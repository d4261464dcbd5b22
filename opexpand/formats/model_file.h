// Reads and writes models as ONNX. A name that ends in .onnxtxt means ONNX text; any other, binary.
#pragma once

#include <string>
#include <string_view>

#include "opexpand/ir/model.h"

namespace opexpand {

// The model has canonical ops, sorted nodes and no local functions. Only inputs and initializers have abstracts yet.
Model ReadModel(const std::string& path, const OpRegistry& ops);
// Its large tensors stay in the file; see Toolkit::LoadToRun.
Model ReadModelInPlace(const std::string& path, const OpRegistry& ops);
Model ParseModelText(std::string_view text, const OpRegistry& ops);

// Binary ONNX, which can't have external data.
Model ParseModelBytes(std::string_view bytes, const OpRegistry& ops);

// Spells the nodes for model.opset, and throws if one can't be. The file appears whole or not at all.
void WriteModel(const Model& model, const std::string& path);
// Binary ONNX with all its weights. Throws above 2 GiB.
std::string ModelBytes(const Model& model);
// About what it takes on disk, external data included. Nodes that the opset can't spell count too.
int64_t WrittenSize(const Model& model);
// As WriteModel, but for looking at: a node that the opset can't spell is kept, in a domain that only opexpand reads.
void WriteSnapshot(const Model& model, const std::string& path);
// With large tensors left out and each node's types given, unless `whole`.
std::string ModelText(const Model& model, bool whole = true);

}  // namespace opexpand
