#include "opexpand/expander/graph_lowering.h"

#include <algorithm>
#include <map>

#include "opexpand/expander/folding_policy.h"
#include "opexpand/expander/successor.h"
#include "opexpand/infer/promotion.h"
#include "opexpand/ir/interruption.h"
#include "opexpand/ir/order.h"

namespace opexpand::inline internal {
namespace {

using Outcome = Decision::Outcome;

// What leaves a rule nothing to work with: "; the rank of input 0 is unknown after node 'n' (Foo)".
std::string DescribeUnknownInput(const Graph& graph, const Node& node) {
  for (const ValueId input : node.Operands()) {
    const GraphValue& value = graph.value(input);
    if (value.abstract.other_type || (value.abstract.dtype != DType::kUnknown && value.abstract.shape.has_rank())) {
      continue;
    }
    return Format("; the {} of '{}' is unknown {}", value.abstract.dtype == DType::kUnknown ? "dtype" : "rank",
                  value.name,
                  value.producer == kNoNode ? "in the model" : "after " + graph.Describe(graph.node(value.producer)));
  }
  return "";
}

bool IsEmpty(const Tensor& tensor) { return tensor && tensor.bytes().empty(); }

class GraphLowering {
 public:
  GraphLowering(Graph graph, Legaliser& legaliser)
      : work_(RemoveDeadNodes(std::move(graph))),
        uses_(work_.UseCounts()),
        legaliser_(legaliser),
        folding_(work_, uses_, legaliser),
        next_(work_) {}

  Lowered Run(bool is_main) && {
    const NodeId count = work_.node_count();
    for (NodeId id = 0; id < count; ++id) {
      InterruptionCheck::Poll();
      AtNode([&] { return work_.Describe(work_.node(id)); }, [&] { Visit(id); });
      if (legaliser_.in_patch() && !blockers_.empty()) return {.decisions = std::move(decisions_)};
      if (is_main && options().progress) options().progress(id + 1, count);
    }
    if (is_main) MatchDeclaredOutputs();
    Graph graph = std::move(next_).Finish();
    ForgetDeadBlockers(graph);
    return {RemoveDeadNodes(std::move(graph)), std::move(decisions_)};
  }

 private:
  const LowerOptions& options() const { return legaliser_.options(); }
  const ExpanderInfer& infer() const { return legaliser_.context().infer; }

  // References into work_ stay valid as it grows.
  void Visit(NodeId id) {
    const Node& node = work_.node(id);
    if (InlineTakenBranch(node)) return;
    if (!legaliser_.in_patch()) WithContext([&] { return work_.Describe(node); }, [&] { AgreeOnInputTypes(id); });
    InferNode(work_, id, infer());

    std::vector<bool> wanted;
    for (const ValueId output : node.outputs) {
      wanted.push_back(output != kNoValue && (output >= std::ssize(uses_) || uses_[output] > 0));
    }
    const std::optional<std::string> why_illegal = options().legality(work_.CallOf(node));
    if (const auto tensors = folding_.Fold(node, wanted, !why_illegal)) {
      // An empty result is known from its shape alone, which inference may give where the node makes no sense.
      if (why_illegal && !legaliser_.in_patch() && std::ranges::any_of(*tensors, IsEmpty)) {
        RequireValid(node, *legaliser_.Expand(work_.CallOf(node), wanted));
      }
      for (size_t i = 0; i < wanted.size(); ++i) {
        if (wanted[i]) MakeConstant(node.outputs[i], (*tensors)[i]);
      }
      if (why_illegal) Record(node, *why_illegal, {.outcome = Outcome::kFolded});
      legaliser_.Trace([&] { return work_.Describe(node) + " folds"; });
    } else if (why_illegal) {
      Expand(id, wanted, *why_illegal);
    } else {
      Keep(node);
    }
  }

  void MakeConstant(ValueId value, const Tensor& tensor) {
    work_.value(value).abstract = Abstract::Of(tensor);
    next_.ReplaceByConstant(value, tensor);
  }

  // A patch may have found a constant or a size that the op's own inference could not.
  void LearnFromSuccessor(const ValueIds& values) {
    for (const ValueId value : values) {
      if (value != kNoValue) work_.value(value).abstract = next_.graph().value(next_.Map(value)).abstract;
    }
  }

