// Compares two models piece by piece: on the values that the original computes there, and on chosen ones.
#pragma once

#include <set>

#include "opexpand/verify/model_pair.h"
#include "opexpand/verify/pieces.h"

namespace opexpand::inline internal {

// A piece that differs, as two models, with the inputs on which it does.
struct Difference {
  std::string value;
  std::string mismatch;
  std::string inputs_label;
  SourceModel original;
  SourceModel rewritten;
  Feeds inputs;
  bool is_random = false;
  bool is_chosen = false;  // The inputs are not the original's own.
  bool overflows = false;
  double distance = 0;
};

struct UnseenPiece {
  std::string value;
  std::string why;
  bool in_branch = false;
  bool agrees_on_sample = false;  // Where both sides give nothing but empty tensors and NaN.
};

struct PieceFindings {
  std::optional<Difference> difference;
  std::vector<UnseenPiece> unseen;
  Coverage coverage;
};

class PieceChecker {
 public:
  using Progress = std::function<void(size_t done, size_t total)>;

  PieceChecker(const Terms& terms, Progress progress) : terms_(terms), progress_(std::move(progress)) {}

  // `outputs_agree` says how the two models compare on the sample. A piece that has agreed once is not run again,
  // unless `afresh`.
  PieceFindings Check(ModelPair& models, Cutter& cutter, const Sample& sample, bool outputs_agree, bool afresh = false);

 private:
  class Examination;

  bool Merge(Cutter& cutter, const Piece& piece, const Difference& difference, bool outputs_agree) const;

  const Terms& terms_;
  Progress progress_;
  std::set<std::string> agreed_keys_;
  std::set<std::string> varied_forms_;
  int depth_ = 0;  // Among branches.
};

}  // namespace opexpand::inline internal
