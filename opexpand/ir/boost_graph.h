// Makes Graph a model of Boost.Graph's IncidenceGraph and VertexListGraph, with no copy.
//
// Vertices are nodes. An edge is a dependency: it runs from a node to the producer of one of its operands.
#pragma once

#include <iterator>
#include <utility>

#include <boost/graph/graph_traits.hpp>
#include <boost/iterator/counting_iterator.hpp>
#include <boost/iterator/iterator_facade.hpp>
#include <boost/property_map/property_map.hpp>

#include "opexpand/ir/graph.h"

namespace opexpand {

struct Dependency {
  NodeId consumer = kNoNode;
  size_t slot = 0;  // Counts the consumer's inputs, then its captures.

  ValueId value(const Graph& graph) const {
    const Node& node = graph.node(consumer);
    return slot < node.inputs.size() ? node.inputs[slot] : node.captures[slot - node.inputs.size()];
  }
  bool operator==(const Dependency&) const = default;
};

// Skips the operands that no node produces.
class DependencyIterator
    : public boost::iterator_facade<DependencyIterator, Dependency, boost::forward_traversal_tag, Dependency> {
 public:
  DependencyIterator() = default;
  DependencyIterator(const Graph& graph, Dependency first) : graph_(&graph), edge_(first) { Settle(); }

  static size_t SlotCount(const Node& node) { return node.inputs.size() + node.captures.size(); }

 private:
  friend class boost::iterator_core_access;

  Dependency dereference() const { return edge_; }
  bool equal(const DependencyIterator& other) const { return edge_ == other.edge_; }
  void increment() {
    ++edge_.slot;
    Settle();
  }
  void Settle() {
    for (; edge_.slot < SlotCount(graph_->node(edge_.consumer)); ++edge_.slot) {
      const ValueId value = edge_.value(*graph_);
      if (value != kNoValue && graph_->value(value).producer != kNoNode) return;
    }
  }

  const Graph* graph_ = nullptr;
  Dependency edge_;
};

inline auto vertices(const Graph& graph) {
  return std::pair(boost::counting_iterator<NodeId>(0), boost::counting_iterator<NodeId>(graph.node_count()));
}
inline size_t num_vertices(const Graph& graph) { return graph.nodes().size(); }
inline auto out_edges(NodeId node, const Graph& graph) {
  return std::pair(DependencyIterator(graph, {node, 0}),
                   DependencyIterator(graph, {node, DependencyIterator::SlotCount(graph.node(node))}));
}
inline size_t out_degree(NodeId node, const Graph& graph) {
  const auto [begin, end] = out_edges(node, graph);
  return std::distance(begin, end);
}
inline NodeId source(Dependency edge, const Graph& /*graph*/) { return edge.consumer; }
inline NodeId target(Dependency edge, const Graph& graph) { return graph.value(edge.value(graph)).producer; }

}  // namespace opexpand

template <>
struct boost::graph_traits<opexpand::Graph> {
  struct Traversal : incidence_graph_tag, vertex_list_graph_tag {};

  using vertex_descriptor = opexpand::NodeId;
  using edge_descriptor = opexpand::Dependency;
  using vertex_iterator = counting_iterator<opexpand::NodeId>;
  using out_edge_iterator = opexpand::DependencyIterator;
  using directed_category = directed_tag;
  using edge_parallel_category = allow_parallel_edge_tag;
  using traversal_category = Traversal;
  using vertices_size_type = size_t;
  using edges_size_type = size_t;
  using degree_size_type = size_t;

  static vertex_descriptor null_vertex() { return opexpand::kNoNode; }
};
