// What `rewrite` and `check` do with a decoder: its two fixed graphs each go through the ordinary fitting.
#pragma once

#include "opexpand/toolkit/input_files.h"

namespace opexpand::inline internal {

// Whether the request is for a fixed cache. Throws if it has only a part of that.
bool AsksForCache(const CheckRequest& request);

// Writes nothing.
RewriteReport RewriteDecoder(const Toolkit& toolkit, const Subject& model, const RewriteRequest& request,
                             const Target& target, const InputFiles& files);
CheckReport CheckDecoder(const Toolkit& toolkit, const Subject& model, const CheckRequest& request,
                         const Target& target);

// If the prepared model is a decoder that is blocked for want of fixed shapes, puts that cause and its cure into the
// report, and returns true.
bool SuggestCache(const Toolkit& toolkit, const Subject& model, const Model& prepared, const CheckRequest& request,
                  const Target& target, CheckReport& report);

}  // namespace opexpand::inline internal
