// What may mend a part whose nodes pass alone, but fail together.
#pragma once

#include "opexpand/backends/examiner.h"
#include "opexpand/backends/lessons.h"

namespace opexpand::inline internal {

struct Remedy {
  std::string name;
  std::function<void(Lessons& lessons)> apply;
  bool is_local = false;  // It rules on one form.
  bool renames = false;   // And changes no node.
  bool picks_rule = false;
};

// The line of remedies.toml that sets the key.
std::string DemandLine(std::string_view key);

// The likeliest first.
std::vector<Remedy> RemediesFor(const Parts& parts, const Nodes& failing, const Grade& grade, const Target& target,
                                const Lessons& lessons, const Context& context);

}  // namespace opexpand::inline internal
