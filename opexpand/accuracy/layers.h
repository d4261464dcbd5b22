// The error that each layer adds, apart from what it inherits.
#pragma once

#include "opexpand/accuracy/report.h"
#include "opexpand/accuracy/twins.h"
#include "opexpand/measure/nearness.h"

namespace opexpand::inline internal {

// Gives the outputs for each sample, by name. Throws a refusal.
using BatchRunner = std::function<std::vector<Feeds>(const std::vector<Feeds>& samples)>;
using BatchCompiler = std::function<BatchRunner(const Model& model)>;

class LayerErrors {
 public:
  // Both models are inferred. Their twins are found on the CPU, on the sample; then the other runs through `compile`.
  LayerErrors(const Model& original, const Model& other, const Feeds& sample, const BatchCompiler& on_cpu,
              const BatchCompiler& compile);

  void Add(const std::vector<Feeds>& samples);
  // The worst first.
  std::vector<LayerAccuracy> Ranked() const;

 private:
  struct Layer {
    Twin twin;
    std::string name;
    std::string op;
    Nearness own;
    Nearness total;
  };

  std::vector<Layer> layers_;
  BatchRunner original_;
  BatchRunner whole_;
  BatchRunner cut_open_;  // Each of its layers reads the original's values.
};

}  // namespace opexpand::inline internal
