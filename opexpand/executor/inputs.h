// Checks the inputs of a run against what the model declares.
#pragma once

#include <string>
#include <vector>

#include "opexpand/executor/executor.h"
#include "opexpand/executor/plan_cache.h"

namespace opexpand::inline internal {

class InputBinder {
 public:
  explicit InputBinder(const Model& model);

  // Puts each input, or its default, into the frame of `graph`, whose inputs are the model's. Allocates nothing.
  void Bind(const Feeds& feeds, const Graph& graph, Frame& frame) const;

 private:
  struct Input {
    std::string name;
    Abstract type;
    Tensor default_value;
  };

  // An axis of an input that has a named dim.
  struct SymbolUse {
    std::string symbol;
    size_t input;
    size_t axis;
    size_t first_use;  // Of the same symbol.
    DimBounds bounds;
  };

  [[noreturn]] void ThrowUnknownName(const Feeds& feeds) const;
  void CheckSymbols(const Graph& graph, const Frame& frame) const;

  std::vector<Input> inputs_;
  std::vector<SymbolUse> symbol_uses_;
};

}  // namespace opexpand::inline internal
