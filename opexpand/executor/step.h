// The units that the executor schedules, and the graph that they are made from.
#pragma once

#include <map>
#include <vector>

#include "opexpand/executor/executor.h"
#include "opexpand/executor/recipe.h"
#include "opexpand/ir/graph.h"
#include "opexpand/kernels/products/product.h"

namespace opexpand::inline internal {

using NodeIds = std::vector<NodeId>;

inline bool IsControlFlow(const Operation& op) { return op.name() == "If" || op.name() == "Loop"; }

// A product's right factor, which exists only in this form.
struct PackedFactor {
  std::shared_ptr<const products::Weights> weights;
  int64_t left_block = 0;  // If the left factor is bytes with a scale for each block, the size of those.
};

// What a node keeps from the first phase of its kernel. It has one of the two, or is not ready to run.
struct Prepared {
  PreparedKernel kernel;
  PackedFactor packed;

  bool is_ready() const { return kernel || packed.weights; }
};

// The nodes of a stage that have work to do in a run. Its shapes are made of sizes, and no output has known contents.
struct SymbolicGraph {
  Graph graph;
  const SizeProgram* program = nullptr;
  const Sizing* example = nullptr;  // Only while it is planned.
  // By node.
  std::vector<const Prepared*> kernels;  // Null for one that need not run.
  std::vector<SlotCall> calls;
  std::map<NodeId, Size> rooms;  // Of those that append to a cache where it lies.
  // By value.
  std::map<ValueId, SlotId> numbers;
  std::map<ValueId, const void*> panels;  // Of a MatMul's packed weights.

  Sizes SizesOfValue(ValueId value) const { return SizesOf(graph.value(value).abstract.shape); }
  Size CountOf(ValueId value) const { return ProductOf(SizesOfValue(value)); }
};

// A position in the memory of a value. Only inputs, constants and what steps write have memory; views have none.
struct Location {
  ValueId value = kNoValue;  // kNoValue for an absent operand.
  SizeSum offset;            // In bytes.
};

struct Step {
  Recipe recipe;
  std::vector<Location> reads;
  ValueIds writes;
  NodeIds nodes;  // Those that it computes; for a copy, the one that made the view.
  bool ordered = false;
  std::vector<Tensor> weights;  // That it reads through.
  std::string remark;           // For the profile.
  ValueIds may_overwrite;       // Of what it reads, those whose memory its only result may take.
};

struct Steps {
  std::vector<Step> steps;  // Writers before readers.
  ValueIds results;         // For each output of the graph, a value of its own that a step writes.
};

// "node 'ln' (LayerNormalization)", by the model's node that this one came from.
std::string DescribeSource(const Graph& graph, const Node& node);

// Sums the times of steps over runs.
class Profiler {
 public:
  // Calls body() and records its time, for the step that computes these nodes and gives a result of this type.
  void Time(const Graph& graph, const NodeIds& nodes, const Abstract& result, const std::function<void()>& body,
            const std::string& remark = "");
  const Profile& profile() const { return profile_; }

 private:
  Profile profile_;
  std::map<std::string, size_t> index_;
};

}  // namespace opexpand::inline internal
