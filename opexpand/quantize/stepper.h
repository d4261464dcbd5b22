// Runs a graph a node at a time, on several samples side by side.
#pragma once

#include <map>
#include <span>

#include "opexpand/arithmetic/lab.h"
#include "opexpand/quantize/grid.h"

namespace opexpand::inline internal {

// Some nodes of a model, compiled.
class NodeProgram {
 public:
  using Reader = std::function<const Batch&(ValueId id)>;

  // It reads `constants` in the place of the graph's. Without `results`, it gives those of its last node.
  NodeProgram(const Model& model, const std::vector<NodeId>& nodes, const Lab& lab,
              const std::map<ValueId, Tensor>& constants = {}, ValueIds results = {});

  const ValueIds& results() const { return results_; }
  // A batch for each result. Throws a refusal.
  std::vector<Batch> Run(const Reader& read, size_t samples) const;

 private:
  ValueIds inputs_;
  ValueIds results_;
  Runner runner_;
};

// Holds each value for as long as a later node, or the graph's caller, reads it.
class Stepper {
 public:
  // It borrows the graph.
  Stepper(const Graph& graph, std::span<const Sample> samples);

  size_t samples() const { return samples_; }
  Batch& operator[](ValueId id) { return values_[id]; }
  void Run(const NodeProgram& program);
  // Once the node has run.
  void Release(const Node& node);

 private:
  size_t samples_;
  std::vector<Batch> values_;
  std::vector<int> uses_;
};

// Shows each value that is no constant. The model is inferred.
using BatchVisitor = std::function<void(ValueId id, const Batch& batch)>;
void ForEachBatch(const Model& model, std::span<const Sample> samples, const Lab& lab, const BatchVisitor& visit);

// Whether its results are known without a run.
bool IsConstantNode(const Graph& graph, const Node& node);

}  // namespace opexpand::inline internal
