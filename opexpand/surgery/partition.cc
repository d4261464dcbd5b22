#include "opexpand/surgery/partition.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "opexpand/analysis/sources.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/readers.h"

namespace opexpand::inline internal {
namespace {

// Of the work that the target could do, this much may go to the CPU for the sake of fewer parts.
constexpr double kSpareShare = 0.08;

// A dynamic dim counts with its bound, or as a moderate size.
double SizeOf(const Abstract& value) {
  constexpr int64_t kUsualSize = 64;
  double size = 1;
  for (const Dim& dim : value.shape.has_rank() ? value.shape.dims() : Dims()) {
    size *= static_cast<double>(std::clamp(kUsualSize, dim.min(), dim.max()));
  }
  return size;
}

// For a product of [m,k] and [k,n], the root of the three sizes is m k n.
double WorkOf(const Graph& graph, const Node& node) {
  const Call call = graph.CallOf(node);
  if (node.op.Is(OpTrait::kOnlyReshapes) || node.op.Is(OpTrait::kReadsOnlyShape)) return 1;
  double result = 1;
  for (const Abstract* output : call.outputs) result = std::max(result, output != nullptr ? SizeOf(*output) : 0);
  if (node.op.Is(OpTrait::kElementwise) || node.op.Is(OpTrait::kMovesData) || !call.Has(0)) return result;
  double second = 0;
  for (size_t i = 1; i < call.inputs.size(); ++i) second = std::max(second, call.Has(i) ? SizeOf(call.Input(i)) : 0);
  return std::max({result, SizeOf(call.Input(0)), std::sqrt(result * SizeOf(call.Input(0)) * second)});
}

// A model's inputs and outputs need a type and a rank.
bool CanCross(const Abstract& value) { return value.dtype != DType::kUnknown && value.shape.has_rank(); }

enum class Place { kCpu, kTarget, kEither, kWithReaders };

class Partitioner {
 public:
  Partitioner(const Graph& graph, const std::vector<bool>& blocked)
      : graph_(graph), delays_(graph.node_count()), ties_(graph.node_count()), is_pinned_(graph.node_count()) {
    std::set<const Node*> blocked_nodes;
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      if (blocked[id]) blocked_nodes.insert(&graph.node(id));
    }
    const auto sources =
        TraceSources(graph, {.has_effect = [&](const Node& node) { return blocked_nodes.contains(&node); }});
    const std::vector<std::vector<NodeId>> readers = Readers(graph);
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      const Node& node = graph.node(id);
      bool is_constant = true;
      bool gives_output = false;
      for (const ValueId output : node.outputs) {
        if (output == kNoValue) continue;
        is_constant &= sources[output] == 0;
        gives_output |= std::ranges::count(readers[output], kNoNode) > 0;
      }
      const bool is_copied = !gives_output && (is_constant || node.op.Is(OpTrait::kDequantizes));
      places_.push_back(blocked[id] ? Place::kCpu : is_copied ? Place::kWithReaders : Place::kTarget);
      ForEachProducer(id, [&](NodeId producer, ValueId value) {
        if (CanCross(graph.value(value).abstract)) return;
        ties_[id].push_back(producer);
        ties_[producer].push_back(id);
      });
      work_.push_back(is_constant ? 0 : WorkOf(graph, node));
    }
  }

  std::vector<Leg> Run() {
    double total = 0;
    for (NodeId id = 0; id < graph_.node_count(); ++id) total += places_[id] == Place::kTarget ? work_[id] : 0;
    spare_work_ = kSpareShare * total;
    while (true) {
      std::vector<int> legs = Assign();
      if (!KeepUntypedValuesInside(legs) && !FreeLightestLegs(legs)) return Collect(legs);
    }
  }

 private:
  // Even legs are the target's, and odd ones the CPU's.
  static bool IsTarget(int leg) { return leg % 2 == 0; }

  template <class Visit>
  void ForEachProducer(NodeId id, const Visit& visit) const {
    for (const ValueId operand : graph_.node(id).Operands()) {
      if (const NodeId producer = graph_.value(operand).producer; producer != kNoNode) visit(producer, operand);
    }
  }

