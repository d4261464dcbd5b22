#include "opexpand/emitter/graph_builder.h"

#include <algorithm>

#include "opexpand/emitter/form.h"

namespace opexpand::inline internal {
namespace {

bool CanMerge(const Node& node) { return node.op.signature().effect == Effect::kPure && !node.op.HasSubgraphs(); }

std::string TwinKey(const Node& node) {
  FormKey key;
  key.Add(node.op).Add(node.inputs);
  for (const ValueId output : node.outputs) key.Add(int64_t{output != kNoValue});
  return key.Take();
}

}  // namespace

ValueId GraphBuilder::Constant(const Tensor& tensor) {
  const auto [entry, added] = constants_.try_emplace(FormKey().Add(tensor).Take());
  if (added) entry->second = graph_.AddConstant(tensor);
  return entry->second;
}

const ValueIds* GraphBuilder::FindTwin(const Node& node) const {
  if (!CanMerge(node)) return nullptr;
  const std::string key = TwinKey(node);
  const auto found = twins_.find(std::hash<std::string>()(key));
  if (found == twins_.end()) return nullptr;
  const Node& twin = graph_.node(found->second);
  return TwinKey(twin) == key ? &twin.outputs : nullptr;
}

const ValueIds& GraphBuilder::Append(Node node, std::vector<GraphValue> outputs) {
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] != kNoValue) node.outputs[i] = graph_.AddValue(std::move(outputs.at(i)));
  }
  const NodeId added_id = graph_.AddNode(std::move(node));
  const Node& added = graph_.node(added_id);
  if (CanMerge(added)) twins_.try_emplace(std::hash<std::string>()(TwinKey(added)), added_id);
  return added.outputs;
}

}  // namespace opexpand::inline internal
