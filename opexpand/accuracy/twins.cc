#include "opexpand/accuracy/twins.h"

#include <algorithm>
#include <cmath>

#include "opexpand/analysis/sources.h"
#include "opexpand/ir/readers.h"
#include "opexpand/measure/differences.h"
#include "opexpand/measure/graph_probe.h"

namespace opexpand::inline internal {
namespace {

// Twins differ by less than this share of their energy.
constexpr double kMostError = 0.5;

bool OnlyRounds(const Operation& op) {
  return op.Is(OpTrait::kQuantizes) || op.Is(OpTrait::kDequantizes) || op.Is(OpTrait::kCasts);
}

struct Candidate {
  ValueId id;
  double depth;   // From 0 to 1.
  Strings names;  // Its own, and those that it had before it was rounded.
  std::vector<double> sketch;
  bool is_taken = false;
};

std::map<Ints, std::vector<Candidate>> CandidatesByShape(const Graph& graph, const Feeds& tensors) {
  constexpr int64_t kSketched = 512;
  constexpr int64_t kStep = 7919;  // A prime, so that the sketch meets all channels.
  std::map<Ints, std::vector<Candidate>> groups;
  for (const auto& [key, tensor] : tensors) {
    const int64_t count = tensor.element_count();
    if (count == 0) continue;
    const ValueId id = std::stoi(key);
    Candidate candidate = {id, static_cast<double>(graph.value(id).producer + 1) / (graph.node_count() + 1)};
    for (ValueId each = id;; each = graph.node(graph.value(each).producer).inputs[0]) {
      if (!graph.value(each).name.empty()) candidate.names.push_back(graph.value(each).name);
      if (graph.value(each).producer == kNoNode || !OnlyRounds(graph.node(graph.value(each).producer).op)) break;
    }
    for (int64_t i = 0; i < std::min(count, kSketched); ++i) {
      candidate.sketch.push_back(tensor.DoubleAt(
          count <= kSketched ? i : (i * (count / kSketched) + i * kStep % (count / kSketched)) % count));
    }
    groups[tensor.sizes()].push_back(std::move(candidate));
  }
  return groups;
}

// Infinite from kMostError on, which for most pairs shows after a few elements.
double ErrorBetween(const std::vector<double>& expected, double signal, const std::vector<double>& actual) {
  double noise = 0;
  for (size_t i = 0; i < expected.size() && noise <= kMostError * signal; ++i) {
    if (actual[i] != expected[i]) noise += (actual[i] - expected[i]) * (actual[i] - expected[i]);
  }
  return noise < kMostError * signal ? noise / signal : kInfinity;
}

// The nearest pairs go first. A name decides between equal ones, and pairs what a fault has left too far apart.
void Pair(std::vector<Candidate>& originals, std::vector<Candidate>& others, std::vector<Twin>& twins) {
  std::vector<std::tuple<double, bool, double, size_t, size_t>> pairs;
  for (size_t i = 0; i < originals.size(); ++i) {
    double signal = 0;
    for (const double element : originals[i].sketch) signal += std::isfinite(element) ? element * element : 0;
    for (size_t j = 0; j < others.size(); ++j) {
      const double error = ErrorBetween(originals[i].sketch, signal, others[j].sketch);
      const bool is_namesake =
          !originals[i].names.empty() && std::ranges::count(others[j].names, originals[i].names[0]) > 0;
      if (std::isfinite(error) || is_namesake)
        pairs.emplace_back(error, !is_namesake, std::abs(originals[i].depth - others[j].depth), i, j);
    }
  }
  std::ranges::sort(pairs);
  std::vector<double> least_of_original(originals.size(), kInfinity);
  std::vector<double> least_of_other(others.size(), kInfinity);
  for (const auto& [error, is_stranger, distance, i, j] : pairs) {
    least_of_original[i] = std::min(least_of_original[i], error);
    least_of_other[j] = std::min(least_of_other[j], error);
    // Two values that are left over are no twins just because they resemble each other.
    const bool is_mutual = error == least_of_original[i] && error == least_of_other[j];
    if (originals[i].is_taken || others[j].is_taken || (is_stranger && !is_mutual)) continue;
    originals[i].is_taken = others[j].is_taken = true;
    twins.push_back({originals[i].id, others[j].id});
  }
}

}  // namespace

ValueIds DataValues(const Graph& graph) {
  const GraphFacts<Sources> sources = TraceSources(graph);
  ValueIds values;
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    if ((sources[id] & kFromContents) != 0 && IsFloat(graph.value(id).abstract.dtype)) values.push_back(id);
  }
  return values;
}

ValueIds SettledValues(const Graph& graph) {
  const std::vector<std::vector<NodeId>> readers = Readers(graph);
  ValueIds values = DataValues(graph);
  std::erase_if(values, [&](ValueId id) {
    return std::ranges::all_of(readers[id],
                               [&](NodeId reader) { return reader != kNoNode && OnlyRounds(graph.node(reader).op); });
  });
  return values;
}

Model Exposing(Model model, const ValueIds& values) {
  model.graph.outputs.clear();
  for (const ValueId id : values) model.graph.AddOutput(id, ProbedGraph::Key(id));
  // An inner name may be a number too.
  for (ValueId id = 0; id < model.graph.value_count(); ++id) {
    if (model.graph.value(id).producer != kNoNode) model.graph.value(id).name.clear();
  }
  return model;
}

std::vector<Twin> FindTwins(const Graph& original, const Feeds& originals, const Graph& other, const Feeds& others) {
  auto theirs = CandidatesByShape(other, others);
  std::vector<Twin> twins;
  for (auto& [sizes, group] : CandidatesByShape(original, originals)) Pair(group, theirs[sizes], twins);
  std::erase_if(twins, [&](const Twin& twin) { return other.value(twin.other).producer == kNoNode; });
  std::ranges::sort(twins, {},
                    [&](const Twin& twin) { return std::pair(original.value(twin.original).producer, twin.original); });
  return twins;
}

}  // namespace opexpand::inline internal
