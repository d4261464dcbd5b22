// Cuts two models into pieces at the tensors that both name.
#pragma once

#include <map>

#include "opexpand/verify/source_model.h"

namespace opexpand::inline internal {

struct Piece {
  Strings outputs;  // Those of one node of the original.
  Strings inputs;   // Of either side.
  Cone original;
  Cone rewritten;
  // Equal for two pieces that compute the same, and for two that differ only in their weights.
  std::string key;
  std::string form;
  bool identical = false;  // The two sides are the same nodes on the same constants.
  // No input of one side is computed from one of the other, so any values will do for them.
  bool independent = true;
  int merges = 0;  // How many times it has grown past a cut.
};

// With the branch in the place of each If whose condition is known.
SourceModel WithTakenBranches(SourceModel model);

class Cutter {
 public:
  Cutter(SourceModel original, SourceModel rewritten);

  const SourceModel& original() const { return original_; }
  const SourceModel& rewritten() const { return rewritten_; }

  // In the original's order. Together they give all the outputs.
  std::vector<Piece> Pieces() const;

  bool IsCut(const std::string& value) const { return cuts_.contains(value); }
  // The pieces on both sides of the value become one, which has been merged that many times. Returns false if it is no
  // cut.
  bool Join(const std::string& value, int merges);

 private:
  bool CanCutAt(const std::string& value) const;
  Piece PieceOf(Strings outputs) const;
  // The latest cut whose contents only one side reads.
  std::string OneSidedInput(const Piece& piece) const;

  SourceModel original_;
  SourceModel rewritten_;
  std::vector<int> order_;             // Of the original's live nodes.
  std::map<std::string, int> cuts_;    // With the place of their producer in that order.
  std::map<std::string, int> joined_;  // With the merges that led there.
};

}  // namespace opexpand::inline internal
