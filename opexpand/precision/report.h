// What a change of precision tells its user.
#pragma once

#include <string>

namespace opexpand {

// A node, an input or an output that a conversion has left in its wider type.
struct KeptWide {
  std::string name;
  std::string op;  // Or "input" or "output".
  std::string why;
};

}  // namespace opexpand
