// Passes that a user adds to the pipeline of a rewrite.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "opexpand/expander/rewriter.h"
#include "opexpand/target/target.h"

namespace opexpand {

class PassRegistry {
 public:
  // Called for the main graph and for each subgraph, inferred. What it emits is legalised like any other node.
  using Body = std::function<void(Rewriter& rewriter, const Target& target)>;

  struct Entry {
    std::string name;
    Body body;
    std::string before;
  };

  // The pass runs just before the built-in one of that name, or last if `before` is empty. Throws if its own name is
  // taken, or has other characters than letters, digits, '-' and '_'.
  void Add(std::string name, Body body, std::string_view before = "legalise");

  const std::vector<Entry>& all() const { return entries_; }
  // In the order in which they run.
  static Strings BuiltinNames();

 private:
  std::vector<Entry> entries_;
};

}  // namespace opexpand
