// What the fuzzers call with each input, and the tests with each input that once was a finding.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace opexpand::fuzz {

// `variant` picks the target and the options of a rewrite. Returns the message of a refusal, which is no finding, or
// else an empty string. Any exception that escapes is a finding.
using EntryPoint = std::string (*)(std::string_view input, size_t variant);

// One of:
//   model   a binary model, which is read, shown, rewritten, written and read back
//   text    the same for ONNX text
//   run     a model, binary or text, which is run on seeded inputs if all its tensors are small
//   npy     a .npy file, which is read, written and read back
//   target  a target file, for which a model is rewritten
//   einsum  an equation, then a line for each input with a character for each dim: its size, or else its name
EntryPoint FindEntryPoint(std::string_view name);

// Variant 0 rewrites to `core` with the default options.
size_t VariantCount();

}  // namespace opexpand::fuzz