  void Keep(const Node& node) {
    Node kept = node;
    std::vector<Decision> inner;
    for (const auto& [name, attribute] : node.op.attributes()) {
      if (attribute.kind() != AttributeKind::kGraph) continue;
      Lowered body = LowerSubgraph(node, name);
      kept.op.attributes().Set(name, std::make_shared<const Graph>(std::move(body.graph)));
      inner.insert(inner.end(), body.decisions.begin(), body.decisions.end());
    }
    next_.Copy(std::move(kept));
    Adopt(std::move(inner), node);
  }

  Lowered LowerSubgraph(const Node& node, std::string_view attribute) {
    return WithContext([&] { return Format("{} of {}", attribute, work_.Describe(node)); },
                       [&] { return LowerGraph(BindSubgraph(work_.CallOf(node), attribute, infer()), legaliser_); });
  }

  // Before inference, since the other branch need not be valid for these shapes.
  bool InlineTakenBranch(const Node& node) {
    if (node.op.name() != "If") return false;
    const std::optional<Ints> condition = work_.CallOf(node).Input(0).ints();
    if (!condition || condition->size() != 1) return false;
    Lowered branch = LowerSubgraph(node, condition->front() != 0 ? "then_branch" : "else_branch");
    if (!legaliser_.in_patch() || branch.complete()) {
      if (branch.graph.outputs.size() != node.outputs.size() || !branch.graph.inputs.empty()) {
        ThrowInvalid("{}: a branch must have no inputs and {} outputs", work_.Describe(node), node.outputs.size());
      }
      for (const ValueId output : node.outputs) {
        if (output != kNoValue) work_.value(output).abstract = {};
      }
      next_.Splice(branch.graph, node.captures, node.outputs, node, "");
      LearnFromSuccessor(node.outputs);
      Record(node, "its condition is a constant", {.outcome = Outcome::kFolded});
    }
    Adopt(std::move(branch.decisions), node);
    return true;
  }

  void Expand(NodeId id, const std::vector<bool>& wanted, const std::string& why_illegal) {
    const Node& node = work_.node(id);
    legaliser_.Trace([&] { return Format("{} is illegal: {}", work_.Describe(node), why_illegal); });
    const std::shared_ptr<const Expansion> expansion = legaliser_.Expand(work_.CallOf(node), wanted);
    if (expansion->patch) {
      ValueIds results;
      for (size_t i = 0; i < wanted.size(); ++i) {
        if (wanted[i]) results.push_back(node.outputs[i]);
      }
      next_.Splice(*expansion->patch, node.Operands(), results, node, expansion->rules.front());
      LearnFromSuccessor(results);
      Record(node, why_illegal, {.outcome = Outcome::kExpanded, .rules = expansion->rules});
      legaliser_.Trace([&] { return Format("{} expands by {}", work_.Describe(node), Join(expansion->rules)); });
      return;
    }
    if (FoldLatentInputs(node)) return Visit(id);
    if (!legaliser_.in_patch()) RequireValid(node, *expansion);
    const std::string unknown = legaliser_.in_patch() ? "" : DescribeUnknownInput(work_, node);
    Record(node, why_illegal + unknown, {.outcome = Outcome::kBlocked, .attempts = expansion->attempts});
    if (!legaliser_.in_patch()) Keep(node);
  }

  void RequireValid(const Node& node, const Expansion& expansion) const {
    if (expansion.fault) ThrowInvalid("{}: {}", work_.Describe(node), *expansion.fault);
  }

  // A larger model is better than none.
  bool FoldLatentInputs(const Node& node) {
    bool any = false;
    for (const ValueId input : node.Operands()) {
      const Tensor contents = work_.value(input).abstract.constant ? Tensor() : folding_.Force(input);
      if (!contents) continue;
      MakeConstant(input, contents);
      Record(work_.node(work_.value(input).producer), work_.Describe(node) + " needs a constant",
             {.outcome = Outcome::kFolded});
      any = true;
    }
    return any;
  }

