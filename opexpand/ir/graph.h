// Nodes and the values between them. A pass reads one graph and builds another; only order.h drops nodes.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "opexpand/ir/operation.h"

namespace opexpand {

// Indices into one graph's values and nodes.
using ValueId = int32_t;
using NodeId = int32_t;
using ValueIds = std::vector<ValueId>;
inline constexpr ValueId kNoValue = -1;
inline constexpr NodeId kNoNode = -1;

// A value without a producer is an input, a capture or, if abstract.constant is set, an initializer.
struct GraphValue {
  std::string name;  // May be empty, and need not be unique: the writer sees to both.
  Abstract abstract;
  NodeId producer = kNoNode;
  // The type that the file states. Inference trusts it only for inputs, and after an op that it can't see through.
  std::shared_ptr<const Abstract> declared;
  Opaque extras;  // Doc strings and metadata.
};

// Where an emitted node came from.
struct Origin {
  std::string node;  // The source node's label.
  std::string op;    // The source node's op.
  std::string rule;  // The rules that led here, outermost first: "Attention/softmax > Softmax/shifted".
};

struct Node {
  Operation op;
  ValueIds inputs;  // kNoValue for an absent optional one.
  // A subgraph never refers to another graph's values. Its i-th capture stands for this list's i-th value; all the
  // subgraphs of a node share the list.
  ValueIds captures;
  ValueIds outputs;  // kNoValue for an absent optional one.
  std::string name;
  std::shared_ptr<const Origin> origin;  // Null unless a rule emitted the node.
  Opaque extras;                         // Doc strings and metadata.

  // Inputs that are present, then captures.
  ValueIds Operands() const;
};

struct GraphInput {
  ValueId value;
  Tensor default_value;  // An initializer of the same name, which a caller may override.
};

// Has a name of its own, so that it keeps it when a pass makes it an input, a constant or another output's twin.
struct GraphOutput {
  ValueId value;
  std::string name;
  Abstract declared;
  Opaque extras;
};

class Graph {
 public:
  std::string name;
  std::vector<GraphInput> inputs;
  ValueIds captures;
  std::vector<GraphOutput> outputs;
  Opaque extras;

  // References to values and nodes stay valid as the graph grows.
  ValueId AddValue(GraphValue value);
  ValueId AddInput(std::string input_name, Abstract type);
  ValueId AddConstant(Tensor tensor, std::string constant_name = "");
  // Makes the node the producer of its outputs. Passes expect producers before consumers; see order.h.
  NodeId AddNode(Node node);
  void AddOutput(ValueId id, std::string output_name = "");

  const GraphValue& value(ValueId id) const { return values_[id]; }
  GraphValue& value(ValueId id) { return values_[id]; }
  const Node& node(NodeId id) const { return nodes_[id]; }
  Node& node(NodeId id) { return nodes_[id]; }
  const std::deque<GraphValue>& values() const { return values_; }
  const std::deque<Node>& nodes() const { return nodes_; }
  ValueId value_count() const { return static_cast<ValueId>(values_.size()); }
  NodeId node_count() const { return static_cast<NodeId>(nodes_.size()); }

  Call CallOf(const Node& node) const;
  // The node's name or, if it has none, that of its first output.
  std::string Label(const Node& node) const;
  // "node 'ln1' (LayerNormalization)", for messages.
  std::string Describe(const Node& node) const;
  // For each value, how many operands of nodes and outputs of the graph it is.
  std::vector<int> UseCounts() const;

 private:
  friend Graph RemoveDeadNodes(Graph graph);

  std::deque<GraphValue> values_;
  std::deque<Node> nodes_;
};

}  // namespace opexpand
