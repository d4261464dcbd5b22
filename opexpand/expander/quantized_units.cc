#include "opexpand/expander/quantized_units.h"

#include <algorithm>
#include <map>
#include <set>

#include "opexpand/ir/error.h"
#include "opexpand/ir/order.h"

namespace opexpand {
namespace {

constexpr std::string_view kQuantize = "QuantizeLinear";
constexpr std::string_view kDequantize = "DequantizeLinear";

// Ops whose output holds elements of their first input, and nothing else.
bool IsMovement(const Node& node) {
  static const std::set<std::string_view> kOps = {"DepthToSpace", "Expand",    "Flatten",      "Gather",
                                                  "Reshape",      "Slice",     "SpaceToDepth", "Squeeze",
                                                  "Tile",         "Transpose", "Unsqueeze"};
  return kOps.contains(node.op.name());
}

const Node* ProducerOf(const Graph& graph, ValueId value, std::string_view op) {
  const NodeId id = graph.value(value).producer;
  return id != kNoNode && graph.node(id).op.name() == op ? &graph.node(id) : nullptr;
}

bool HasZeroPoint(const Node& node) { return node.inputs.size() > 2 && node.inputs[2] != kNoValue; }

bool IsPerTensor(const Graph& graph, const Node& node) {
  return graph.value(node.inputs[1]).abstract.shape.element_count().Is(1);
}

// For each value, the nodes that read it. kNoNode stands for the graph's outputs.
std::vector<std::vector<NodeId>> Readers(const Graph& graph) {
  std::vector<std::vector<NodeId>> readers(graph.values().size());
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    for (const ValueId operand : graph.node(id).Operands()) readers[operand].push_back(id);
  }
  for (const GraphOutput& output : graph.outputs) readers[output.value].push_back(kNoNode);
  return readers;
}

ValueId AddShifted(Graph& graph, const Tensor& unsigned_bytes) {
  Tensor shifted = Tensor::Allocate(DType::kInt8, unsigned_bytes.sizes());
  std::ranges::transform(unsigned_bytes.bytes(), shifted.mutable_data<std::byte>(),
                         [](std::byte code) { return code ^ std::byte{0x80}; });
  return graph.AddConstant(std::move(shifted));
}

// The node with an int8 zero point; nullopt if its own is not a constant.
std::optional<Node> WithSignedZeroPoint(Graph& graph, Node node) {
  constexpr int64_t kMostZeroPoints = int64_t{1} << 24;
  const Shape& scale = graph.value(node.inputs[1]).abstract.shape;
  const bool can_spell_zeros = scale.is_static() && scale.element_count().max() <= kMostZeroPoints;
  if (HasZeroPoint(node) ? !graph.value(node.inputs[2]).abstract.constant : !can_spell_zeros) return std::nullopt;
  const Tensor zero = HasZeroPoint(node) ? graph.value(node.inputs[2]).abstract.constant
                                         : Tensor::FromInts(DType::kUInt8, scale.sizes(), {0});
  node.name = graph.Label(node);  // It may have been known by its output, which is replaced.
  node.inputs = {node.inputs[0], node.inputs[1], AddShifted(graph, zero)};
  if (node.op.name() == kQuantize) node.op.attributes().Erase("output_dtype");
  return node;
}

// Shifts one uint8 value, with the QuantizeLinear that makes it and the DequantizeLinears that read it, or else none.
void TryShift(Graph& graph, ValueId codes, const std::vector<NodeId>& readers, const Legality& legality,
              bool lacks_uint8) {
  const auto dequantizes = [&](NodeId id) {
    return id != kNoNode && graph.node(id).op.name() == kDequantize && graph.node(id).inputs[0] == codes;
  };
  const auto illegal = [&](NodeId id) { return legality(graph.CallOf(graph.node(id))).has_value(); };
  const GraphValue& value = graph.value(codes);
  std::vector<NodeId> members = readers;
  if (ProducerOf(graph, codes, kQuantize) != nullptr) members.push_back(value.producer);
  if (!value.abstract.constant && members.size() == readers.size()) return;
  if (!std::ranges::all_of(readers, dequantizes) || std::ranges::none_of(members, illegal)) return;

  const ValueId shifted = value.abstract.constant
                              ? AddShifted(graph, value.abstract.constant)
                              : graph.AddValue({.abstract = {.dtype = DType::kInt8, .shape = value.abstract.shape},
                                                .producer = value.producer});
  std::vector<Node> changed;
  for (const NodeId id : members) {
    std::optional<Node> node = WithSignedZeroPoint(graph, graph.node(id));
    if (!node) return;
    (node->op.name() == kQuantize ? node->outputs : node->inputs)[0] = shifted;
    // Without uint8, even the arithmetic that an illegal node becomes needs the shift.
    if (!lacks_uint8 && legality(graph.CallOf(*node))) return;
    changed.push_back(*std::move(node));
  }
  for (size_t i = 0; i < members.size(); ++i) graph.node(members[i]) = std::move(changed[i]);
}

bool CastsToFloat(DType dtype, const OpRegistry& ops, const Legality& legality) {
  const Abstract input{.dtype = dtype, .shape = Shape::Scalar()};
  const Abstract output{.dtype = DType::kFloat32, .shape = Shape::Scalar()};
  return !legality({Operation(ops.Get("Cast"), {{"to", output.dtype}}), {&input}, {}, {&output}});
}

// Adds nodes at the end of the graph, which is sorted afterwards.
class UnitRestorer {
 public:
  UnitRestorer(Graph& graph, const Context& context, const Legality& legality)
      : graph_(graph), context_(context), legality_(legality), readers_(Readers(graph)) {}

