#include "opexpand/executor/repeats.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "opexpand/ir/excerpt.h"
#include "opexpand/ir/readers.h"
#include "opexpand/loops/region.h"

namespace opexpand::inline internal {
namespace {

// A layer's cache is read between a few of its products with weights. An input that more read is no cache.
constexpr size_t kMostStretches = 4;

// The nodes between two products with weights.
struct Stretch {
  NodeId begin;
  NodeId end;
};

std::vector<Stretch> StretchesOf(const PreparedGraph& source) {
  std::vector<Stretch> stretches = {{0, 0}};
  for (NodeId id = 0; id < source.graph.node_count(); ++id) {
    if (source.kernels[id].packed.weights) {
      stretches.push_back({id + 1, id + 1});
    } else {
      ++stretches.back().end;
    }
  }
  return stretches;
}

// For each node, whether a cache's contents reach it without passing weights.
std::vector<bool> NodesOnCaches(const PreparedGraph& source, const std::vector<Stretch>& stretches) {
  const Graph& graph = source.graph;
  const std::vector<std::vector<NodeId>> readers = Readers(graph);
  ValueIds given = graph.captures;
  for (const GraphInput& input : graph.inputs) given.push_back(input.value);
  std::vector<bool> on_cache(graph.node_count());
  for (const ValueId input : given) {
    if (graph.value(input).abstract.shape.is_static()) continue;
    std::set<NodeId> reached;
    std::set<NodeId> ends;
    for (ValueIds pending = {input}; !pending.empty() && ends.size() <= kMostStretches;) {
      const ValueId value = pending.back();
      pending.pop_back();
      for (const NodeId id : readers[value]) {
        if (id == kNoNode || source.kernels[id].packed.weights || graph.node(id).op.Is(OpTrait::kReadsOnlyShape) ||
            !reached.insert(id).second) {
          continue;
        }
        ends.insert(std::ranges::upper_bound(stretches, id, {}, &Stretch::end)->end);
        std::ranges::copy_if(graph.node(id).outputs, std::back_inserter(pending),
                             [](ValueId output) { return output != kNoValue; });
      }
    }
    for (const NodeId id : reached) on_cache[id] = on_cache[id] || ends.size() <= kMostStretches;
  }
  return on_cache;
}

// Small constants are copied into the kind, since plans depend on them. Larger ones may differ from layer to layer.
RepeatKind Extract(const PreparedGraph& source, Repeat& part) {
  RepeatKind kind;
  const auto bare = [](const GraphValue& value) { return GraphValue{.abstract = value.abstract.type()}; };
  const auto import = [&](Excerpt& excerpt, ValueId id) {
    const Tensor& constant = source.graph.value(id).abstract.constant;
    if (constant && constant.element_count() <= Abstract::kMaxElements) return excerpt.graph.AddConstant(constant);
    part.inputs.push_back(id);
    kind.from_shapes.push_back(source.from_shapes[id]);
    return excerpt.graph.captures.emplace_back(excerpt.Adopt(id, bare(source.graph.value(id))));
  };
  Excerpt excerpt(source.graph, import, bare);
  for (NodeId id = part.begin; id < part.end; ++id) {
    excerpt.Add(id);
    for (const ValueId output : source.graph.node(id).outputs) {
      if (output == kNoValue || source.last_use[output] < part.end) continue;
      part.outputs.push_back(output);
      excerpt.graph.AddOutput(excerpt.Read(output));
    }
  }
  kind.graph = std::move(excerpt.graph);
  return kind;
}

// The names of dynamic dims don't count, since each run infers their sizes.
bool HaveSameStaticDims(const Shape& a, const Shape& b) {
  const auto size = [](const Dim& dim) { return dim.is_static() ? dim.size() : -1; };
  return a.has_rank() == b.has_rank() && (!a.has_rank() || std::ranges::equal(a.dims(), b.dims(), {}, size, size));
}

bool AreAlike(const RepeatKind& a, const RepeatKind& b) {
  const auto same_node = [](const Node& x, const Node& y) {
    return x.op.name() == y.op.name() && x.inputs == y.inputs && x.outputs == y.outputs &&
           std::ranges::equal(x.op.attributes(), y.op.attributes());
  };
  const auto same_value = [](const GraphValue& x, const GraphValue& y) {
    return x.abstract.dtype == y.abstract.dtype && x.abstract.constant == y.abstract.constant &&
           HaveSameStaticDims(x.abstract.shape, y.abstract.shape);
  };
  return a.from_shapes == b.from_shapes && a.graph.captures == b.graph.captures &&
         std::ranges::equal(a.graph.nodes(), b.graph.nodes(), same_node) &&
         std::ranges::equal(a.graph.values(), b.graph.values(), same_value) &&
         std::ranges::equal(a.graph.outputs, b.graph.outputs, {}, &GraphOutput::value, &GraphOutput::value);
}

}  // namespace

Repeats FindRepeats(const PreparedGraph& source) {
  const Graph& graph = source.graph;
  const std::vector<Stretch> stretches = StretchesOf(source);
  if (stretches.size() <= kMostStretches) return {};
  const std::vector<bool> on_cache = NodesOnCaches(source, stretches);
  const auto takes_previous = [&](NodeId id) {
    const auto is_previous = [&](ValueId operand) { return graph.value(operand).producer == id - 1; };
    return !on_cache[id] && CanJoinRegion(graph.CallOf(graph.node(id))) &&
           std::ranges::any_of(graph.node(id).Operands(), is_previous);
  };
  Repeats repeats = {.first_weights = stretches[0].end};
  for (auto [begin, end] : std::span(stretches).subspan(1)) {
    while (begin < end && takes_previous(begin)) ++begin;  // That is the epilogue of the product before it.
    bool reads_cache = false;
    bool is_plain = true;
    for (NodeId id = begin; id < end; ++id) {
      reads_cache |= on_cache[id];
      is_plain &= source.kernels[id].is_ready() && graph.node(id).op.effect() == Effect::kPure;
    }
    if (!reads_cache || !is_plain) continue;
    Repeat& part = repeats.parts.emplace_back(Repeat{begin, end});
    RepeatKind kind = Extract(source, part);
    part.kind = std::ranges::find_if(repeats.kinds, [&](const RepeatKind& known) { return AreAlike(known, kind); }) -
                repeats.kinds.begin();
    if (part.kind == repeats.kinds.size()) repeats.kinds.push_back(std::move(kind));
  }
  return repeats.kinds.size() < repeats.parts.size() ? repeats : Repeats();
}

}  // namespace opexpand::inline internal
