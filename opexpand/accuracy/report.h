// How near one model comes to another, and which layers lose the rest. docs/compare.md has the method.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "opexpand/ir/attribute.h"

namespace opexpand {

// Each ratio of signal to noise is in decibels, from -200 for an overflow to 200 for equal values.
struct OutputAccuracy {
  std::string name;
  double snr_db = 0;
  double cosine = 0;
  double agreement = 0;  // The share of rows whose largest element is the same one; of integers, that are equal.
};

struct LayerAccuracy {
  std::string name;  // In the original.
  std::string op;
  int64_t depth = 0;        // Its place among the layers, in the order in which they run.
  double own_snr_db = 0;    // On the original's values.
  double total_snr_db = 0;  // With what it inherits.
};

struct AccuracyReport {
  std::string reference;  // What ran the original.
  std::string runner;     // And the other model.
  int64_t samples = 0;
  std::vector<OutputAccuracy> outputs;
  std::vector<LayerAccuracy> layers;  // The one that adds the most error first.
  Strings notes;
  std::optional<double> min_snr_db;

  // Whether each output reaches `min_snr_db`.
  bool accepted() const;
};

// The error along the depth.
std::string ToSvg(const AccuracyReport& report);

}  // namespace opexpand
