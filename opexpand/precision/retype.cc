#include "opexpand/precision/retype.h"

#include <algorithm>
#include <cmath>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/expander/fold.h"
#include "opexpand/expander/rewriter.h"
#include "opexpand/ir/error.h"
#include "opexpand/ops/queries.h"
#include "opexpand/target/replaced_types.h"

namespace opexpand::inline internal {
namespace {

// For each value, whether it serves only as inputs that are clamped, such as the ends of a Slice. One that is out of
// range then means the same when saturated.
std::vector<bool> ClampedValues(const Graph& graph) {
  std::vector<bool> clamped(graph.values().size(), true);
  for (const GraphOutput& output : graph.outputs) clamped[output.value] = false;
  const auto is_clamped = [&](ValueId value) { return value == kNoValue || clamped[value]; };
  for (NodeId id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.node(id);
    const bool hands_on = node.op.Is(OpTrait::kMovesData) && std::ranges::all_of(node.outputs, is_clamped);
    const size_t handed_on = hands_on ? DataInputCount(graph.CallOf(node)) : 0;
    for (size_t i = handed_on; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != kNoValue && std::ranges::count(node.op.traits().clamped_inputs, i) == 0) {
        clamped[node.inputs[i]] = false;
      }
    }
    for (const ValueId capture : node.captures) clamped[capture] = false;
  }
  return clamped;
}

TypeMap WithoutFloats(TypeMap types) {
  std::erase_if(types, [](const auto& entry) { return IsFloat(entry.first); });
  return types;
}

// Gives each node new values in its new types. The old ones stay beside them until the end, to be asked.
class Converter {
 public:
  // Without a plan, all nodes are converted.
  Converter(Graph graph, const TypeMap& types, const PrecisionPlan* plan, const Context& context)
      : rewriter_(std::move(graph), context), types_(types), plan_(plan), homes_(graph_.values().size(), kNoValue) {}

  // Inputs and outputs change as `interface` says. The captures have these types, and the first `kept_inputs` inputs
  // keep theirs.
  Graph Run(const TypeMap& interface, const std::vector<DType>& captured = {}, size_t kept_inputs = 0) && {
    const auto outer = [&](ValueId value, DType dtype) {
      return plan_ != nullptr && plan_->stays[value] ? dtype : Mapped(dtype, interface);
    };
    std::vector<GraphInput> inputs;
    for (const auto& [value, fallback] : graph_.inputs) {
      const DType dtype = inputs.size() < kept_inputs ? TypeOf(value) : outer(value, TypeOf(value));
      inputs.push_back({Adopt(value, dtype), fallback ? Converted(fallback, dtype, value) : fallback});
    }
    ValueIds captures;
    for (const ValueId capture : graph_.captures) captures.push_back(Adopt(capture, captured[captures.size()]));
    for (NodeId id = 0, count = graph_.node_count(); id < count; ++id) Convert(id);
    std::vector<GraphOutput> outputs = graph_.outputs;
    for (GraphOutput& output : outputs) {
      output.declared.dtype = outer(output.value, output.declared.dtype);
      output.value = As(output.value, outer(output.value, TypeOf(output.value)));
    }
    rewriter_.SetInterface(std::move(inputs), std::move(captures), std::move(outputs));
    return std::move(rewriter_).Finish();
  }

 private:
  DType TypeOf(ValueId value) const { return graph_.value(value).abstract.dtype; }

  GraphValue Retyped(ValueId value, DType dtype) const {
    GraphValue retyped = graph_.value(value);
    retyped.producer = kNoNode;
    if (dtype == retyped.abstract.dtype) return retyped;
    retyped.abstract = {.dtype = dtype, .shape = retyped.abstract.shape};
    if (retyped.declared) retyped.declared = std::make_shared<const Abstract>(dtype, retyped.declared->shape);
    return retyped;
  }

  ValueId Adopt(ValueId value, DType dtype) { return homes_[value] = rewriter_.AddValue(Retyped(value, dtype)); }

