#include "opexpand/expander/successor.h"

#include <algorithm>

#include "opexpand/ir/text.h"

namespace opexpand::inline internal {
namespace {

// Hands out the origins of a patch's nodes. Runs of nodes came through the same rules, and share one.
class Provenance {
 public:
  Provenance(const Graph& source, const Node& replaced, const std::string& rule)
      : base_{source.Label(replaced), replaced.op.name(), rule} {
    if (!base_.node.empty()) prefix_ = Format("{}/{}/", base_.node, rule.substr(rule.find('/') + 1));
    if (replaced.origin) base_ = {replaced.origin->node, replaced.origin->op, replaced.origin->rule + " > " + rule};
  }

  void Stamp(Node& node, size_t position) {
    if (!last_ || node.origin != last_inner_) {
      last_inner_ = node.origin;
      last_ = std::make_shared<const Origin>(base_.node, base_.op,
                                             node.origin ? base_.rule + " > " + node.origin->rule : base_.rule);
    }
    node.origin = last_;
    node.name = prefix_.empty() ? "" : Format("{}{}_{}", prefix_, node.op.signature().type(), position);
  }

 private:
  Origin base_;
  std::string prefix_;
  std::shared_ptr<const Origin> last_inner_;
  std::shared_ptr<const Origin> last_;
};

}  // namespace

Successor::Successor(const Graph& source) : source_(source) {
  Graph& graph = builder_.graph();
  graph.name = source.name;
  graph.extras = source.extras;
  for (const GraphInput& input : source.inputs) {
    graph.inputs.push_back({Slot(input.value) = graph.AddValue(source.value(input.value)), input.default_value});
  }
  for (const ValueId capture : source.captures) {
    graph.captures.push_back(Slot(capture) = graph.AddValue(source.value(capture)));
  }
}

ValueId& Successor::Slot(ValueId value) {
  if (value >= std::ssize(mapped_)) mapped_.resize(source_.value_count(), kNoValue);
  return mapped_[value];
}

ValueId Successor::Map(ValueId value) {
  if (value == kNoValue) return kNoValue;
  if (Slot(value) == kNoValue) {
    // An initializer. One with a name keeps it, and so stays apart from equal ones.
    const GraphValue& initializer = source_.value(value);
    Slot(value) = initializer.name.empty() ? builder_.Constant(initializer.abstract.constant)
                                           : builder_.graph().AddValue(initializer);
  }
  return Slot(value);
}

void Successor::Bind(ValueId value, ValueId successor) {
  Slot(value) = successor;
  const GraphValue& before = source_.value(value);
  GraphValue& after = builder_.graph().value(successor);
  if (after.producer == kNoNode) return;
  if (after.name.empty()) {
    after.name = before.name;
    after.extras = before.extras;
    after.declared = before.declared;
  }
  // The op's own inference may know sizes that are lost on the way through its patch.
  if (after.abstract.shape == before.abstract.shape) return;
  if (const auto both = Both(before.abstract.shape, after.abstract.shape)) after.abstract.shape = *both;
}

// The node's inputs are the successor's already; its outputs are still those of `owner`.
ValueIds Successor::Add(Node node, const Graph& owner) {
  if (node.origin || (node.name.empty() && owner.Label(node).empty())) {
    if (const ValueIds* twin = builder_.FindTwin(node)) return *twin;
  }
  std::vector<GraphValue> outputs;
  for (const ValueId output : node.outputs) outputs.push_back(output == kNoValue ? GraphValue() : owner.value(output));
  return builder_.Append(std::move(node), std::move(outputs));
}

void Successor::Copy(Node node) {
  const ValueIds outputs = node.outputs;
  for (ValueIds* ids : {&node.inputs, &node.captures}) {
    for (ValueId& id : *ids) id = Map(id);
  }
  const ValueIds added = Add(std::move(node), source_);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] != kNoValue) Bind(outputs[i], added[i]);
  }
}

void Successor::ReplaceByConstant(ValueId value, const Tensor& tensor) {
  const std::string& name = source_.value(value).name;
  Slot(value) = name.empty() ? builder_.Constant(tensor) : builder_.graph().AddConstant(tensor, name);
}

void Successor::Splice(const Graph& patch, std::span<const ValueId> operands, std::span<const ValueId> results,
                       const Node& replaced, const std::string& rule) {
  ValueIds local(patch.values().size(), kNoValue);
  auto operand = operands.begin();
  for (const GraphInput& input : patch.inputs) local[input.value] = Map(*operand++);
  for (const ValueId capture : patch.captures) local[capture] = Map(*operand++);
  const auto map = [&](ValueId id) {
    if (id != kNoValue && local[id] == kNoValue) local[id] = builder_.Constant(patch.value(id).abstract.constant);
    return id == kNoValue ? id : local[id];
  };
  Provenance provenance(source_, replaced, rule);
  size_t position = 0;
  for (const Node& inner : patch.nodes()) {
    Node node = inner;
    std::ranges::transform(node.inputs, node.inputs.begin(), map);
    std::ranges::transform(node.captures, node.captures.begin(), map);
    if (!rule.empty()) provenance.Stamp(node, position++);
    const ValueIds added = Add(std::move(node), patch);
    for (size_t i = 0; i < added.size(); ++i) {
      if (inner.outputs[i] != kNoValue) local[inner.outputs[i]] = added[i];
    }
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i] != kNoValue) Bind(results[i], map(patch.outputs[i].value));
  }
}

Graph Successor::Finish() && {
  for (GraphOutput output : source_.outputs) {
    output.value = Map(output.value);
    builder_.graph().outputs.push_back(std::move(output));
  }
  return std::move(builder_.graph());
}

}  // namespace opexpand::inline internal
