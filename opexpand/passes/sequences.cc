// The pass that does without sequences, where what is read from one can be traced to the tensors that were put in.
#include <algorithm>

#include "opexpand/expander/rule.h"
#include "opexpand/ir/order.h"
#include "opexpand/ir/walk.h"
#include "opexpand/passes/lazy_patch.h"
#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {
namespace {

constexpr int64_t kLongestSequence = 4096;

// Emitted only if it is read.
using Element = std::function<Value()>;
using Elements = std::vector<Element>;

bool ReadsSequence(const Node& node) {
  return node.op.name() == "SequenceAt" || node.op.name() == "SequenceLength" || node.op.name() == "ConcatFromSequence";
}

// `count` positions are valid.
int64_t PositionIn(LazyPatch& patch, ValueId position, int64_t length, int64_t count, int64_t fallback) {
  const int64_t stated = position == kNoValue ? fallback : patch.Read(position).ints().at(0);
  const int64_t place = stated < 0 ? stated + length : stated;
  if (place < 0 || place >= count) Decline("the position is out of range");
  return place;
}

Elements PartsOf(LazyPatch& patch, const Node& split) {
  Emitter& e = patch.e;
  const Value x = patch.Read(split.inputs[0]);
  const Value sizes = patch.Read(InputOr(split, 1));
  const int64_t axis = split.op.Int("axis");
  const bool lists_sizes = sizes.present() && sizes.rank() > 0;
  const int64_t step = sizes.present() && !lists_sizes ? sizes.ints().at(0) : 1;
  if (step < 1) Decline("the size of a part is {}", step);
  const int64_t count = lists_sizes ? sizes.static_size(0) : (x.static_size(axis) + step - 1) / step;
  if (count > kLongestSequence) Decline("it has {} parts", count);
  const bool drops_axis = !sizes.present() && !split.op.Flag("keepdims");
  if (sizes.present() && !lists_sizes && step == 1 && !split.op.Flag("keepdims")) {
    Decline("runtimes disagree on whether its parts keep the axis");
  }
  Elements parts;
  for (int64_t i = 0; i < count; ++i) {
    parts.emplace_back([=, &e] {
      if (lists_sizes) return e.EmitMany("Split", {x, e.Cast(sizes, DType::kInt64)}, {{"axis", axis}}, count)[i];
      const Value part = e.Slice(x, axis, i * step, (i + 1) * step);
      return drops_axis ? e.Squeeze(part, {axis}) : part;
    });
  }
  return parts;
}

Elements ElementsOf(LazyPatch& patch, ValueId sequence) {
  // From the last edit back to the first, without recursion, since there may be thousands.
  std::vector<const Node*> edits;
  const Node* node = patch.Producer(sequence);
  while (node != nullptr && (node->op.name() == "SequenceInsert" || node->op.name() == "SequenceErase")) {
    edits.push_back(node);
    node = patch.Producer(node->inputs[0]);
  }
  if (node == nullptr || std::ssize(edits) > kLongestSequence) Decline("the sequence comes from elsewhere");
  const auto element = [&patch](ValueId tensor) -> Element { return [&patch, tensor] { return patch.Read(tensor); }; };
  Elements elements;
  if (node->op.name() == "SplitToSequence") {
    elements = PartsOf(patch, *node);
  } else if (node->op.name() == "SequenceConstruct" || node->op.name() == "SequenceEmpty") {
    std::ranges::transform(node->inputs, std::back_inserter(elements), element);
  } else {
    Decline("the sequence comes from a {}", node->op.name());
  }
  for (auto edit = edits.rbegin(); edit != edits.rend(); ++edit) {
    const int64_t length = std::ssize(elements);
    if ((*edit)->op.name() == "SequenceErase") {
      elements.erase(elements.begin() + PositionIn(patch, InputOr(**edit, 1), length, length, -1));
    } else {
      elements.insert(elements.begin() + PositionIn(patch, InputOr(**edit, 2), length, length + 1, length),
                      element((*edit)->inputs[1]));
    }
  }
  return elements;
}

Value Joined(LazyPatch& patch, const Node& node) {
  Emitter& e = patch.e;
  const bool stacks = node.op.Flag("new_axis");
  // The rows of a tensor need no count.
  const Node* split = patch.Producer(node.inputs[0], "SplitToSequence");
  if (split != nullptr && InputOr(*split, 1) == kNoValue && !split->op.Flag("keepdims")) {
    const Value rows = patch.Read(split->inputs[0]);
    const int64_t axis = NormalizeAxis(node.op.Int("axis"), rows.rank() - (stacks ? 0 : 1));
    const Value stacked = e.MoveAxis(rows, split->op.Int("axis"), axis);
    return stacks ? stacked : e.MergeAxes(stacked, axis, axis + 2);
  }
  Values parts;
  for (const Element& element : ElementsOf(patch, node.inputs[0])) {
    parts.push_back(stacks ? e.Unsqueeze(element(), {node.op.Int("axis")}) : element());
  }
  return e.Concat(parts, node.op.Int("axis"));
}

Value ReadDirectly(LazyPatch& patch, const Node& node) {
  if (node.op.name() == "ConcatFromSequence") return Joined(patch, node);
  const Elements elements = ElementsOf(patch, node.inputs[0]);
  const int64_t length = std::ssize(elements);
  if (node.op.name() == "SequenceLength") return patch.e.Cast(length, DType::kInt64);
  return elements[PositionIn(patch, node.inputs[1], length, length, 0)]();
}

// The tensor that the body appends to its carried value of that index, if that is all it does with it.
ValueId AppendedTo(const Graph& body, size_t carried) {
  const ValueId before = body.inputs[carried + 2].value;
  const ValueId after = body.outputs[carried + 1].value;
  const std::vector<int> uses = body.UseCounts();
  const Node* insert = ProducerOf(body, after, "SequenceInsert");
  if (insert == nullptr || uses[before] != 1 || uses[after] != 1) return kNoValue;
  if (insert->inputs[0] != before || InputOr(*insert, 2) != kNoValue) return kNoValue;
  // A scan output has one shape in every step.
  const Shape& shape = body.value(insert->inputs[1]).abstract.shape;
  return ProvablyEqual(shape, shape) ? insert->inputs[1] : kNoValue;
}

// A Loop that only appends to an empty sequence gives a scan output instead, whose rows are that sequence.
void ScanInsteadOfAppending(Rewriter& rewriter, NodeId id) {
  const Graph& graph = rewriter.graph();
  for (size_t carried = std::max<size_t>(graph.node(id).inputs.size(), 2) - 2; carried-- > 0;) {
    Node loop = graph.node(id);
    Graph body = loop.op.GraphAttr("body");
    if (carried >= loop.outputs.size() || loop.outputs[carried] == kNoValue) continue;
    if (ProducerOf(graph, PastIdentities(graph, loop.inputs[carried + 2]), "SequenceEmpty") == nullptr) continue;
    const ValueId appended = AppendedTo(body, carried);
    if (appended == kNoValue) continue;
    const ValueId sequence = loop.outputs[carried];
    const ValueId rows = rewriter.AddValue({});
    loop.outputs.resize(body.outputs.size() - 1, kNoValue);
    loop.inputs.erase(loop.inputs.begin() + carried + 2);
    loop.outputs.erase(loop.outputs.begin() + carried);
    loop.outputs.push_back(rows);
    body.inputs.erase(body.inputs.begin() + carried + 2);
    body.outputs.erase(body.outputs.begin() + carried + 1);
    body.AddOutput(appended);
    loop.op.attributes().Set("body", std::make_shared<const Graph>(RemoveDeadNodes(std::move(body))));
    rewriter.Replace(id, std::move(loop));
    rewriter.Insert({.op = Operation(rewriter.context().ops.Get("SplitToSequence"), {{"keepdims", 0}}),
                     .inputs = {rows},
                     .outputs = {sequence}});
  }
}

// In a straight line, what is read from a sequence can be traced.
void OpenLoopsOverSequences(Rewriter& rewriter) {
  const auto is_sequence = [&](ValueId value) { return rewriter.graph().value(value).abstract.other_type != nullptr; };
  for (NodeId id = 0; id < rewriter.graph().node_count(); ++id) {
    const Node& node = rewriter.graph().node(id);
    if (!node.op.Is(OpTrait::kLoops) || std::ranges::none_of(node.Operands(), is_sequence)) continue;
    for (const Rule* rule : rewriter.context().rules.RulesFor(node.op.name())) {
      if (rule->approximation.empty() && rewriter.Expand(id, rule->name, rule->body)) break;
    }
  }
}

}  // namespace

bool DissolveSequences(RewriteState& state) {
  bool is_needed = false;
  ForEachNode(state.graph(), [&](const Graph&, const Node& node) {
    is_needed |= ReadsSequence(node) && !state.target.Has(node.op.signature());
  });
  if (!is_needed) return false;
  if (!state.inferred()) state.Lower();
  const GraphPass scan = [](Rewriter& rewriter) {
    for (NodeId id = 0; id < rewriter.graph().node_count(); ++id) {
      if (rewriter.graph().node(id).op.Is(OpTrait::kLoops)) ScanInsteadOfAppending(rewriter, id);
    }
  };
  const GraphPass read = [](Rewriter& rewriter) {
    for (NodeId id = 0; id < rewriter.graph().node_count(); ++id) {
      const Node& node = rewriter.graph().node(id);
      if (!ReadsSequence(node)) continue;
      LazyPatch::TryReplace(rewriter, id, "traced", [&](LazyPatch& patch) { return ReadDirectly(patch, node); });
    }
  };
  if (state.Apply(scan)) state.Lower();
  // What one read gives may tell the shape or the position of the next.
  while (state.Apply(read) || state.Apply(OpenLoopsOverSequences)) state.Lower();
  return true;
}

}  // namespace opexpand::inline internal::passes
