// The units that the executor schedules, and the graph of static shapes that they are made from.
#pragma once

#include <vector>

#include "opexpand/executor/executor.h"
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

// All shapes are static, and no output is a constant.
struct StaticGraph {
  Graph graph;
  std::vector<const Prepared*> kernels;  // By node; null for one that need not run.
};

// A position in the memory of a value. Only inputs, constants and what steps write have memory; views have none.
struct Location {
  ValueId value = kNoValue;  // kNoValue for an absent operand.
  int64_t offset = 0;        // In bytes.
};

struct Step {
  SizedKernel kernel;
  std::vector<Location> reads;
  ValueIds writes;
  NodeIds nodes;  // Those that it computes; for a copy, the one that made the view.
  bool ordered = false;
  std::string remark;  // For the profile.
};

struct Steps {
  std::vector<Step> steps;  // Writers before readers.
  ValueIds results;         // For each output of the graph, a value of its own that a step writes.
};

inline int64_t ByteCount(const Abstract& abstract) { return ByteCount(abstract.dtype, abstract.shape.sizes()); }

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
