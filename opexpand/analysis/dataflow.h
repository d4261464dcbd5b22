// Spreads facts over the values of a graph and its subgraphs, forwards or backwards, to a fixed point.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "opexpand/ir/graph.h"

namespace opexpand::inline internal {

template <class Fact>
struct GraphFacts {
  std::vector<Fact> values;
  std::map<std::pair<NodeId, std::string>, GraphFacts> bodies;  // By the node and its attribute.

  const Fact& operator[](ValueId id) const { return values[id]; }
  Fact& operator[](ValueId id) { return values[id]; }
};

// For an analysis that builds on another's facts. It borrows both arguments.
template <class Fact>
using FactsByGraph = std::map<const Graph*, const GraphFacts<Fact>*>;
template <class Fact>
FactsByGraph<Fact> ByGraph(const Graph& graph, const GraphFacts<Fact>& facts) {
  FactsByGraph<Fact> all = {{&graph, &facts}};
  for (const auto& [place, inner] : facts.bodies)
    all.merge(ByGraph(graph.node(place.first).op.GraphAttr(place.second), inner));
  return all;
}

// How values pass between a node and one of its subgraphs, each pair in the direction of the data.
struct BodyLinks {
  using Links = std::vector<std::pair<ValueId, ValueId>>;
  Links entering;  // From the node's operands to the body's inputs and captures.
  Links carried;   // From the body's outputs to its inputs in the next iteration.
  Links leaving;   // From the body's outputs to the node's results.
};
BodyLinks LinksOf(const Node& node, const Graph& body);

// The lattice of an analysis that only marks values.
struct Marking {
  using Fact = char;

  static Fact Start(const Graph& /*graph*/, ValueId /*id*/, bool /*in_body*/) { return 0; }
  static Fact Join(Fact a, Fact b, int /*round*/) { return std::max(a, b); }
};

// An analysis is a lattice with a step for each node:
//   struct Fact;                                       // Comparable. A default one says that nothing has come.
//   static constexpr bool kForwards;
//   Fact Start(const Graph&, ValueId, bool in_body);   // What holds before anything flows.
//   Fact Join(const Fact&, const Fact&, int round);    // It must stop changing as `round` grows.
//   void Step(const Graph&, const Node&, GraphFacts<Fact>&);
// Step() gives the facts of the node's results or, going backwards, adds to those of its operands. By then, what has
// come through the node's subgraphs is there.
template <class Analysis>
class Dataflow {
 public:
  using Facts = GraphFacts<typename Analysis::Fact>;

  explicit Dataflow(Analysis analysis) : analysis_(std::move(analysis)) {}

  // The seeds take the place of what holds at the start.
  using Seeds = std::map<ValueId, typename Analysis::Fact>;
  Facts Solve(const Graph& graph, const Seeds& seeds = {}) {
    Facts facts = Start(graph, false);
    for (const auto& [id, fact] : seeds) facts[id] = fact;
    Sweep(graph, facts);
    return facts;
  }

 private:
  static constexpr bool kForwards = Analysis::kForwards;

  Facts Start(const Graph& graph, bool in_body) {
    Facts facts;
    facts.values.reserve(graph.value_count());
    for (ValueId id = 0; id < graph.value_count(); ++id) facts.values.push_back(analysis_.Start(graph, id, in_body));
    return facts;
  }

  // Returns whether any fact has changed.
  bool Pass(const BodyLinks::Links& links, const Facts& from, Facts& to, int round = 0) {
    bool changed = false;
    for (auto [source, sink] : links) {
      if (!kForwards) std::swap(source, sink);
      const auto joined = analysis_.Join(to[sink], from[source], round);
      changed |= std::exchange(to[sink], joined) != joined;
    }
    return changed;
  }

  void Sweep(const Graph& graph, Facts& facts) {
    for (NodeId step = 0; step < graph.node_count(); ++step) {
      const NodeId id = kForwards ? step : graph.node_count() - 1 - step;
      const Node& node = graph.node(id);
      for (const auto& [name, attribute] : node.op.attributes()) {
        const Subgraph* body = attribute.template As<Subgraph>();
        if (body == nullptr) continue;
        // The facts of an outer loop's earlier rounds stay, so that nested loops don't multiply their rounds.
        const auto [entry, added] = facts.bodies.try_emplace({id, name});
        Facts& inner = entry->second;
        if (added) inner = Start(**body, true);
        const BodyLinks links = LinksOf(node, **body);
        bool changed = Pass(kForwards ? links.entering : links.leaving, facts, inner) || added;
        for (int round = 1; changed; ++round) {
          Sweep(**body, inner);
          changed = Pass(links.carried, inner, inner, round);
        }
        Pass(kForwards ? links.leaving : links.entering, inner, facts);
      }
      analysis_.Step(graph, node, facts);
    }
  }

  Analysis analysis_;
};

}  // namespace opexpand::inline internal
