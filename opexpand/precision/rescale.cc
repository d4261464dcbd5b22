#include "opexpand/precision/rescale.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "opexpand/expander/rewriter.h"
#include "opexpand/ir/readers.h"
#include "opexpand/ops/queries.h"
#include "opexpand/ops/scaling.h"

namespace opexpand::inline internal {

namespace {

using enum OpTrait;

// More would leave weights few digits.
constexpr int kMostHalvings = 10;

enum class Law { kLinear, kProduct, kInvariant, kOther };

bool IsData(const Call& call, size_t input) {
  if (!call.Has(input) || call.Input(input).dtype != DType::kFloat32) return false;
  const OpSignature& op = call.op.signature();
  return call.op.Is(kMovesData) || call.op.Is(kCasts) ? input < DataInputCount(call)
                                                      : op.InputAt(input)->group == op.OutputAt(0)->group;
}

Law LawOf(const Call& call) {
  constexpr int64_t kLargeTable = 1 << 20;
  const Operation& op = call.op;
  if (!call.Has(0) || !call.HasOutput(0) || call.Output(0).dtype != DType::kFloat32) return Law::kOther;
  const std::optional<double> degree = DegreeOf(call);
  if (degree == 1 && !op.Is(kGrowsFast)) {
    // It is cheaper to scale the rows that are looked up, and other nodes may read the table too.
    const Tensor& table = call.Input(0).constant;
    return table && table.element_count() > kLargeTable ? Law::kOther : Law::kLinear;
  }
  if (degree == 0 && !op.Is(kGrowsFast) && !call.HasOutput(1) && !call.HasOutput(2)) return Law::kInvariant;
  return op.Is(kAppliesWeights) || op.Is(kMultiplies) || op.Is(kDivides) ? Law::kProduct : Law::kOther;
}

// By value, the power of two that it is divided by.
class Exponents {
 public:
  explicit Exponents(const Evidence& evidence)
      : evidence_(evidence), graph_(evidence.graph), leaders_(graph_.value_count()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    for (const Node& node : graph_.nodes()) JoinAround(node);
    for (ValueId id = 0; id < graph_.value_count(); ++id) {
      if (IsComputed(id) && Seen(id) > kRoomyInFloat16 &&
          Seen(id) > Seen(peaks_.try_emplace(Leader(id), id).first->second))
        peaks_[Leader(id)] = id;
    }
    for (ValueId id = 0; id < graph_.value_count(); ++id) {
      if (IsComputed(id) && (evidence.fills[id].size > 0 || evidence.roles[id].needs_digits() ||
                             Seen(id) > std::ldexp(kRoomyInFloat16, kMostHalvings))) {
        peaks_.erase(Leader(id));
      }
    }
    for (const GraphInput& input : graph_.inputs) NeedAsItIs(input.value);
    for (const GraphOutput& output : graph_.outputs) NeedAsItIs(output.value);
    for (const Node& node : graph_.nodes()) NeedUnscaledAround(node);
  }

  // Even, so that a root of it is exact too.
  int operator[](ValueId id) {
    const auto peak = id == kNoValue || !IsComputed(id) ? peaks_.end() : peaks_.find(Leader(id));
    return peak == peaks_.end() ? 0
                                : 2 * static_cast<int>(std::ceil(std::log2(Seen(peak->second) / kRoomyInFloat16) / 2));
  }

  // The largest value of each stretch.
  const std::map<ValueId, ValueId>& peaks() const { return peaks_; }
  double Seen(ValueId id) const { return evidence_.seen.LargestOf(id).value_or(0); }

 private:
  bool IsComputed(ValueId id) const {
    return graph_.value(id).abstract.dtype == DType::kFloat32 && !graph_.value(id).abstract.constant;
  }

  ValueId Leader(ValueId id) {
    while (leaders_[id] != id) id = leaders_[id] = leaders_[leaders_[id]];
    return id;
  }

  void JoinAround(const Node& node) {
    const Call call = graph_.CallOf(node);
    if (LawOf(call) != Law::kLinear) return;
    const auto join = [&](ValueId id) {
      if (IsComputed(id)) leaders_[Leader(id)] = Leader(node.outputs[0]);
    };
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (IsData(call, i)) join(node.inputs[i]);
    }
    std::ranges::for_each(Present(node.outputs), join);
  }

  void NeedAsItIs(ValueId id) {
    if (id != kNoValue && Seen(id) > kRoomyInFloat16) peaks_.erase(Leader(id));
  }

  void NeedUnscaledAround(const Node& node) {
    const Law law = LawOf(graph_.CallOf(node));
    if (law == Law::kLinear || law == Law::kProduct || node.op.Is(kReadsOnlyShape)) return;
    const ValueIds operands = node.Operands();
    for (size_t i = law == Law::kInvariant ? 1 : 0; i < operands.size(); ++i) NeedAsItIs(operands[i]);
    for (const ValueId output : node.outputs) NeedAsItIs(output);
  }

  const Evidence& evidence_;
  const Graph& graph_;
  ValueIds leaders_;
  std::map<ValueId, ValueId> peaks_;  // By leader.
};

// The old values keep their meaning. Each is computed from its scaled twin, for those that still read it.
class Rescaler {
 public:
  Rescaler(const Graph& graph, Exponents& exponents, const Context& context)
      : source_(graph), exponents_(exponents), rewriter_(graph, context) {}

