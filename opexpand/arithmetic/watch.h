// Runs a graph, and keeps a glimpse of every value.
#pragma once

#include <unordered_map>

#include "opexpand/arithmetic/lab.h"

namespace opexpand::inline internal {

struct Glimpse {
  int64_t count = 0;
  double largest = 0;    // Without what stands for infinity in float32.
  int64_t infinite = 0;  // How many elements are that, or NaN.
  Tensor picks;          // Of floats: some elements, evenly spread, in float32.
  size_t hash = 0;       // Of the others: all elements, whatever their width.
};

struct Watched {
  std::unordered_map<std::string, Glimpse> values;  // By name; of the main graph, without constants.
  Feeds outputs;
  std::optional<Error> refusal;
};

class Watcher {
 public:
  // The graph is inferred. It and the lab are borrowed. Values without a name are not watched.
  Watcher(const Graph& graph, const Model& around, const Lab& lab, bool runs_often);

  Watched Watch(const Feeds& inputs);

 private:
  void Collect(const Feeds& inputs, Watched& watched);

  const Graph& graph_;
  ProbedGraph probed_;
  std::vector<Strings> wanted_;
};

}  // namespace opexpand::inline internal
