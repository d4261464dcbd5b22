// Measures models against the original, on some samples.
#pragma once

#include <span>

#include "opexpand/accuracy/report.h"
#include "opexpand/arithmetic/lab.h"

namespace opexpand::inline internal {

class Yardstick {
 public:
  // It borrows all three.
  Yardstick(const Model& original, std::span<const Sample> samples, const Lab& lab)
      : graph_(original.graph), samples_(samples), lab_(lab), expected_(Run(original)) {}

  std::vector<OutputAccuracy> Measure(const Model& model) const;

 private:
  std::vector<Feeds> Run(const Model& model) const;

  const Graph& graph_;
  std::span<const Sample> samples_;
  const Lab& lab_;
  std::vector<Feeds> expected_;
};

}  // namespace opexpand::inline internal