  // Each node as early as it can be, which gives the fewest legs. One that is free to go anywhere waits for the
  // target's next leg if `latest` allows that.
  std::vector<int> Earliest(int first, const std::vector<int>& latest) const {
    std::vector<int> legs;
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      int leg = std::max(first, delays_[id]);
      ForEachProducer(id, [&](NodeId producer, ValueId) { leg = std::max(leg, legs[producer]); });
      const bool can_wait = places_[id] == Place::kEither && !latest.empty() && leg < latest[id];
      const bool wants_target = places_[id] == Place::kTarget || can_wait;
      legs.push_back(leg + ((IsTarget(leg) ? places_[id] == Place::kCpu : wants_target) ? 1 : 0));
    }
    return legs;
  }

  std::vector<int> AssignFrom(int first) const {
    const std::vector<int> earliest = Earliest(first, {});
    std::vector<int> latest(earliest.size(), std::ranges::max(earliest));
    for (NodeId id = graph_.node_count() - 1; id >= 0; --id) {
      if (places_[id] == Place::kCpu || places_[id] == Place::kTarget) latest[id] = earliest[id];
      ForEachProducer(id, [&](NodeId producer, ValueId) { latest[producer] = std::min(latest[producer], latest[id]); });
    }
    return Earliest(first, latest);
  }

  std::vector<int> Assign() const {
    // To start on the CPU saves a leg where all that the target does first can wait.
    std::vector<int> from_target = AssignFrom(0);
    std::vector<int> from_cpu = AssignFrom(1);
    return std::ranges::max(from_cpu) - 1 < std::ranges::max(from_target) ? from_cpu : from_target;
  }

  // Such a value's two ends go to one leg on the CPU. Returns whether that changed anything.
  bool KeepUntypedValuesInside(const std::vector<int>& legs) {
    bool changed = false;
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      ForEachProducer(id, [&](NodeId producer, ValueId value) {
        if (legs[producer] == legs[id] || places_[producer] == Place::kWithReaders ||
            CanCross(graph_.value(value).abstract)) {
          return;
        }
        if (places_[producer] == Place::kCpu && places_[id] == Place::kCpu) PullBetween(producer, id, legs);
        MoveToCpuWithTies(id);
        changed = true;
      });
    }
    return changed;
  }

  // All at once, since a round for each link of a long chain would take quadratic time.
  void MoveToCpuWithTies(NodeId first) {
    for (std::vector<NodeId> open = {first}; !open.empty();) {
      const NodeId id = open.back();
      open.pop_back();
      places_[id] = Place::kCpu;
      if (is_pinned_[id]) continue;
      is_pinned_[id] = true;
      for (const NodeId other : ties_[id]) {
        if (other > id || places_[other] != Place::kWithReaders) open.push_back(other);
      }
    }
  }

  // With those of its own leg that it is tied to.
  void Delay(NodeId first, int leg, const std::vector<int>& legs) {
    for (std::vector<NodeId> open = {first}; !open.empty();) {
      const NodeId id = open.back();
      open.pop_back();
      if (delays_[id] >= leg || legs[id] != legs[first] || places_[id] == Place::kWithReaders) continue;
      delays_[id] = leg;
      open.insert(open.end(), ties_[id].begin(), ties_[id].end());
    }
  }

  // The producer waits for its reader's leg, and the target loses what lies on a path between the two.
  void PullBetween(NodeId producer, NodeId reader, const std::vector<int>& legs) {
    std::vector<bool> follows(graph_.node_count());
    std::vector<bool> precedes(graph_.node_count());
    follows[producer] = precedes[reader] = true;
    for (NodeId id = producer + 1; id < reader; ++id) {
      ForEachProducer(id, [&](NodeId other, ValueId) { follows[id] = follows[id] || follows[other]; });
    }
    bool pulled = false;
    for (NodeId id = reader; id > producer; --id) {
      if (!precedes[id]) continue;
      ForEachProducer(id, [&](NodeId other, ValueId) { precedes[other] = true; });
      if (follows[id] && places_[id] != Place::kWithReaders) {
        pulled |= std::exchange(places_[id], Place::kCpu) != Place::kCpu;
      }
    }
    if (!pulled) Delay(producer, legs[reader], legs);
    if (legs[reader] > 2 * graph_.node_count() + 1) {
      ThrowUnsupported("can't split at '{}', whose type is unknown", graph_.Label(graph_.node(producer)));
    }
  }

  // Returns whether a leg of the target did too little. Its nodes may then go anywhere or, the next time, to the CPU.
  bool FreeLightestLegs(const std::vector<int>& legs) {
    std::map<int, std::vector<NodeId>> members;
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      if (IsTarget(legs[id]) && places_[id] != Place::kWithReaders) members[legs[id]].push_back(id);
    }
    if (members.size() < 2) return false;
    std::multimap<double, int> by_work;
    for (const auto& [leg, nodes] : members) {
      double work = 0;
      for (const NodeId id : nodes) work += work_[id];
      by_work.emplace(work, leg);
    }
    // One at a time is best, since its neighbours may take its nodes. But each round costs a pass over the graph.
    const size_t at_once = 1 + members.size() / 32;
    size_t freed = 0;
    for (auto lightest = by_work.begin(); freed < at_once; ++lightest, ++freed) {
      const std::vector<NodeId>& nodes = members[lightest->second];
      double cost = 0;
      for (const NodeId id : nodes) cost += places_[id] == Place::kTarget ? work_[id] : 0;
      if (cost >= spare_work_) break;
      spare_work_ -= cost;
      for (const NodeId id : nodes) places_[id] = places_[id] == Place::kTarget ? Place::kEither : Place::kCpu;
    }
    return freed > 0;
  }

  std::vector<Leg> Collect(const std::vector<int>& legs) const {
    std::map<int, std::set<NodeId>> members;
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      if (places_[id] != Place::kWithReaders) members[legs[id]].insert(id);
    }
    std::vector<Leg> result;
    for (auto& [leg, nodes] : members) {
      if (!result.empty() && result.back().on_target == IsTarget(leg)) {
        nodes.insert(result.back().nodes.begin(), result.back().nodes.end());
        result.pop_back();
      }
      for (auto each = nodes.rbegin(); each != nodes.rend(); ++each) {
        ForEachProducer(*each, [&](NodeId producer, ValueId) {
          if (places_[producer] == Place::kWithReaders) nodes.insert(producer);
        });
      }
      Leg& added = result.emplace_back(IsTarget(leg), std::vector(nodes.begin(), nodes.end()));
      for (const NodeId id : nodes) added.work += work_[id];
    }
    return result;
  }

  const Graph& graph_;
  std::vector<Place> places_;
  std::vector<double> work_;
  double spare_work_ = 0;
  std::vector<int> delays_;                // The first leg that a node may be in.
  std::vector<std::vector<NodeId>> ties_;  // The other ends of its values that can't cross.
  std::vector<bool> is_pinned_;            // To the CPU, with all its ties.
};

}  // namespace

std::vector<Leg> Partition(const Graph& graph, const std::vector<bool>& blocked) {
  return graph.node_count() == 0 ? std::vector<Leg>{{.on_target = true}} : Partitioner(graph, blocked).Run();
}

}  // namespace opexpand::inline internal
