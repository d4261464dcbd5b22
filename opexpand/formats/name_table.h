// Keeps the names of a written graph apart. Private to formats/.
#pragma once

#include <deque>
#include <string>
#include <string_view>

#include <boost/unordered/unordered_flat_map.hpp>

#include "opexpand/ir/text.h"

namespace opexpand::inline internal {

using Name = std::string_view;

// Hands out names, each once. It borrows those that it is given.
class NameTable {
 public:
  // The names of `outer` are taken here too.
  NameTable(size_t expected, const NameTable* outer) : outer_(outer) { suffixes_.reserve(expected); }

  bool Claim(Name name) { return !name.empty() && !OuterHas(name) && suffixes_.try_emplace(name, 0).second; }

  // `base` if that is free, and otherwise `base` with a number.
  Name Fresh(Name base) {
    if (Claim(base)) return base;
    suffixes_.try_emplace(base, LastSuffix(base));
    std::string& name = made_.emplace_back();
    do {
      name = Format("{}_{}", base, ++suffixes_.at(base));
    } while (!Claim(name));
    return name;
  }

 private:
  // Going on from an outer graph's saves each subgraph from trying all of that graph's names.
  int LastSuffix(Name base) const {
    const auto found = suffixes_.find(base);
    if (found != suffixes_.end()) return found->second;
    return outer_ != nullptr ? outer_->LastSuffix(base) : 0;
  }

  bool OuterHas(Name name) const {
    return outer_ != nullptr && (outer_->suffixes_.contains(name) || outer_->OuterHas(name));
  }

  const NameTable* outer_;
  boost::unordered_flat_map<Name, int, std::hash<Name>> suffixes_;  // The last one tried for each name.
  std::deque<std::string> made_;
};

}  // namespace opexpand::inline internal