  void AgreeOnInputTypes(NodeId id) {
    Node& node = work_.node(id);
    const Call call = work_.CallOf(node);
    const OpSignature& signature = node.op.signature();
    const std::vector<DType> common = CommonInputTypes(call);
    for (size_t i = 0; i < common.size(); ++i) {
      if (!call.Has(i) || call.Input(i).dtype == DType::kUnknown || common[i] == DType::kUnknown) continue;
      if (call.Input(i).dtype != common[i]) {
        if (!options().implicit_casts) {
          ThrowInvalid("{} mixes types; `rewrite --implicit-casts` would cast input {} to {}", call, i, common[i]);
        }
        node.inputs[i] = AddCast(node.inputs[i], common[i], node);
      }
      const Parameter* parameter = signature.InputAt(i);
      if (signature.standard && !node.origin && parameter != nullptr &&
          !signature.TypesOf(parameter->group).contains(common[i])) {
        ThrowInvalid("input {} ('{}') is {}, but must be one of {}", i, parameter->name, common[i],
                     signature.TypesOf(parameter->group));
      }
    }
  }

  // One Cast serves every use of a value as that type.
  ValueId AddCast(ValueId value, DType dtype, const Node& user) {
    const auto [entry, added] = casts_.try_emplace({value, dtype});
    if (!added) return entry->second;
    const std::string label = work_.Label(user);
    const ValueId result = entry->second = work_.AddValue({});
    Visit(work_.AddNode(
        {.op = Operation(legaliser_.context().ops.Get("Cast"), {{"to", dtype}}),
         .inputs = {value},
         .outputs = {result},
         .name = label + "/implicit-cast/Cast",
         .origin = std::make_shared<const Origin>(label, user.op.name(), user.op.name() + "/implicit-cast")}));
    return result;
  }

  void MatchDeclaredOutputs() {
    for (GraphOutput& output : work_.outputs) {
      const GraphValue& value = work_.value(output.value);
      const DType declared = output.declared.dtype;
      if (declared == DType::kUnknown || value.abstract.dtype == DType::kUnknown || declared == value.abstract.dtype) {
        continue;
      }
      if (!options().implicit_casts || value.producer == kNoNode) {
        ThrowInvalid("output '{}' is declared as {}, but is {}", output.name, declared, value.abstract.dtype);
      }
      output.value = AddCast(output.value, declared, work_.node(value.producer));
    }
  }

  void Record(const Node& node, const std::string& why_illegal, Decision decision) {
    decision.node = work_.Label(node);
    decision.op = node.op.name();
    decision.why_illegal = why_illegal;
    Adopt({std::move(decision)}, node);
  }

  // Takes on decisions about `owner`, or about nodes in its subgraphs.
  void Adopt(std::vector<Decision> decisions, const Node& owner) {
    for (Decision& decision : decisions) {
      if (decision.outcome == Outcome::kBlocked) blockers_.emplace_back(decisions_.size(), &owner);
      decisions_.push_back(std::move(decision));
    }
  }

  // A blocked node does no harm once folding has left it unused, as when only its static shape was read.
  void ForgetDeadBlockers(const Graph& graph) {
    if (blockers_.empty()) return;
    const std::vector<bool> live = LiveNodes(graph);
    const auto is_live = [&](ValueId output) {
      const NodeId producer = output == kNoValue ? kNoNode : graph.value(next_.Map(output)).producer;
      return producer != kNoNode && live[producer];
    };
    for (const auto& [index, owner] : blockers_) {
      if (owner->op.effect() == Effect::kOrdered || std::ranges::any_of(owner->outputs, is_live)) continue;
      decisions_[index].outcome = Outcome::kFolded;
      decisions_[index].attempts.clear();
    }
  }

  Graph work_;  // The source, inferred as the walk goes.
  std::vector<int> uses_;
  Legaliser& legaliser_;
  FoldingPolicy folding_;
  Successor next_;
  std::map<std::pair<ValueId, DType>, ValueId> casts_;
  std::vector<Decision> decisions_;
  std::vector<std::pair<size_t, const Node*>> blockers_;  // An index into decisions_, and the node that holds it.
};

}  // namespace

Lowered LowerGraph(Graph graph, Legaliser& legaliser, bool is_main) {
  return GraphLowering(std::move(graph), legaliser).Run(is_main);
}

}  // namespace opexpand::inline internal
