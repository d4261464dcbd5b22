// The sizes that a model's dynamic dims have had in the samples that ran.
#pragma once

#include <set>

#include "opexpand/measure/samples.h"

namespace opexpand::inline internal {

class SeenSizes {
 public:
  void Add(const Feeds& inputs);
  // Those that had just one size, by DimKey().
  DimSizes UnvariedDims(const Graph& graph) const;

 private:
  std::map<std::string, std::set<Ints>> shapes_;  // By input.
};

}  // namespace opexpand::inline internal
