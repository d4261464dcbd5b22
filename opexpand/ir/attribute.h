// The named constants that configure a node.
#pragma once

#include <concepts>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "opexpand/ir/abstract.h"

namespace opexpand {

class Graph;
using Subgraph = std::shared_ptr<const Graph>;
using Floats = std::vector<float>;
using Strings = std::vector<std::string>;

// In the order of Attribute's alternatives.
enum class AttributeKind { kInt, kFloat, kString, kTensor, kGraph, kInts, kFloats, kStrings, kOpaque };

class Attribute {
 public:
  using Variant = std::variant<int64_t, float, std::string, Tensor, Subgraph, Ints, Floats, Strings, Opaque>;

  template <std::integral T>
  Attribute(T value) : Attribute(Variant(static_cast<int64_t>(value))) {}
  template <std::floating_point T>
  Attribute(T value) : Attribute(Variant(static_cast<float>(value))) {}
  Attribute(DType dtype);
  Attribute(const char* text);
  Attribute(std::string text);
  Attribute(Tensor tensor);
  Attribute(Subgraph graph);
  Attribute(Ints values);
  Attribute(Floats values);
  Attribute(Strings values);
  explicit Attribute(Variant value);

  AttributeKind kind() const { return static_cast<AttributeKind>(value_->index()); }
  const Variant& value() const { return *value_; }
  // Null if it holds another kind.
  template <class T>
  const T* As() const {
    return std::get_if<T>(value_.get());
  }
  // Subgraphs and opaque values compare by identity.
  bool operator==(const Attribute& other) const;

 private:
  std::shared_ptr<const Variant> value_;  // Shared, since every pass copies every node.
};

// Keeps the order in which they were set.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  const Attribute* Find(std::string_view name) const;
  Attributes& Set(std::string_view name, Attribute value);
  Attributes& Erase(std::string_view name);

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  bool empty() const { return entries_.empty(); }

 private:
  std::vector<Entry> entries_;
};

std::string ToString(AttributeKind kind);
std::string ToString(const Attribute& attribute);

}  // namespace opexpand
