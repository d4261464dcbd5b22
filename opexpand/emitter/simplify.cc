#include "opexpand/emitter/simplify.h"

#include <algorithm>

#include "opexpand/infer/promotion.h"

namespace opexpand::inline internal {
namespace {

bool IsScalar(const Abstract& abstract, double number) {
  return abstract.constant && IsCompute(abstract.dtype) && abstract.constant.element_count() == 1 &&
         abstract.constant.DoubleAt(0) == number;
}

bool AllInts(const Abstract& abstract, int64_t number) {
  const std::optional<Ints> ints = abstract.ints();
  return ints && std::ranges::all_of(*ints, [number](int64_t each) { return each == number; });
}

// The input that `neutral` leaves as it is. A one-element constant can change a shape only by raising its rank.
std::optional<size_t> BesideNeutral(const Call& call, double neutral, bool commutes) {
  for (size_t kept = 0; kept < (commutes ? 2 : 1); ++kept) {
    const Abstract& other = call.Input(1 - kept);
    const Shape& shape = call.Input(kept).shape;
    if (IsScalar(other, neutral) && other.constant.rank() <= (shape.has_rank() ? shape.rank() : 0)) return kept;
  }
  return std::nullopt;
}

std::optional<Ints> PermutationOf(const Node& transpose, const Graph& graph) {
  if (transpose.op.HasAttr("perm")) return transpose.op.IntList("perm");
  const Shape& shape = graph.value(transpose.inputs[0]).abstract.shape;
  if (!shape.has_rank()) return std::nullopt;
  Ints reversed = AxisRange(0, shape.rank());
  std::ranges::reverse(reversed);
  return reversed;
}

// Whether every value of `from` is also one of `to`.
bool Holds(DType to, DType from) {
  if (!IsCompute(to) || !IsCompute(from)) return false;
  if (IsInteger(from) && IsFloat(to)) return to != DType::kBFloat16 && 2 * BitWidth(from) <= BitWidth(to);
  return Promote(to, from) == to;
}

}  // namespace

Tensor KnownContents(const Abstract& abstract) {
  if (abstract.constant) return abstract.constant;
  const std::optional<Ints> ints = abstract.ints();
  return ints && !ints->empty() ? Tensor::FromInts(abstract.dtype, abstract.shape.sizes(), *ints)
         : ints                 ? Tensor::Allocate(abstract.dtype, abstract.shape.sizes())
                                : Tensor();
}

std::optional<size_t> PassedInput(const Call& call) {
  if (call.outputs.size() != 1 || !call.Has(0) || !call.HasOutput(0)) return std::nullopt;
  const std::string& name = call.op.name();
  const Abstract& input = call.Input(0);
  const Abstract& output = call.Output(0);
  const auto first_if = [](bool passes) { return passes ? std::optional<size_t>(0) : std::nullopt; };
  using enum OpTrait;
  if (call.op.Is(kIdentity)) return 0;
  if (const std::optional<double> neutral = call.op.traits().neutral; neutral && call.Has(1)) {
    return BesideNeutral(call, *neutral, call.op.Is(kCommutative));
  }
  if (call.op.Is(kCasts)) return first_if(input.dtype == output.dtype && input.dtype != DType::kUnknown);
  if (call.op.Is(kKeepsSoleOperand) && !call.op.Is(kReduces)) return first_if(call.inputs.size() == 1);
  if (name == "Transpose") return first_if(call.op.HasAttr("perm") && std::ranges::is_sorted(call.op.IntList("perm")));
  if (name == "Pad") return first_if(AllInts(call.Input(1), 0));
  const bool forward_slice = name == "Slice" && (!call.Has(4) || AllInts(call.Input(4), 1));
  const bool shape_decides = forward_slice || call.op.Is(kOnlyReshapes) || call.op.Is(kOnlyRepeats);
  return first_if(shape_decides && ProvablyEqual(input.shape, output.shape));
}

std::optional<Node> SkippingProducer(const Node& node, const Graph& graph) {
  if (node.inputs.empty() || node.inputs[0] == kNoValue) return std::nullopt;
  const GraphValue& between = graph.value(node.inputs[0]);
  if (between.producer == kNoNode) return std::nullopt;
  const Node& producer = graph.node(between.producer);
  const auto skipping = [&] {
    Node shorter = node;
    shorter.inputs[0] = producer.inputs[0];
    return shorter;
  };

  if (producer.op.Is(OpTrait::kOnlyReshapes) && node.op.name() == "Reshape") {
    // Without allowzero, a 0 copies a size of the value in between.
    const auto& sizes = graph.value(node.inputs[1]).abstract.elements;
    const bool never_zero = sizes && std::ranges::none_of(*sizes, [](const Dim& size) { return size.MayBe(0); });
    if (!node.op.Flag("allowzero") && !never_zero) return std::nullopt;
    Node shorter = skipping();
    shorter.op.attributes().Erase("zeros_agree");
    return shorter;
  } else if (producer.op.Is(OpTrait::kCasts) && node.op.Is(OpTrait::kCasts)) {
    const DType source = graph.value(producer.inputs[0]).abstract.dtype;
    if (Holds(between.abstract.dtype, source) && IsCompute(node.op.DTypeAttr("to"))) return skipping();
  } else if (node.op.name() == "Transpose" && producer.op.name() == node.op.name()) {
    const std::optional<Ints> first = PermutationOf(producer, graph);
    std::optional<Ints> second = PermutationOf(node, graph);
    if (!first || !second || first->size() != second->size()) return std::nullopt;
    for (int64_t& axis : *second) axis = (*first)[NormalizeAxis(axis, std::ssize(*first))];
    Node shorter = skipping();
    shorter.op.attributes().Set("perm", *second);
    return shorter;
  }
  return std::nullopt;
}

}  // namespace opexpand::inline internal
