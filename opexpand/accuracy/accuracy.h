// Measures one model against another, a few samples at a time.
#pragma once

#include "opexpand/accuracy/layers.h"
#include "opexpand/backends/reference.h"

namespace opexpand::inline internal {

class AccuracyMeter {
 public:
  // With a backend, the other model runs there. It borrows all its arguments.
  AccuracyMeter(const Subject& original, const Model& other, Backend* backend, const Runtimes& runtimes);

  // Throws if either model refuses a sample.
  void Add(Sample sample);
  AccuracyReport Finish() &&;

 private:
  BatchRunner OnCpu(const Model& model) const;
  BatchRunner OnBackend(const Model& model) const;
  Feeds Expected(const Sample& sample);
  void MeasurePending();
  void MeasureLayers(std::vector<Feeds> samples);

  const Model& original_;
  const Model& other_;
  Backend* backend_;
  const Runtimes& runtimes_;
  const Feeds no_frozen_inputs_;
  Original reference_;
  BatchRunner runner_;
  Strings twin_outputs_;  // The other's name for each of the original's outputs.
  std::vector<Sample> pending_;
  std::vector<std::pair<Nearness, Agreement>> outputs_;
  std::optional<LayerErrors> layers_;
  bool wants_layers_ = true;
  AccuracyReport report_;
};

}  // namespace opexpand::inline internal
