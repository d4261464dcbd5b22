// The folder of a decoder: its two graphs, one file of weights, and the manifest. See docs/decoders.md.
#pragma once

#include "opexpand/decoders/interface.h"
#include "opexpand/formats/file_batch.h"

namespace opexpand::decoders {

inline constexpr const char* kPrefillFile = "prefill.onnx";
inline constexpr const char* kDecodeFile = "decode.onnx";
inline constexpr const char* kManifestFile = "decoder.json";

// Lets `graph` hold the very tensors of `other` where they are equal, so that a file has them once.
void ShareWeights(const Graph& other, Graph& graph);

std::string ManifestOf(const FixedDecoder& decoder, const std::string& target);

// The manifest goes first and comes last, so it never describes the graphs of two decoders, even after a power cut.
// Returns the files of weights that only earlier graphs have used.
Strings AddDecoder(const Model& prefill, const Model& decode, const std::string& manifest, const std::string& folder,
                   FileBatch& files);

}  // namespace opexpand::decoders
