// The limits under which a backend accepts an op, and the check of a node against them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "opexpand/ir/operation.h"

namespace opexpand {

// On one of the op's inputs or outputs.
struct TensorLimits {
  std::optional<DTypeSet> types;
  std::optional<int64_t> min_rank;
  std::optional<int64_t> max_rank;
  std::optional<int64_t> batch;  // The size of the first axis, from rank 2 on.
  // On the values, where they are constant. Those that only a run can tell are the user's to mind.
  std::optional<double> min;
  std::optional<double> max;
  bool absent = false;
  bool constant = false;
  bool or_dequantized = false;  // With `constant`: the DequantizeLinear of one will do too.
  bool static_shape = false;
  // Of each axis whose size is fixed.
  std::optional<int64_t> min_size;
  std::optional<int64_t> max_size;
  bool present = false;
  bool computed = false;  // It is no constant.
};

struct OpLimits {
  // Of the data: the first input that is no index or condition or, where there is none, the outputs.
  std::optional<DTypeSet> types;
  std::map<std::string, TensorLimits> tensors;  // By the signature's name for the input or output.
  // The values that an attribute, or each element of a list, may have. With none, the node must not set it.
  std::map<std::string, std::vector<Attribute>> attributes;
  Strings conditions;  // From ConditionNames().
  std::string note;    // A limit that can't be told from the model.
  Strings stated;      // Attributes that the node must spell out, even at their defaults.
};

// The limit that the call breaks, as "input 'W' must be a constant". A type also passes as what `narrowed` makes of it.
std::optional<std::string> BrokenLimit(const OpLimits& limits, const Call& call, const TypeMap& narrowed);

// The conditions that relate several attributes or inputs, and so have a name instead of a key.
Strings ConditionNames();

}  // namespace opexpand
