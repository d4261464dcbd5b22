#include "opexpand/ir/attribute.h"

#include <algorithm>
#include <array>

#include "opexpand/ir/text.h"

namespace opexpand {

Attribute::Attribute(Variant value) : value_(std::make_shared<const Variant>(std::move(value))) {}
Attribute::Attribute(DType dtype) : Attribute(static_cast<int64_t>(dtype)) {}
Attribute::Attribute(const char* text) : Attribute(std::string(text)) {}
Attribute::Attribute(std::string text) : Attribute(Variant(std::move(text))) {}
Attribute::Attribute(Tensor tensor) : Attribute(Variant(std::move(tensor))) {}
Attribute::Attribute(Subgraph graph) : Attribute(Variant(std::move(graph))) {}
Attribute::Attribute(Ints values) : Attribute(Variant(std::move(values))) {}
Attribute::Attribute(Floats values) : Attribute(Variant(std::move(values))) {}
Attribute::Attribute(Strings values) : Attribute(Variant(std::move(values))) {}

bool Attribute::operator==(const Attribute& other) const { return *value_ == *other.value_; }

Attributes::Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}

const Attribute* Attributes::Find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  return found == entries_.end() ? nullptr : &found->second;
}

Attributes& Attributes::Set(std::string_view name, Attribute value) {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  if (found == entries_.end()) {
    entries_.emplace_back(name, std::move(value));
  } else {
    found->second = std::move(value);
  }
  return *this;
}

Attributes& Attributes::Erase(std::string_view name) {
  std::erase_if(entries_, [name](const Entry& entry) { return entry.first == name; });
  return *this;
}

std::string ToString(AttributeKind kind) {
  constexpr std::array kNames = {"an integer",       "a float",           "a string",
                                 "a tensor",         "a graph",           "a list of integers",
                                 "a list of floats", "a list of strings", "another kind"};
  return kNames[static_cast<size_t>(kind)];
}

std::string ToString(const Attribute& attribute) {
  const auto print = [&]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, Subgraph> || std::is_same_v<T, Opaque>) {
      return ToString(attribute.kind());
    } else if constexpr (std::is_same_v<T, Ints> || std::is_same_v<T, Floats> || std::is_same_v<T, Strings>) {
      return "[" + Join(value, ",") + "]";
    } else {
      return Format("{}", value);
    }
  };
  return std::visit(print, attribute.value());
}

}  // namespace opexpand
