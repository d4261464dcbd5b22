// Where a rule or pattern was registered, as messages show it.
#pragma once

#include <source_location>
#include <string>

#include "opexpand/ir/text.h"

namespace opexpand::inline internal {

// "file.cc:12".
inline std::string LocationText(std::source_location where) {
  const std::string_view path = where.file_name();
  return Format("{}:{}", path.substr(path.find_last_of('/') + 1), where.line());
}

}  // namespace opexpand::inline internal
