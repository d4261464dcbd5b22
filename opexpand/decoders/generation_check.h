// Generates with a decoder's two files, beside the source with its growing cache. Both run on ONNX Runtime.
#pragma once

#include "opexpand/decoders/anatomy.h"
#include "opexpand/decoders/prompts.h"
#include "opexpand/verify/verify.h"

namespace opexpand::decoders {

// One that ends within a chunk and goes on to the cache's last row, and one that starts from a single token.
std::vector<Prompt> PromptsToVerifyOn(const FixedDecoder& decoder);

struct GenerationOptions {
  VerifyOptions verify;              // Its samples and sizes don't count.
  std::optional<double> min_snr_db;  // For a quantised decoder: the one demand on each result, over a whole prompt.
};

// Adds a sample for each prompt.
void AddGenerations(const Subject& original, const Anatomy& anatomy, const FixedDecoder& decoder,
                    const std::vector<Prompt>& prompts, const GenerationOptions& options, const Context& context,
                    const KernelRegistry& kernels, Verification& verification);

}  // namespace opexpand::decoders
