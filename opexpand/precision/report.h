// What a change of precision tells its user.
#pragma once

#include <optional>
#include <string>

#include "opexpand/ir/attribute.h"

namespace opexpand {

// A node, an input or an output that a conversion has left in its wider type.
struct KeptWide {
  std::string name;
  std::string op;  // Or "input" or "output".
  std::string why;
};

// How a result fares in the narrow floats that it will be computed in. See docs/float16.md.
struct ArithmeticReport {
  DType dtype = DType::kUnknown;
  Strings remedies;              // What was changed for its sake.
  int64_t samples = 0;           // That it was run on in that type.
  bool are_given = false;        // They are the user's.
  std::optional<double> snr_db;  // Of the worst output of floats.
  std::string assumption;
  // Each names an output that is spoilt, and the node that is to blame.
  Strings faults;
  bool is_refused = false;  // The faults are too sure to be only a warning.
  Strings notes;
};

}  // namespace opexpand