  void Run() {
    const NodeId count = graph_.node_count();
    const auto inserted = [&](NodeId id) { return graph_.node(id).origin && IsMovement(graph_.node(id)); };
    for (NodeId id = 0; id < count; ++id) {
      if (inserted(id)) FollowDequantize(id);
    }
    for (NodeId id = count - 1; id >= 0; --id) {
      if (inserted(id)) PrecedeQuantize(id);
    }
  }

 private:
  // Values that came off a grid go back onto it unchanged.
  void FollowDequantize(NodeId id) {
    Node& node = graph_.node(id);
    const Node* dequantize = ProducerOf(graph_, node.inputs[0], kDequantize);
    if (dequantize == nullptr || MoveIntoWeights(id, *dequantize)) return;
    const bool is_unit = SoleQuantizer(node.outputs[0]) != nullptr;
    if (is_unit || !IsPerTensor(graph_, *dequantize)) return;
    const ValueId result = node.outputs[0];
    const ValueId moved = graph_.AddValue({.abstract = graph_.value(result).abstract, .producer = id});
    if (AddRoundTrip(moved, result, *dequantize, graph_.value(dequantize->inputs[0]).abstract.dtype, node)) {
      node.outputs[0] = moved;
    }
  }

  // Quantising twice on one grid is quantising once.
  void PrecedeQuantize(NodeId id) {
    Node& node = graph_.node(id);
    const Node* quantize = SoleQuantizer(node.outputs[0]);
    if (quantize == nullptr || !IsPerTensor(graph_, *quantize) ||
        ProducerOf(graph_, node.inputs[0], kDequantize) != nullptr) {
      return;
    }
    const ValueId source = node.inputs[0];
    const ValueId snapped = graph_.AddValue({.abstract = graph_.value(source).abstract.type()});
    if (!AddRoundTrip(source, snapped, *quantize, graph_.value(quantize->outputs[0]).abstract.dtype, node)) return;
    node.inputs[0] = snapped;
    std::ranges::replace(readers_[source], id, graph_.node_count() - 2);
  }

  bool MoveIntoWeights(NodeId id, const Node& dequantize) {
    Node& node = graph_.node(id);
    Call call = graph_.CallOf(node);
    call.inputs[0] = &graph_.value(dequantize.inputs[0]).abstract;
    const Abstract result = {.dtype = call.Input(0).dtype, .shape = call.Output(0).shape};
    call.outputs[0] = &result;
    const bool per_tensor = IsPerTensor(graph_, dequantize);
    const bool keeps_axis =
        node.op.name() == "Transpose" && node.op.HasAttr("perm") && !dequantize.op.Flag("block_size");
    const bool grows = result.shape.element_count().max() > call.Input(0).shape.element_count().max();
    if (grows || (!per_tensor && !keeps_axis) || !context_.evaluate ||
        !std::ranges::all_of(call.inputs, [](const Abstract* input) { return input == nullptr || input->constant; })) {
      return false;
    }
    const auto moved = context_.evaluate(call);
    if (!moved) return false;
    Node replacement{dequantize.op, dequantize.inputs, {}, node.outputs, node.name, node.origin};
    replacement.inputs[0] = graph_.AddConstant(moved->front());
    if (!per_tensor) {
      const Ints& order = node.op.IntList("perm");
      replacement.op.attributes().Set(
          "axis",
          std::ranges::find(order, NormalizeAxis(dequantize.op.Int("axis"), std::ssize(order))) - order.begin());
    }
    if (legality_(graph_.CallOf(replacement))) return false;
    node = std::move(replacement);
    return true;
  }