  Graph Run() && {
    for (NodeId id = 0; id < source_.node_count(); ++id) Rescale(id);
    return std::move(rewriter_).Finish();
  }

 private:
  ValueId AddTwin(ValueId id, int exponent, Abstract abstract) {
    const std::string& name = source_.value(id).name;
    return twins_[{id, exponent}] = rewriter_.AddValue(
               {.name = name.empty() ? "" : Format("{}/scaled{}", name, exponent), .abstract = std::move(abstract)});
  }

  void Multiply(ValueId from, int exponent, ValueId to, const std::string& label) {
    const ValueId factor = rewriter_.AddConstant(Tensor::FromDoubles(DType::kFloat32, {}, {std::ldexp(1, exponent)}));
    rewriter_.Insert({.op = Operation(rewriter_.context().ops.Get("Mul")),
                      .inputs = {from, factor},
                      .outputs = {to},
                      .name = Format("{}/times{:g}", label, std::ldexp(1, exponent)),
                      .origin = std::make_shared<const Origin>(label, "Mul", "Mul/rescale")});
  }

  // The value, divided by that power of two.
  ValueId At(ValueId id, int exponent) {
    if (exponent == 0) return id;
    if (const auto twin = twins_.find({id, exponent}); twin != twins_.end()) return twin->second;
    const GraphValue& value = source_.value(id);
    if (const Tensor& constant = value.abstract.constant) {
      Tensor scaled = Tensor::Allocate(DType::kFloat32, constant.sizes());
      std::transform(constant.data<float>(), constant.data<float>() + constant.element_count(),
                     scaled.mutable_data<float>(),
                     [factor = std::ldexp(1.0F, -exponent)](float number) { return number * factor; });
      return AddTwin(id, exponent, Abstract::Of(std::move(scaled)));
    }
    const int from = homes_.contains(id) ? homes_[id] : 0;
    const ValueId twin = AddTwin(id, exponent, value.abstract);
    Multiply(from == 0 ? id : twins_.at({id, from}), from - exponent, twin, value.name);
    return twin;
  }

  // Returns the exponent of the result.
  int RescaleProduct(Node& node) {
    const int wanted = exponents_[node.outputs[0]];
    const int sign = node.op.Is(kDivides) ? -1 : 1;
    int first = exponents_[node.inputs[0]];
    int second = exponents_[node.inputs[1]];
    const int missing = wanted - first - sign * second;
    const auto is_constant = [&](size_t i) { return bool{source_.value(node.inputs[i]).abstract.constant}; };
    if (is_constant(1)) {
      second += sign * missing;
    } else if (is_constant(0)) {
      first += missing;
    } else if (missing > 0) {
      (sign < 0 || exponents_.Seen(node.inputs[0]) >= exponents_.Seen(node.inputs[1]) ? first : second) += missing;
    }
    const int result = first + sign * second;
    node.inputs[0] = At(node.inputs[0], first);
    node.inputs[1] = At(node.inputs[1], second);
    if (node.inputs.size() > 2 && node.inputs[2] != kNoValue) node.inputs[2] = At(node.inputs[2], result);
    return result;
  }

  void Rescale(NodeId id) {
    Node node = source_.node(id);
    const Call call = source_.CallOf(source_.node(id));
    const Law law = LawOf(call);
    int result = 0;
    if (law == Law::kLinear) {
      result = exponents_[node.outputs[0]];
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (IsData(call, i)) node.inputs[i] = At(node.inputs[i], result);
      }
    } else if (law == Law::kProduct) {
      result = RescaleProduct(node);
    } else if (law == Law::kInvariant || node.op.Is(kReadsOnlyShape)) {
      const int exponent = exponents_[node.inputs[0]];
      node.inputs[0] = At(node.inputs[0], exponent);
      if (node.op.HasAttr("epsilon"))
        node.op.attributes().Set("epsilon", std::ldexp(node.op.Float("epsilon"), -2 * exponent));
    }
    if (node.inputs == source_.node(id).inputs) return;
    const ValueIds results = node.outputs;
    for (ValueId& output : node.outputs) {
      if (result == 0 || output == kNoValue || source_.value(output).abstract.dtype != DType::kFloat32) continue;
      homes_[output] = result;
      output = AddTwin(output, result, source_.value(output).abstract);
    }
    rewriter_.Replace(id, node);
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i] != node.outputs[i]) Multiply(node.outputs[i], result, results[i], source_.value(results[i]).name);
    }
  }

  const Graph& source_;
  Exponents& exponents_;
  Rewriter rewriter_;
  std::map<std::pair<ValueId, int>, ValueId> twins_;
  std::map<ValueId, int> homes_;  // The exponent at which a value is computed, unless that is 0.
};

}  // namespace

std::optional<Rescaled> RescaleLargeValues(const Evidence& evidence, const Context& context) {
  Exponents exponents(evidence);
  if (exponents.peaks().empty()) return std::nullopt;
  Rescaled rescaled = {Rescaler(evidence.graph, exponents, context).Run()};
  for (const auto& [leader, peak] : exponents.peaks()) {
    rescaled.stretches.push_back(Format("'{}' reaches {:.0f}, so it is carried at 1/{} of its size",
                                        evidence.graph.value(peak).name, exponents.Seen(peak), 1 << exponents[peak]));
  }
  return rescaled;
}

}  // namespace opexpand::inline internal
