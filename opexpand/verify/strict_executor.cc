#include "opexpand/verify/strict_executor.h"

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

void MakeStrict(Graph& graph) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Operation& op = graph.node(id).op;
    // Such an op runs only where it does not train.
    if (op.signature().effect == Effect::kRandom && !op.Is(OpTrait::kRandomToTrain)) {
      ThrowUnsupported("{} draws random numbers", graph.Describe(graph.node(id)));
    }
    if (const auto& latitude = op.traits().latitude) op.attributes().Set(latitude->first, latitude->second);
    for (const auto& [name, attribute] : Attributes(op.attributes())) {
      if (attribute.kind() != AttributeKind::kGraph) continue;
      Graph body = op.GraphAttr(name);
      MakeStrict(body);
      op.attributes().Set(name, std::make_shared<const Graph>(std::move(body)));
    }
  }
}

}  // namespace

Executor StrictExecutor(Model model, const Context& context, const KernelRegistry& kernels, bool fuse) {
  MakeStrict(model.graph);
  return {model, context, kernels, {.fuse = fuse}};
}

}  // namespace opexpand::inline internal
