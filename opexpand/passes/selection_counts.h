// Names the count of each mask's true elements with a symbol, and infers which sizes follow from it.
#pragma once

#include <map>
#include <optional>

#include "opexpand/expander/context.h"

namespace opexpand::inline internal::passes {

// A mask whose elements, in row-major order, are those of `source`, each `repeats` times.
struct Mask {
  ValueId source;
  int64_t repeats = 1;

  bool operator==(const Mask&) const = default;
};

// The one axis of a tensor that has an entry for each true element of a mask.
struct SelectedAxis {
  Mask mask;
  int64_t axis;

  bool operator==(const SelectedAxis&) const = default;
};

// For the values that the graph has when it is made.
class SelectionCounts {
 public:
  SelectionCounts(const Graph& graph, const ExpanderInfer& infer);

  Mask MaskOf(ValueId value) const;
  // With the counts as symbols.
  const Abstract& TypeOf(ValueId value) const;
  // Nullopt if no size is known to be a count, or several are.
  std::optional<SelectedAxis> AxisOf(ValueId value) const;
  // For a Slice that takes the first entries of one axis. Nullopt for any other node.
  std::optional<std::pair<int64_t, Dim>> AxisAndEndOf(const Node& slice) const;

 private:
  // How often the node repeats each truth value of its first input, in order; 0 if it does anything else.
  int64_t RepeatsOf(const Node& node) const;
  bool CountsTruths(const Node& node) const;
  Dim CountOf(ValueId mask) const;
  std::optional<Abstract> Seed(const Node& node) const;
  Abstracts Follow(const Node& node, const ExpanderInfer& infer) const;

  const Graph& graph_;
  std::map<ValueId, Dim> symbols_;       // By the source of a mask.
  std::map<ValueId, Abstract> counted_;  // The values whose sizes or elements have a symbol.
};

// The input of a NonZero or Compress that decides what it selects; kNoValue for any other node.
ValueId MaskInput(const Node& node);

}  // namespace opexpand::inline internal::passes
