// The rule that every op has: compute in a wider type that holds the values exactly, and narrow the results.
#pragma once

#include <string>
#include <vector>

#include "opexpand/expander/context.h"
#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {

// The inputs of one signature group go to one wider type.
struct Widening {
  std::string group;
  DType from;
  DType to;

  bool keeps_kind() const { return IsFloat(from) == IsFloat(to); }
  // Whether the op is legal at once in the wider type, with no further rule.
  bool Suffices(const Call& call, const Legality& legality) const;
  Rule AsRule(const std::string& op_name) const;
};

// Declines if the patch casts a value to one of the types that will be narrowed, because it needs the width.
void RequireNoWidening(const Graph& patch, const TypeMap& narrowed);

// Those that leave the call's results as they are, or make them more exact. Narrowest first.
std::vector<Widening> WideningsOf(const Call& call);

}  // namespace opexpand::inline internal
