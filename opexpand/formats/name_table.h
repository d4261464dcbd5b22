// Keeps the names of a written graph apart. Private to formats/.
#pragma once

#include <deque>
#include <string>
#include <string_view>

#include <boost/unordered/unordered_flat_map.hpp>
#include <boost/unordered/unordered_flat_set.hpp>

#include "opexpand/ir/text.h"

namespace opexpand::inline internal {

using Name = std::string_view;

// Hands out names, each once. It borrows those that it is given.
class NameTable {
 public:
  // The names of `outer` are taken here too.
  NameTable(size_t expected, const NameTable* outer) : outer_(outer) { taken_.reserve(expected); }

  bool Claim(Name name) { return !name.empty() && !OuterHas(name) && taken_.insert(name).second; }

  Name Fresh(Name base) { return Claim(base) ? base : Numbered(base); }

  // "base_n1", "base_n2" and so on. RKNN would take "base_1" for a copy of "base".
  Name Numbered(Name base) {
    last_numbers_.try_emplace(base, LastNumber(base));
    std::string& name = made_.emplace_back();
    do {
      name = Format("{}_n{}", base, ++last_numbers_.at(base));
    } while (!Claim(name));
    return name;
  }

 private:
  // Going on from an outer graph's saves each subgraph from trying all of that graph's names.
  int LastNumber(Name base) const {
    const auto found = last_numbers_.find(base);
    if (found != last_numbers_.end()) return found->second;
    return outer_ != nullptr ? outer_->LastNumber(base) : 0;
  }

  bool OuterHas(Name name) const {
    return outer_ != nullptr && (outer_->taken_.contains(name) || outer_->OuterHas(name));
  }

  const NameTable* outer_;
  boost::unordered_flat_set<Name, std::hash<Name>> taken_;
  boost::unordered_flat_map<Name, int, std::hash<Name>> last_numbers_;
  std::deque<std::string> made_;
};

}  // namespace opexpand::inline internal
