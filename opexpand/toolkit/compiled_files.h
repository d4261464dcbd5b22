// Where --save-compiled puts the files that a backend has built.
#pragma once

#include "opexpand/formats/file_batch.h"
#include "opexpand/toolkit/input_files.h"

namespace opexpand::inline internal {

// Throws if one of them would take the place of an input, or of another file that the rewrite writes.
void ProtectFromCompiled(const InputFiles& files, const RewriteReport& report, const RewriteRequest& request);
void AddCompiled(const RewriteReport& report, const RewriteRequest& request, FileBatch& files);

}  // namespace opexpand::inline internal
