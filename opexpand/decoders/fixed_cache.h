// Makes a decoder whose cache grows into two graphs of fixed shapes. docs/decoders.md has their interface.
#pragma once

#include "opexpand/decoders/anatomy.h"

namespace opexpand::decoders {

// `source` is what was dissected. Throws an unsupported-model Error, which names the node that is to blame if one is.
FixedDecoder FixCache(const Model& source, const Anatomy& anatomy, int64_t length, std::optional<int64_t> chunk,
                      const Context& context, const KernelRegistry& kernels);

}  // namespace opexpand::decoders