  // With a `limit`, larger finite floats become that.
  Tensor Converted(const Tensor& tensor, DType dtype, ValueId value, double limit = 0) const {
    if (tensor.dtype() == dtype) return tensor;
    const Fit fit = IsFloat(dtype) ? FitOf(tensor, dtype) : Fit();
    if (limit > 0 && fit.largest_excess > 0) {
      std::vector<double> numbers = tensor.ToDoubles();
      for (double& number : numbers) {
        if (std::isfinite(number) && std::abs(number) > LargestValue(dtype)) number = std::copysign(limit, number);
      }
      return Tensor::FromDoubles(dtype, tensor.sizes(), numbers);
    }
    if (fit.vanishes) ThrowUnsupported("the constant '{}' is too small for {}", graph_.value(value).name, dtype);
    const double lowest = LowestValue(dtype);
    const double largest = LargestValue(dtype);
    const bool narrows = IsFloat(dtype) ? fit.largest_excess > 0 : largest < LargestValue(tensor.dtype());
    for (int64_t i = 0, count = narrows ? tensor.element_count() : 0; i < count; ++i) {
      const double number = tensor.DoubleAt(i);
      if (!std::isfinite(number) || (number >= lowest && number <= largest)) continue;
      if (IsInteger(dtype) && clamped_[value]) {
        return Tensor::FromDoubles(dtype, tensor.sizes(), tensor.ToDoubles());
      }
      ThrowUnsupported("the constant '{}' holds {}, which does not fit {}", graph_.value(value).name,
                       IsFloat(dtype) ? Format("{:g}", number) : Format("{}", tensor.IntAt(i)), dtype);
    }
    const Operation cast(context_.ops.Get("Cast"), {{"to", dtype}});
    const Abstract input = Abstract::Of(tensor);
    const Abstract output{.dtype = dtype, .shape = input.shape};
    const auto computed = FoldCall({cast, {&input}, {}, {&output}}, context_.evaluate);
    if (!computed) ThrowUnsupported("no kernel converts {} to {}", tensor.dtype(), dtype);
    return computed->front();
  }

  bool Fits(ValueId constant) const {
    const DType narrow = Mapped(TypeOf(constant), types_);
    return IsFloat(narrow) && narrow != TypeOf(constant) &&
           FitOf(graph_.value(constant).abstract.constant, narrow).fits();
  }

  // Weights are halved even where their node keeps its type.
  bool IsStoredNarrow(ValueId constant) const {
    constexpr int64_t kLeastWeights = 1 << 14;
    return plan_ != nullptr && !plan_->unrounded[constant] &&
           graph_.value(constant).abstract.constant.element_count() >= kLeastWeights && Fits(constant);
  }

  // A limit should hold back nothing.
  double Saturation(NodeId id, const Call& call, DType dtype) const {
    if (plan_ == nullptr || !plan_->saturates[id] || !IsFloat(dtype)) return 0;
    return IsLimit(call) ? LargestValue(dtype) : FiniteMaskFill(dtype);
  }

  // The value in that type. One constant or Cast serves all its uses.
  ValueId As(ValueId value, DType dtype, double limit = 0) {
    ValueId home = homes_[value];
    if (home != kNoValue && (dtype == DType::kUnknown || graph_.value(home).abstract.dtype == dtype)) return home;
    const auto [entry, added] = twins_.try_emplace({value, dtype, limit});
    if (!added) return entry->second;
    const GraphValue& before = graph_.value(value);
    if (before.abstract.constant && dtype == TypeOf(value) && IsStoredNarrow(value)) {
      home = As(value, Mapped(dtype, types_));
    } else if (before.abstract.constant) {
      GraphValue constant = Retyped(value, dtype);
      constant.abstract = Abstract::Of(Converted(before.abstract.constant, dtype, value, limit));
      return entry->second = rewriter_.AddValue(std::move(constant));
    }
    const std::string name = before.name.empty() ? "" : Format("{}/{}", before.name, dtype);
    entry->second = rewriter_.AddValue({.name = name});
    rewriter_.Infer(rewriter_.Insert({.op = Operation(context_.ops.Get("Cast"), {{"to", dtype}}),
                                      .inputs = {home},
                                      .outputs = {entry->second},
                                      .name = name,
                                      .origin = std::make_shared<const Origin>(before.name, "Cast", "Cast/convert")}));
    return entry->second;
  }

