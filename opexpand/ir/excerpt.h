// Some nodes of a graph, as a graph of their own.
#pragma once

#include <functional>
#include <unordered_map>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

class Excerpt {
 public:
  // Adds the twin of a value that is read but not computed here: an input, a capture or a constant. It is asked again
  // for a value that it has not Adopt()ed.
  using Import = std::function<ValueId(Excerpt& excerpt, ValueId id)>;
  // The twin of a node's result.
  using Result = std::function<GraphValue(const GraphValue& value)>;

  // It borrows the whole. Without `result`, values are copied as they are.
  Excerpt(const Graph& whole, Import import, Result result = nullptr)
      : whole_(&whole), import_(std::move(import)), result_(std::move(result)) {}

  Graph graph;

  bool Has(ValueId id) const { return twins_.contains(id); }
  ValueId Adopt(ValueId id, GraphValue twin);
  ValueId Read(ValueId id) { return id == kNoValue ? id : Has(id) ? twins_.at(id) : import_(*this, id); }
  // Producers come first. A result that has a twin already keeps it, and the node's own goes unread.
  Node& Add(NodeId id);

 private:
  const Graph* whole_;
  Import import_;
  Result result_;
  std::unordered_map<ValueId, ValueId> twins_;
};

}  // namespace opexpand::inline internal
