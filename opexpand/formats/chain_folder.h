// The folder of a split model: a file for each part, and parts.json, which says how they connect. See
// docs/splitting.md.
#pragma once

#include <string>

#include "opexpand/ir/chain.h"

namespace opexpand::inline internal {

// "0-target.onnx", "1-cpu.onnx".
std::string PartFile(const Chain& chain, size_t index);
// All that writing the chain there would replace or remove.
Strings FilesReplacedBy(const Chain& chain, const std::string& folder);

// parts.json goes first and comes last, so it never lists parts of two chains.
void WriteChain(const Chain& chain, const std::string& target, const std::string& folder);
bool IsChainFolder(const std::string& path);
Chain ReadChain(const std::string& folder, const OpRegistry& ops);

}  // namespace opexpand::inline internal
