// Nodes that run together as one region, and the conditions on which a node may join them.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "opexpand/executor/factors.h"
#include "opexpand/executor/step.h"

namespace opexpand::inline internal {

// A value, as the elements of a value that is given or computed.
struct View {
  ValueId root = kNoValue;
  Layout layout;
  bool operator==(const View&) const = default;
};

// An elementwise op or a row reduction.
struct Member {
  NodeId node;
  ValueId result;
  Size count;                  // Of the elements that it visits: its result's, or a reduction's operand's.
  Size row_length;             // Of a reduction; otherwise 0.
  std::vector<View> operands;  // Each broadcast to `count` elements.
};

// A MatMul or a Conv. The members of its group consume each tile of its result while that is in cache.
struct Product {
  NodeId node;
  ValueId result;
  PackedFactor packed;
  std::vector<Location> reads;
  std::optional<Factors> factors;  // Of a MatMul. A Conv's input and result lie channels last.
};

class FusedGroup {
 public:
  // A group of one. Nullopt if the layouts of its operands have no index space in common.
  static std::optional<FusedGroup> Of(Member member);

  FusedGroup(Product product, const SymbolicGraph& source);

  // The producers' members, then this group's. Nullopt unless the two have one index space and one kind of row, and
  // each element that this group takes from the producers is the one that they compute at the same index.
  std::optional<FusedGroup> After(const FusedGroup& producers, const SymbolicGraph& source) const;

  NodeId product_node() const { return product_ ? product_->node : kNoNode; }
  ValueIds Results() const;
  bool Computes(ValueId value) const;

  // `readers` tells, by value, how often other steps read it from memory.
  Step Compile(const SymbolicGraph& source, const std::vector<int>& readers) const;

  // The value that its product takes whole as its left factor, or kNoValue.
  ValueId WholeLeftFactor() const;
  // One step for both, if `first` is a product of the same kind with nothing to store but that factor, and chaining
  // them pays.
  std::optional<Step> CompileAfter(const FusedGroup& first, const SymbolicGraph& source,
                                   const std::vector<int>& readers) const;

 private:
  explicit FusedGroup(const Size& count) : space_(count) {}

  // False if the member does not fit.
  bool Add(std::shared_ptr<const Member> joining);
  // A member that visits fewer elements than the group has one for each row, or for each equal part of a row.
  Layout Widened(const Layout& layout, const Size& count) const { return layout.Repeated(space_.count() / count); }
  Layout ResultLayout(const SymbolicGraph& source, ValueId result) const;

  bool SuitsProduct(const SymbolicGraph& source) const;
  // The rows of its MatMul, with the cuts that the members need too.
  std::optional<IndexSpace> RowsOfProduct() const;
  // Also fills in the step, but for its kernel.
  SymbolicRegion BuildRegion(const SymbolicGraph& source, const std::vector<int>& readers, Sizes sizes,
                             Step& step) const;
  SymbolicProduct WorkOfProduct(const SymbolicGraph& source, const std::vector<int>& readers, Sizes sizes,
                                Step& step) const;
  SymbolicProduct WorkOfMatMul(const SymbolicGraph& source, const std::vector<int>& readers, const IndexSpace& rows,
                               Step& step) const;

  SymbolicConv WorkOfConv(const SymbolicGraph& source, const std::vector<int>& readers, Step& step) const;
  // These fill in a step for each of the two.
  std::optional<Recipe> ChainMatMuls(const FusedGroup& first, const SymbolicGraph& source,
                                     const std::vector<int>& readers, std::array<Step, 2>& steps) const;
  std::optional<Recipe> ChainConvs(const FusedGroup& first, const SymbolicGraph& source,
                                   const std::vector<int>& readers, std::array<Step, 2>& steps) const;

  IndexSpace space_;
  std::optional<Product> product_;
  Size row_length_;                                     // 0 until a reduction joins.
  std::vector<std::shared_ptr<const Member>> members_;  // A group is copied for each that joins it.
};

// A step that writes the view's elements to `target`.
Step CopyStep(const SymbolicGraph& source, const View& view, ValueId target);

}  // namespace opexpand::inline internal
