#include "opexpand/passes/pass.h"

#include <algorithm>
#include <cctype>

#include "opexpand/passes/pipeline.h"

namespace opexpand {

void PassRegistry::Add(std::string name, Body body, std::string_view before) {
  const Strings builtin = BuiltinNames();
  // It becomes part of a file's name.
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_';
  };
  if (name.empty() || !std::ranges::all_of(name, is_plain)) ThrowInvalid("a pass can't be named '{}'", name);
  if (std::ranges::count(builtin, name) + std::ranges::count(entries_, name, &Entry::name) > 0) {
    ThrowInvalid("there is a pass named '{}' already", name);
  }
  if (!before.empty() && std::ranges::count(builtin, before) == 0) {
    ThrowInvalid("pass '{}' can't go before '{}'; the built-in ones are: {}", name, before, Join(builtin));
  }
  entries_.push_back({std::move(name), std::move(body), std::string(before)});
}

Strings PassRegistry::BuiltinNames() {
  Strings names;
  for (const Pass& pass : BuiltinPasses()) names.emplace_back(pass.name);
  return names;
}

}  // namespace opexpand
