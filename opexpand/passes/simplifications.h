// The steps of --simplify. Each works on one graph, and emits only legal nodes.
#pragma once

#include "opexpand/expander/rewriter.h"

namespace opexpand::inline internal {

// Merges equal constants, equal nodes, and sizes that the dims show to be equal. Drops the nodes that change nothing.
void MergeEquals(Rewriter& rewriter);
// Shortens shape arithmetic, and chains of ops that only move data.
void ShortenMovement(Rewriter& rewriter, const Legality& legality);
// Folds scales, shifts, padding and transposes into convolutions and products. It copies no weights that others read.
void FoldIntoProducts(Rewriter& rewriter, const Legality& legality);

}  // namespace opexpand::inline internal