  const Node* SoleQuantizer(ValueId value) const {
    if (value >= std::ssize(readers_) || readers_[value].size() != 1 || readers_[value][0] == kNoNode) return nullptr;
    const Node& reader = graph_.node(readers_[value][0]);
    return reader.op.name() == kQuantize && reader.inputs[0] == value ? &reader : nullptr;
  }

  // to = DequantizeLinear(QuantizeLinear(from)), with the scale and zero point of `grid`. False if that is illegal.
  bool AddRoundTrip(ValueId from, ValueId to, const Node& grid, DType dtype, const Node& cause) {
    const bool exact = graph_.value(grid.inputs[1]).abstract.dtype == DType::kFloat32 &&
                       graph_.value(to).abstract.dtype == DType::kFloat32;
    if (!exact || !IsInteger(dtype) || BitWidth(dtype) > 16) return false;
    const ValueId zero = HasZeroPoint(grid) ? grid.inputs[2] : graph_.AddConstant(Tensor::FromInts(dtype, {}, {0}));
    const ValueId codes = graph_.AddValue({.abstract = {.dtype = dtype, .shape = graph_.value(to).abstract.shape}});
    const auto make = [&](std::string_view op, ValueId input, ValueId output) {
      return Node{Operation(context_.ops.Get(op)),
                  {input, grid.inputs[1], zero},
                  {},
                  {output},
                  Format("{}/{}", cause.name, op),
                  cause.origin};
    };
    Node quantize = make(kQuantize, from, codes);
    Node dequantize = make(kDequantize, codes, to);
    if (legality_(graph_.CallOf(quantize)) || legality_(graph_.CallOf(dequantize))) return false;
    graph_.AddNode(std::move(quantize));
    graph_.AddNode(std::move(dequantize));
    return true;
  }

  Graph& graph_;
  const Context& context_;
  const Legality& legality_;
  std::vector<std::vector<NodeId>> readers_;
};

std::string FirstFew(const std::set<std::string>& labels) {
  constexpr size_t kShown = 5;
  Strings shown;
  for (auto label = labels.begin(); label != labels.end() && shown.size() < kShown; ++label) {
    shown.push_back(Format("'{}'", *label));
  }
  return labels.size() > kShown ? Format("{} and {} more", Join(shown), labels.size() - kShown) : Join(shown);
}

}  // namespace

bool IsQuantized(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) { return node.op.name() == kDequantize; });
}

Graph PreferSignedBytes(Graph graph, const OpRegistry& ops, const Legality& legality) {
  const bool lacks_uint8 = !CastsToFloat(DType::kUInt8, ops, legality) && CastsToFloat(DType::kInt8, ops, legality);
  const std::vector<std::vector<NodeId>> readers = Readers(graph);
  for (ValueId value = 0; value < std::ssize(readers); ++value) {
    if (graph.value(value).abstract.dtype == DType::kUInt8) {
      TryShift(graph, value, readers[value], legality, lacks_uint8);
    }
  }
  return RemoveDeadNodes(std::move(graph));
}

Graph RestoreUnits(Graph graph, const Context& context, const Legality& legality) {
  UnitRestorer(graph, context, legality).Run();
  return RemoveDeadNodes(SortTopologically(std::move(graph)));
}

Strings QuantizationWarnings(const Graph& result, const std::vector<Decision>& decisions) {
  std::set<std::string> in_floats;
  for (const Decision& decision : decisions) {
    const auto is_arithmetic = [](const std::string& rule) { return rule.ends_with("uantizeLinear/arithmetic"); };
    const bool folded = decision.outcome == Decision::Outcome::kFolded && decision.op == kDequantize;
    if (folded || std::ranges::any_of(decision.rules, is_arithmetic)) in_floats.insert(decision.node);
  }
  // A unit is broken if a rule's last op feeds a QuantizeLinear, and reads another op of that rule in floats.
  std::set<std::string> broken;
  for (const Node& node : result.nodes()) {
    const NodeId last = node.op.name() == kQuantize ? result.value(node.inputs[0]).producer : kNoNode;
    if (last == kNoNode || !result.node(last).origin) continue;
    const std::string& source = result.node(last).origin->node;
    for (const ValueId operand : result.node(last).Operands()) {
      const NodeId inner = result.value(operand).producer;
      if (inner == kNoNode || !IsFloat(result.value(operand).abstract.dtype) ||
          result.node(inner).op.name() == kDequantize) {
        continue;
      }
      if (result.node(inner).origin && result.node(inner).origin->node == source) broken.insert(source);
    }
  }
  Strings warnings;
  if (!in_floats.empty()) warnings.push_back("quantisation became float arithmetic at " + FirstFew(in_floats));
  if (!broken.empty()) {
    warnings.push_back("a quantised unit became several ops, with floats between them, at " + FirstFew(broken));
  }
  return warnings;
}

}  // namespace opexpand
