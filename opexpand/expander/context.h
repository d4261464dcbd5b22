// What the driver works with. Services of higher folders come in as functions.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "opexpand/infer/expander_infer.h"

namespace opexpand {

class PassRegistry;
class PatternRegistry;
class RuleRegistry;

// Why a backend does not accept the node; nullopt if it does. The call's outputs are inferred.
using Legality = std::function<std::optional<std::string>(const Call& call)>;

// Why that opset of the default domain can't spell the node, with its attributes and dtypes; nullopt if it can.
using Spelling = std::function<std::optional<std::string>(const Call& call, int opset)>;

// Computes a node whose inputs are all constants and whose outputs have static shapes: one tensor for each of
// call.outputs. Nullopt if there is no kernel for it.
using Evaluator = std::function<std::optional<std::vector<Tensor>>(const Call& call)>;

struct Context {
  const OpRegistry& ops;
  const RuleRegistry& rules;
  const ExpanderInfer& infer;
  Spelling spelling;
  Evaluator evaluate;
  const PatternRegistry* patterns = nullptr;
  const PassRegistry* passes = nullptr;
};

}  // namespace opexpand
