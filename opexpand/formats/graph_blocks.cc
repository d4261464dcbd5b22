#include "opexpand/formats/graph_blocks.h"

#include <algorithm>
#include <map>
#include <span>

#include "opexpand/ir/text.h"
#include "opexpand/ops/queries.h"

namespace opexpand::inline internal {
namespace {

constexpr size_t kLeastBlock = 8;
constexpr size_t kBlocksInPicture = 24;

// `copies` times the same `period` kinds, from `begin` on.
struct Stretch {
  size_t begin = 0;
  size_t period = 0;
  size_t copies = 1;

  size_t end() const { return begin + period * copies; }
  size_t saved() const { return period * (copies - 1); }
};

// The repeat that saves the most, and of those the one with the shortest period.
Stretch BestRepeat(const std::vector<int>& kinds, size_t begin, size_t end) {
  constexpr size_t kMostComparisons = 50'000'000;
  Stretch best = {begin, end - begin};
  for (size_t period = 1; 2 * period <= end - begin && period * (end - begin) <= kMostComparisons; ++period) {
    size_t alike = 0;
    for (size_t at = begin; at + period < end; ++at) {
      alike = kinds[at] == kinds[at + period] ? alike + 1 : 0;
      if (alike <= best.saved()) continue;
      const Stretch found = {at + 1 - alike, period, alike / period + 1};
      if (found.saved() > best.saved()) best = found;
    }
  }
  return best;
}

// Covers [begin, end). A short repeat is left in its stretch, where it takes less room than in a frame of its own.
void FindStretches(const std::vector<int>& kinds, size_t begin, size_t end, std::vector<Stretch>& stretches) {
  if (begin == end) return;
  const Stretch repeat = BestRepeat(kinds, begin, end);
  if (repeat.saved() < std::max(kLeastBlock, kinds.size() / kBlocksInPicture / 2)) {
    stretches.push_back({begin, end - begin});
    return;
  }
  FindStretches(kinds, begin, repeat.begin, stretches);
  stretches.push_back(repeat);
  FindStretches(kinds, repeat.end(), end, stretches);
}

// For each of the nodes, how many values from before it are read by it or later.
std::vector<int> CrossingCounts(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::map<ValueId, std::pair<size_t, size_t>> lives;
  for (size_t at = 0; at < nodes.size(); ++at) {
    for (const ValueId operand : graph.node(nodes[at]).Operands()) {
      if (const auto found = lives.find(operand); found != lives.end()) found->second.second = at;
    }
    for (const ValueId output : graph.node(nodes[at]).outputs) lives[output] = {at, at};
  }
  std::vector<int> counts(nodes.size() + 1);
  for (const auto& [value, life] : lives) {
    ++counts[life.first + 1];
    --counts[life.second + 1];
  }
  for (size_t at = 1; at < counts.size(); ++at) counts[at] += counts[at - 1];
  return counts;
}

// Nodes are of one kind if they have the same op, mark and shapes of weights.
std::vector<int> KindsOf(const Graph& graph, const std::vector<NodeId>& nodes, const std::vector<bool>& marked) {
  std::map<std::string, int> numbers;
  std::vector<int> kinds;
  for (const NodeId id : nodes) {
    std::string key = Format("{} {}", graph.node(id).op.name(), marked[id] ? "marked" : "");
    for (const ValueId operand : graph.node(id).Operands()) {
      if (const Abstract& value = graph.value(operand).abstract; value.constant) key += ToString(value.shape);
    }
    kinds.push_back(numbers.try_emplace(key, static_cast<int>(numbers.size())).first->second);
  }
  return kinds;
}

}  // namespace

std::vector<BlockRun> DivideIntoBlocks(const Graph& graph, const std::vector<bool>& marked) {
  std::vector<NodeId> nodes;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    const bool holds_constant =
        IsTrivial(node.op.signature()) && (node.inputs.empty() || graph.value(node.inputs[0]).abstract.constant);
    if (!holds_constant) nodes.push_back(id);
  }
  std::vector<Stretch> stretches;
  FindStretches(KindsOf(graph, nodes, marked), 0, nodes.size(), stretches);
  size_t shown = 0;
  for (const Stretch& stretch : stretches) shown += stretch.period;
  const size_t usual = std::max(kLeastBlock, shown / kBlocksInPicture);
  const std::vector<int> crossing = CrossingCounts(graph, nodes);
  const auto part = [&](size_t begin, size_t end) {
    const std::span<const NodeId> range = std::span(nodes).subspan(begin, end - begin);
    return std::vector(range.begin(), range.end());
  };

  std::vector<BlockRun> runs;
  for (const Stretch& stretch : stretches) {
    BlockRun& run = runs.emplace_back();
    const size_t last = stretch.begin + stretch.period;
    for (size_t begin = stretch.begin, end = 0; begin < last; begin = end) {
      for (end = begin + 1; end < last && marked[nodes[end]] == marked[nodes[begin]];) ++end;
      // A long one ends where the fewest values cross.
      if (end - begin > 2 * usual) {
        const std::span<const int> choices = std::span(crossing).subspan(begin + usual / 2, usual);
        end = begin + usual / 2 + (std::ranges::min_element(choices) - choices.begin());
      }
      run.blocks.push_back({part(begin, end), marked[nodes[begin]]});
    }
    for (size_t begin = last; begin < stretch.end(); begin += stretch.period) {
      run.later_copies.push_back(part(begin, begin + stretch.period));
    }
  }
  return runs;
}

}  // namespace opexpand::inline internal
