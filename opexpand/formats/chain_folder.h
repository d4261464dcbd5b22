// The folder of a split model: a file for each part, and parts.json, which says how they connect. See
// docs/splitting.md.
#pragma once

#include <string>

#include "opexpand/formats/file_batch.h"
#include "opexpand/ir/chain.h"

namespace opexpand::inline internal {

// "0-target.onnx", "1-cpu.onnx".
std::string PartFile(const Chain& chain, size_t index);
// All that writing the chain there would replace or remove.
Strings FilesReplacedBy(const Chain& chain, const std::string& folder);

// parts.json goes first and comes last, so it never lists parts of two chains, even after a power cut. Returns the
// data files that only earlier parts have used.
Strings AddChain(const Chain& chain, const std::string& target, const std::string& folder, FileBatch& files);
void WriteChain(const Chain& chain, const std::string& target, const std::string& folder);
bool IsChainFolder(const std::string& path);
Chain ReadChain(const std::string& folder, const OpRegistry& ops);

}  // namespace opexpand::inline internal
