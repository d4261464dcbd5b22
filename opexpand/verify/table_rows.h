// Finds the rows in which the two sides of a piece have different lookup tables. A random index would hardly ever hit
// one.
#pragma once

#include "opexpand/verify/source_model.h"

namespace opexpand::inline internal {

struct ChangedRow {
  Strings inputs;  // The integer inputs that the indices are made from.
  int64_t row;
};

// The one that differs most, for each table of the original that has a twin of its type and shape.
std::vector<ChangedRow> ChangedRows(const SourceModel& original, const SourceModel& rewritten);

}  // namespace opexpand::inline internal
