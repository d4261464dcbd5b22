// Patterns, which find a subgraph and replace it, and their registry. They are written in the notation of rules.
#pragma once

#include <concepts>
#include <deque>
#include <functional>
#include <source_location>
#include <string>
#include <utility>

#include "opexpand/emitter/emitter.h"

namespace opexpand {

// A function of the pattern's variables.
using PatternBody = std::function<Value(Emitter& e, const Values& variables)>;

struct Pattern {
  std::string name;
  Graph sought;  // Its inputs are the variables.
  PatternBody replacement;
  std::string location;  // "file.cc:12".
};

// A subgraph matches if it has the same ops and attributes, and if nothing else uses its inner values. Operands may be
// commuted, float products regrouped (x / 2 is 0.5 * x, and Pow(x, 2) is x * x), and constants may differ by their
// rounding. An attribute may be left at its default, and an axis may count from either end. The replacement may read
// its variables' shapes and contents, and may decline. It is used only where all its nodes are legal. Nodes that a rule
// emitted never match.
class PatternRegistry {
 public:
  explicit PatternRegistry(const OpRegistry& ops) : ops_(ops) {}

  // Both functions take an Emitter& and then a Value for each variable:
  //   patterns.Add("swish", [](Emitter& e, Value x) { return x * e.Sigmoid(x); },
  //                         [](Emitter& e, Value x) { return e.Emit("Swish", {x}); });
  // Patterns are tried in the order of registration. Throws if the name is taken.
  template <class Sought, class Replacement>
  void Add(std::string name, const Sought& sought, const Replacement& replacement,
           std::source_location where = std::source_location::current()) {
    constexpr size_t kCount = VariableCount<const Sought&>();
    Add(std::move(name), kCount, Spread(sought, std::make_index_sequence<kCount>()),
        Spread(replacement, std::make_index_sequence<kCount>()), where);
  }
  void Add(std::string name, size_t variable_count, const PatternBody& sought, PatternBody replacement,
           std::source_location where = std::source_location::current());

  // For a pattern that is not written in C++. `location` is as "file.py:12".
  void Add(std::string name, size_t variable_count, const PatternBody& sought, PatternBody replacement,
           std::string location);

  const std::deque<Pattern>& all() const { return patterns_; }

 private:
  template <class Function, class... Variables>
  static constexpr size_t VariableCount() {
    static_assert(sizeof...(Variables) <= 16, "a pattern takes an Emitter& and then only Values");
    if constexpr (std::invocable<Function, Emitter&, Variables...>) {
      return sizeof...(Variables);
    } else {
      return VariableCount<Function, Value, Variables...>();
    }
  }

  template <class Function, size_t... kIndices>
  static PatternBody Spread(const Function& function, std::index_sequence<kIndices...> /*indices*/) {
    return [function = std::decay_t<Function>(function)](Emitter& e, const Values& variables) {
      return function(e, variables[kIndices]...);
    };
  }

  const OpRegistry& ops_;
  std::deque<Pattern> patterns_;
};

}  // namespace opexpand
