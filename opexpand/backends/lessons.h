// What a backend has shown that its target does not say, and that as the text of a target file.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "opexpand/target/target.h"

namespace opexpand::inline internal {

struct Lessons {
  std::optional<int> opset;
  std::set<std::string> demands;  // Lines of a target file, as "safe_names = true".
  Strings preferred_rules;
  std::set<std::string> kept_ops;           // Legal with no limits, since the backend fails what they become.
  std::map<std::string, FormRuling> forms;  // By FormText().

  // The keys that amend the target.
  std::string Toml() const;
  // A whole file. `base` is what it extends.
  std::string TargetFile(const std::string& base, const std::string& backend) const;
  // One for each, for people.
  Strings Lines() const;
};

}  // namespace opexpand::inline internal
