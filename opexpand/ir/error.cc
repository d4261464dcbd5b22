#include "opexpand/ir/error.h"

namespace opexpand {

void Throw(ErrorKind kind, fmt::string_view pattern, fmt::format_args args) {
  throw Error(kind, FormatErased(pattern, args));
}

}  // namespace opexpand
