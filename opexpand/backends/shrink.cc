#include "opexpand/backends/shrink.h"

#include <algorithm>

namespace opexpand::inline internal {
namespace {

using Test = std::function<bool(const Nodes&)>;

// The fewest that fail, if any more than those fail too. All of them are known to.
size_t FewestFailing(size_t count, const std::function<bool(size_t)>& fails) {
  size_t most_passing = 0;
  while (most_passing + 1 < count) {
    const size_t middle = (most_passing + count) / 2;
    (fails(middle) ? count : most_passing) = middle;
  }
  return count;
}

// Takes out runs of nodes, ever shorter ones.
Nodes Thinned(const Parts& parts, Nodes nodes, const Test& fails) {
  constexpr size_t kMostRuns = 16;
  for (size_t run = nodes.size() / 2; run > 0 && run * kMostRuns >= nodes.size(); run /= 2) {
    for (size_t begin = 0; begin + run < nodes.size();) {
      Nodes rest = nodes;
      rest.erase(rest.begin() + begin, rest.begin() + begin + run);
      rest = parts.Cone(rest.back(), rest);
      const bool is_same = parts.WithCompanions(rest) == parts.WithCompanions(nodes);
      if (is_same || fails(rest)) {
        nodes = std::move(rest);
      } else {
        begin += run;
      }
    }
  }
  return nodes;
}

}  // namespace

Nodes Shrink(const Parts& parts, Nodes nodes, const Test& fails) {
  nodes.resize(
      FewestFailing(nodes.size(), [&](size_t count) { return fails({nodes.begin(), nodes.begin() + count}); }));
  if (const Nodes cone = parts.Cone(nodes.back(), nodes); cone != nodes && fails(cone)) nodes = cone;
  const size_t kept =
      FewestFailing(nodes.size(), [&](size_t count) { return fails({nodes.end() - count, nodes.end()}); });
  nodes.erase(nodes.begin(), nodes.end() - kept);
  return Thinned(parts, std::move(nodes), fails);
}

}  // namespace opexpand::inline internal
