// The driver: folds constants, and expands each illegal node by rules until only legal ones are left.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "opexpand/expander/context.h"

namespace opexpand {

enum class Folding {
  kSmall,          // A constant node that would grow the model folds only if it is illegal, and no rule does better.
  kAll,            // All constant nodes fold, up to limits::kFoldedBytes: for running rather than writing.
  kAllButWeights,  // The same, but large constants are only reshaped, so that their readers can use them as they are.
};

struct LowerOptions {
  Legality legality;
  Folding folding = Folding::kSmall;
  bool implicit_casts = false;     // Mend a node whose inputs have mixed types, instead of refusing the model.
  bool allow_approximate = false;  // Also use the rules that are less exact than float32 rounding.
  std::function<void(const std::string& line)> trace;       // Told of each decision.
  std::function<void(size_t done, size_t total)> progress;  // In nodes of the main graph.
  TypeMap narrowed_later;   // A rule that needs one of these types for its width is not used.
  Strings preferred_rules;  // By id. They go before all others of their op, in this order, even if approximate.
  // Whether another form of an illegal node's op may be legal. Unset means never.
  std::function<bool(const Call& call)> is_worth_rewording;
  Legality why_hopeless;    // Why no rule is to be tried on an illegal node. Unset means never.
  bool in_float16 = false;  // The backend computes all floats so.
};

// What happened to one node that was not legal as it stood.
struct Decision {
  enum class Outcome { kFolded, kExpanded, kBlocked };
  struct Attempt {
    std::string rule;
    std::string failure;
  };

  std::string node;  // Its label.
  std::string op;
  std::string why_illegal;
  Outcome outcome;
  Strings rules;                  // kExpanded: all that were applied, outermost first, as "Softmax/shifted".
  std::vector<Attempt> attempts;  // kBlocked: each rule tried.
};

struct Lowered {
  Graph graph;  // Inferred, and without dead nodes. Blocked nodes are still in it.
  std::vector<Decision> decisions;

  bool complete() const;
  // Throws an unsupported-model Error that lists every blocked node, with each rule tried and why it failed.
  void RequireComplete() const;
};

// Infers the graph afresh from its inputs' abstracts as it goes, so it also specialises a graph whose inputs were given
// fixed shapes. Subgraphs are lowered like the main graph. Inputs, captures and outputs keep their order.
Lowered Lower(const Graph& graph, const Context& context, const LowerOptions& options);

}  // namespace opexpand