  // The value in the type that it has at hand, which takes no Cast.
  ValueId AsItIs(ValueId value) {
    if (homes_[value] != kNoValue) return homes_[value];
    return As(value, IsStoredNarrow(value) ? Mapped(TypeOf(value), types_) : TypeOf(value));
  }

  void ConvertAttributes(NodeId id, const TypeMap& types, Node& after) const {
    const Node& before = graph_.node(id);
    std::vector<DType> captured;
    for (const ValueId capture : after.captures) captured.push_back(graph_.value(capture).abstract.dtype);
    for (const auto& [name, attribute] : before.op.attributes()) {
      Attributes& attributes = after.op.attributes();
      if (attribute.kind() == AttributeKind::kGraph) {
        Graph body = Converter(before.op.GraphAttr(name), types_,
                               plan_ != nullptr ? &plan_->subgraphs.at({id, name}) : nullptr, context_)
                         .Run(types, captured, IsStandard(before.op, OpTrait::kLoops) ? 1 : 0);
        attributes.Set(name, std::make_shared<const Graph>(std::move(body)));
      } else if (types.empty()) {
        continue;
      } else if (const auto* tensor = attribute.As<Tensor>(); tensor != nullptr && name == "value") {
        const DType dtype = Mapped(tensor->dtype(), types);
        attributes.Set(name,
                       Converted(*tensor, dtype, before.outputs[0], Saturation(id, graph_.CallOf(before), dtype)));
      } else if (name == "to" || name == "dtype" || name == "output_dtype" || name == "output_datatype") {
        attributes.Set(name, Mapped(before.op.DTypeAttr(name), types));
      }
    }
  }

  void Convert(NodeId id) {
    const Node& before = graph_.node(id);
    // Its uses make an initializer of it, in the type that each needs.
    if (before.op.Is(OpTrait::kHoldsConstant) && graph_.value(before.outputs[0]).abstract.constant) return;
    const Call call = graph_.CallOf(before);
    const bool is_cast = before.op.Is(OpTrait::kCasts);
    const bool is_kept = plan_ != nullptr && !plan_->why_kept[id].empty();
    const TypeMap& types = is_kept ? integer_types_ : types_;
    Node after = before;
    for (size_t i = 0; i < after.inputs.size(); ++i) {
      if (!call.Has(i)) continue;
      const DType dtype = ReplacedType(call, true, i, types);
      const bool takes_any =
          (is_cast && !call.Input(i).constant) || (plan_ != nullptr && call.op.Is(OpTrait::kReadsOnlyShape));
      after.inputs[i] = takes_any ? AsItIs(before.inputs[i]) : As(before.inputs[i], dtype, Saturation(id, call, dtype));
    }
    for (ValueId& capture : after.captures) capture = AsItIs(capture);
    ConvertAttributes(id, KeepsItsTypes(call, types) ? TypeMap() : types, after);
    if (is_cast && graph_.value(after.inputs[0]).abstract.dtype == after.op.DTypeAttr("to")) {
      homes_[before.outputs[0]] = after.inputs[0];
      return;
    }
    for (size_t i = 0; i < after.outputs.size(); ++i) {
      if (call.HasOutput(i)) after.outputs[i] = Adopt(before.outputs[i], ReplacedType(call, false, i, types));
    }
    rewriter_.Replace(id, std::move(after));
    rewriter_.Infer(id);
  }

  Rewriter rewriter_;
  const Graph& graph_ = rewriter_.graph();
  const Context& context_ = rewriter_.context();
  const TypeMap& types_;
  const TypeMap integer_types_ = WithoutFloats(types_);
  const PrecisionPlan* plan_;
  const std::vector<bool> clamped_ = ClampedValues(graph_);
  ValueIds homes_;  // For each old value that is no constant, the new one, in the type that its producer gives.
  std::map<std::tuple<ValueId, DType, double>, ValueId> twins_;
};

}  // namespace

Graph ConvertTypes(const Graph& graph, const TypeMap& types, Interface interface, const Context& context) {
  return Converter(graph, types, nullptr, context).Run(interface == Interface::kConverted ? types : TypeMap());
}

Graph ConvertByPlan(const Graph& graph, const TypeMap& types, const PrecisionPlan& plan, const Context& context) {
  return Converter(graph, types, &plan, context).Run(types);
}

}  // namespace opexpand::inline internal
