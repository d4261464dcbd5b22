#include "opexpand/arithmetic/lab.h"

namespace opexpand::inline internal {

Compiler Lab::compiler(bool fuse) const {
  return [this, fuse](const Model& part) { return OnEither(part, context, kernels, host, fuse); };
}

}  // namespace opexpand::inline internal
