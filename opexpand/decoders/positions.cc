#include "opexpand/decoders/positions.h"

#include <algorithm>
#include <cstring>

#include "opexpand/analysis/sources.h"
#include "opexpand/decoders/host.h"
#include "opexpand/expander/rewriter.h"

namespace opexpand::decoders {
namespace {

GraphFacts<Sources> TraceLayout(const Graph& graph, const Interface& interface) {
  return TraceSources(graph, {.of_input = [&](ValueId input) {
                        const Role role = interface.Find(graph.value(input).name)->role;
                        const bool counts =
                            role == Role::kPositions || role == Role::kMask || role == Role::kCacheLength;
                        return counts ? kFromLayout : kFromData;
                      }});
}

bool FollowsFromLayout(Sources sources) { return (sources & ~kFromSizes) == kFromLayout; }

Model ModelOf(Graph graph, const ValueIds& values) {
  graph.outputs.clear();
  for (const ValueId value : values) graph.AddOutput(value, Format("{}", graph.outputs.size()));
  return {Pruned(std::move(graph))};
}

// The value has a row for each of `rows` tokens. No tensor unless each row depends only on its token's position.
Tensor Tabulate(const Model& cone, int64_t rows, int64_t width, const Interface& interface, const Context& context,
                const KernelRegistry& kernels) {
  const Abstract& type = cone.graph.value(cone.graph.outputs[0].value).abstract;
  const int64_t elements = ElementCount(type.shape.sizes());
  if (elements == 0 || elements % rows != 0) return {};
  Tensor table = Tensor::Allocate(type.dtype, {interface.length, elements / rows});
  const size_t row_bytes = table.bytes().size() / interface.length;
  const Executor executor(cone, context, kernels, {.threads = 1});
  int64_t known = 0;
  for (int64_t filled = 0; filled + width <= interface.length; ++filled) {
    const Tensor result = executor.Run(LayoutInputs(cone.graph, interface, filled, width))[0];
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t position = filled + row % width;
      std::byte* entry = table.mutable_data<std::byte>() + position * row_bytes;
      const std::byte* computed = result.data<std::byte>() + row * row_bytes;
      if (position == known) {
        std::memcpy(entry, computed, row_bytes);
        ++known;
      } else if (std::memcmp(entry, computed, row_bytes) != 0) {
        return {};
      }
    }
  }
  return table;
}

}  // namespace

Graph WithWavesTabulated(Graph graph, const Interface& interface, int64_t width, const Context& context,
                         const KernelRegistry& kernels) {
  const GraphFacts<Sources> sources = TraceLayout(graph, interface);
  Rewriter rewriter(graph, context);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    if (!node.op.Is(OpTrait::kPeriodic) || !FollowsFromLayout(sources[node.outputs[0]])) continue;
    const Model cone = ModelOf(graph, node.outputs);
    if (cone.graph.inputs.size() != 1) continue;
    const GraphValue& input = cone.graph.value(cone.graph.inputs[0].value);
    const Role role = interface.Find(input.name)->role;
    if (role == Role::kMask) continue;
    const int64_t rows = role == Role::kPositions ? ElementCount(input.abstract.shape.sizes()) : width;
    const Tensor table = Tabulate(cone, rows, width, interface, context, kernels);
    if (!table) continue;
    Emitter e(context.ops, context.infer);
    Value positions = e.Input("", input.abstract);
    if (role == Role::kCacheLength) positions = positions + e.List(AxisRange(0, width));
    const Value found =
        e.Reshape(e.Gather(e.Constant(table), positions), graph.value(node.outputs[0]).abstract.shape.sizes());
    const auto is_read = [&](const GraphInput& each) { return graph.value(each.value).name == input.name; };
    rewriter.Splice(id, e.Finish(found), {std::ranges::find_if(graph.inputs, is_read)->value}, node.outputs, "table");
  }
  return std::move(rewriter).Finish();
}

void RequireTablesLongEnough(const Graph& decode, const Interface& interface, const Context& context,
                             const KernelRegistry& kernels) {
  const GraphFacts<Sources> sources = TraceLayout(decode, interface);
  ValueIds indices;
  std::vector<std::pair<const Node*, int64_t>> tables;
  for (const Node& node : decode.nodes()) {
    const Call call = decode.CallOf(node);
    for (const TableLookup& lookup : node.op.traits().lookups) {
      if (!call.Has(lookup.indices) || !FollowsFromLayout(sources[node.inputs[lookup.indices]])) continue;
      indices.push_back(node.inputs[lookup.indices]);
      tables.emplace_back(&node, call.Input(lookup.table).shape[node.op.IntOr("axis", 0)].size());
    }
  }
  if (indices.empty()) return;
  const Model cone = ModelOf(decode, indices);
  const std::vector<Tensor> last = Executor(cone, context, kernels, {.threads = 1})
                                       .Run(LayoutInputs(cone.graph, interface, interface.length - 1, 1));
  for (size_t index = 0; index < last.size(); ++index) {
    const auto [node, size] = tables[index];
    for (const int64_t row : last[index].ToInts()) {
      if (row >= -size && row < size) continue;
      ThrowUnsupported("{}: its table of positions has {} rows, which is too few for a cache of {}",
                       decode.Describe(*node), size, interface.length);
    }
  }
}

}  // namespace opexpand::decoders
