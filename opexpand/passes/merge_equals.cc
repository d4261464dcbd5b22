// The step of --simplify that computes each value once.
#include <algorithm>
#include <unordered_map>

#include "opexpand/emitter/form.h"
#include "opexpand/emitter/simplify.h"
#include "opexpand/ir/file_storage.h"
#include "opexpand/passes/simplifications.h"

namespace opexpand::inline internal {
namespace {

void MergeConstants(Rewriter& rewriter) {
  const Graph& graph = rewriter.graph();
  std::vector<int> uses = graph.UseCounts();
  for (const ValueId capture : graph.captures) uses[capture] = 0;
  for (const GraphInput& input : graph.inputs) uses[input.value] = 0;
  // Weights that differ do so from their first bytes on, so few are read whole.
  std::unordered_map<std::string, ValueIds> alike;
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    const Tensor& tensor = graph.value(id).abstract.constant;
    const NodeId producer = graph.value(id).producer;
    if (!tensor || uses[id] == 0 || (producer != kNoNode && !graph.node(producer).inputs.empty())) continue;
    const std::string_view start(tensor.data<char>(), std::min(tensor.bytes().size(), kSmallTensorBytes));
    ValueIds& others = alike[FormKey().Add(graph.value(id).abstract.type()).Add(start).Take()];
    const auto twin =
        std::ranges::find(others, tensor, [&](ValueId other) { return graph.value(other).abstract.constant; });
    if (!others.empty()) ReleaseIfInFile(tensor);
    if (twin == others.end()) {
      others.push_back(id);
    } else {
      rewriter.Forward(id, *twin);
    }
  }
}

// Also beside a whole tensor of the neutral element, such as a bias of zeros.
std::optional<size_t> UnchangedInput(const Call& call) {
  const std::optional<double> neutral = call.op.traits().neutral;
  for (size_t kept = 0; neutral && call.inputs.size() == 2 && kept < (call.op.Is(OpTrait::kCommutative) ? 2 : 1);
       ++kept) {
    const Tensor& other = call.Input(1 - kept).constant;
    if (!IsCompute(other.dtype()) || !ProvablyEqual(call.Input(kept).shape, call.Output(0).shape)) continue;
    int64_t count = 0;
    while (count < other.element_count() && other.DoubleAt(count) == *neutral) ++count;
    if (count == other.element_count()) return kept;
  }
  return PassedInput(call);
}

// Empty unless each element has a formula.
std::string KeyOfSizes(const Abstract& value) {
  const auto is_known = [](const Dim& dim) { return ProvablyEqual(dim, dim); };
  if (value.constant || !value.elements || !std::ranges::all_of(*value.elements, is_known)) return "";
  return FormKey().Add(value).Take();
}

std::string KeyOfNode(const Node& node) {
  Operation op = node.op;
  op.attributes() = {};
  std::vector<Attributes::Entry> attributes(node.op.attributes().begin(), node.op.attributes().end());
  std::ranges::sort(attributes, {}, &Attributes::Entry::first);
  for (const auto& [name, value] : attributes) {
    const AttributeSpec* spec = op.signature().FindAttribute(name);
    if (spec == nullptr || spec->default_value != value) op.attributes().Set(name, value);
  }
  ValueIds inputs = node.inputs;
  // Of more than two, the order decides the rounding. Max and Min may pick a zero's sign by it.
  if (op.Is(OpTrait::kCommutative) && inputs.size() == 2 && !op.Is(OpTrait::kKeepsSoleOperand)) {
    std::ranges::sort(inputs);
  }
  FormKey key;
  key.Add(op).Add(inputs);
  for (const ValueId output : node.outputs) key.Add(int64_t{output != kNoValue});
  return key.Take();
}

}  // namespace

void MergeEquals(Rewriter& rewriter) {
  MergeConstants(rewriter);
  const Graph& graph = rewriter.graph();
  std::unordered_map<std::string, NodeId> nodes;
  std::unordered_map<std::string, ValueId> sizes;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = rewriter.node(id);
    if (node.op.effect() != Effect::kPure || node.op.HasSubgraphs() || node.inputs.empty()) continue;
    if (const std::optional<size_t> passed = UnchangedInput(graph.CallOf(node))) {
      rewriter.Forward(node.outputs[0], node.inputs[*passed]);
      continue;
    }
    const NodeId twin = nodes.try_emplace(KeyOfNode(node), id).first->second;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId output = node.outputs[i];
      if (output == kNoValue) continue;
      const std::string key = KeyOfSizes(graph.value(output).abstract);
      rewriter.Forward(output,
                       key.empty() ? graph.node(twin).outputs[i] : sizes.try_emplace(key, output).first->second);
    }
  }
}

}  // namespace opexpand::inline internal
