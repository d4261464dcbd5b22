#include "opexpand/formats/local_functions.h"

#include <algorithm>

#include "opexpand/ir/error.h"
#include "opexpand/ir/limits.h"

namespace opexpand::inline internal {
namespace {

constexpr int kDeepestCall = 64;
// A node this large counts twice, so that the limit on nodes also bounds memory.
constexpr int64_t kBytesPerNode = 512;

void CheckDepth(int depth) {
  if (depth > kDeepestCall) ThrowInvalid("functions nest deeper than the limit of {}", kDeepestCall);
}

}  // namespace

LocalFunctions::LocalFunctions(const onnx::ModelProto& model) {
  for (const onnx::FunctionProto& function : model.functions()) {
    if (!functions_.try_emplace({PlainDomain(function.domain()), function.name(), function.overload()}, &function)
             .second) {
      ThrowInvalid("function {} is defined twice", OpName(function.domain(), function.name()));
    }
  }
  if (!functions_.empty()) CostOf(model.graph().node(), 0);
}

const onnx::FunctionProto* LocalFunctions::Find(const onnx::NodeProto& node) const {
  const auto found = functions_.find({PlainDomain(node.domain()), node.op_type(), node.overload()});
  return found == functions_.end() ? nullptr : found->second;
}

// Counts only what inlining adds: nodes outside any function, at depth 0, are free.
LocalFunctions::Cost LocalFunctions::CostOf(const Repeated<onnx::NodeProto>& nodes, int depth) {
  Cost total;
  const auto add = [&](Cost cost) { total = {total.nodes + cost.nodes, std::max(total.depth, cost.depth)}; };
  for (const onnx::NodeProto& node : nodes) {
    if (depth > 0) total.nodes += 1 + static_cast<int64_t>(node.ByteSizeLong()) / kBytesPerNode;
    if (const onnx::FunctionProto* function = Find(node)) add(CostOf(*function, depth + 1));
    for (const onnx::AttributeProto& attribute : node.attribute()) add(CostOf(attribute.g().node(), depth));
    if (total.nodes > limits::kInlinedNodes) {
      ThrowInvalid("inlining functions, at {}, exceeds the limit of {} nodes", OpName(node.domain(), node.op_type()),
                   limits::kInlinedNodes);
    }
  }
  return total;
}

LocalFunctions::Cost LocalFunctions::CostOf(const onnx::FunctionProto& function, int depth) {
  CheckDepth(depth);
  const auto [entry, first] = costs_.try_emplace(&function);
  if (first) {
    const Cost body = CostOf(function.node(), depth);
    entry->second = Cost{body.nodes + function.input_size() + function.output_size() + function.attribute_proto_size() +
                             function.opset_import_size() + function.value_info_size(),
                         body.depth + 1};
  }
  if (!entry->second) ThrowInvalid("function {} is recursive", OpName(function.domain(), function.name()));
  CheckDepth(entry->second->depth);
  return *entry->second;
}

}  // namespace opexpand::inline internal
