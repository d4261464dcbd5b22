// The host's side of a decoder: it keeps the caches and states between steps. One is for the two fixed graphs, and one
// for the source.
#pragma once

#include "opexpand/decoders/anatomy.h"

namespace opexpand::decoders {

// `count` entries of that axis, from `start` on.
Tensor Rows(const Tensor& tensor, int64_t axis, int64_t start, int64_t count);

// The positions, mask and cache length, as far as a graph of fixed shapes takes them.
Feeds LayoutInputs(const Graph& graph, const Interface& interface, int64_t filled, int64_t real_tokens);

// Both borrow their graphs and interface.
class FixedHost {
 public:
  // `unfilled` is put into the rows of a cache of floats that are not filled.
  FixedHost(const FixedDecoder& decoder, Feeds given, double unfilled);

  struct Plan {
    bool prefills;
    int64_t tokens;
  };
  // How to go on, with that many tokens left to feed.
  Plan PlanFor(int64_t tokens) const;
  Feeds Inputs(bool prefills, const Tensor& tokens) const;
  // Takes the outputs of a step on that many tokens, and returns the results for those.
  Feeds Advance(const Feeds& outputs, int64_t tokens);
  int64_t filled() const { return filled_; }

 private:
  const FixedDecoder& decoder_;
  Feeds values_;
  int64_t filled_ = 0;
};

class GrowingHost {
 public:
  GrowingHost(const FixedDecoder& decoder, const Anatomy& anatomy, Feeds given);

  Feeds Inputs(const Tensor& tokens) const;
  void Advance(const Feeds& outputs, int64_t tokens);

 private:
  const Interface& interface_;
  const Anatomy& anatomy_;
  Feeds values_;
  int64_t filled_ = 0;
};

}  // namespace opexpand::decoders
