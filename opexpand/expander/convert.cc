#include "opexpand/expander/convert.h"

#include <algorithm>
#include <cmath>

#include "opexpand/ir/error.h"
#include "opexpand/ir/order.h"

namespace opexpand {
namespace {

DType Mapped(DType dtype, const TypeMap& types) {
  const auto found = types.find(dtype);
  return found == types.end() ? dtype : found->second;
}

// The scale of an int32 bias is the product of two others, and can be so small that float16 keeps under 7 of its bits.
bool LosesScale(const Call& call, const TypeMap& types) {
  constexpr double kLeastScale = 0x1p-18;
  if (call.op.name() != "DequantizeLinear" && call.op.name() != "QuantizeLinear") return false;
  const Tensor& scale = call.Input(1).constant;
  if (!IsFloat(scale.dtype()) || Mapped(scale.dtype(), types) != DType::kFloat16) return false;
  return std::ranges::any_of(scale.ToDoubles(), [](double each) { return each != 0 && std::abs(each) < kLeastScale; });
}

// Nothing says what other types would mean to an unknown op, to a sequence, or to bits that are reinterpreted.
bool KeepsItsTypes(const Call& call, const TypeMap& types) {
  const auto is_opaque = [](const Abstract* value) { return value != nullptr && value->dtype == DType::kUnknown; };
  return !call.op.signature().declared() || call.op.name() == "BitCast" || LosesScale(call, types) ||
         std::ranges::any_of(call.inputs, is_opaque) || std::ranges::any_of(call.outputs, is_opaque);
}

// For each value, whether it serves only as the starts, ends or steps of a Slice. These are clamped to the axis, so
// one that is out of range means the same when saturated.
std::vector<bool> SliceBounds(const Graph& graph) {
  std::vector<bool> bounds(graph.values().size(), true);
  for (const GraphOutput& output : graph.outputs) bounds[output.value] = false;
  for (NodeId id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.node(id);
    const std::string& op = node.op.name();
    const bool moves = op == "Concat" || op == "Identity" || op == "Reshape" || op == "Squeeze" || op == "Unsqueeze";
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool handed_on = moves && (i == 0 || op == "Concat") && bounds[node.outputs[0]];
      if (node.inputs[i] != kNoValue && !handed_on && (op != "Slice" || i == 0)) bounds[node.inputs[i]] = false;
    }
    for (const ValueId capture : node.captures) bounds[capture] = false;
  }
  return bounds;
}

class Converter {
 public:
  Converter(const Graph& source, const TypeMap& types, const Context& context)
      : source_(source), types_(types), context_(context), homes_(source.values().size(), kNoValue) {}

  // The captures have these types, and the first `kept_inputs` inputs keep theirs.
  Graph Run(Interface interface, const std::vector<DType>& captured = {}, size_t kept_inputs = 0) && {
    const auto outer = [&](DType dtype) { return interface == Interface::kConverted ? Mapped(dtype, types_) : dtype; };
    result_.name = source_.name;
    result_.extras = source_.extras;
    for (const GraphInput& input : source_.inputs) {
      const DType dtype = result_.inputs.size() < kept_inputs ? TypeOf(input.value) : outer(TypeOf(input.value));
      const Tensor& fallback = input.default_value;
      result_.inputs.push_back(
          {Adopt(input.value, dtype), fallback ? Converted(fallback, dtype, input.value) : fallback});
    }
    for (const ValueId capture : source_.captures) {
      result_.captures.push_back(Adopt(capture, captured[result_.captures.size()]));
    }
    for (const Node& node : source_.nodes()) Convert(node);
    for (GraphOutput output : source_.outputs) {
      output.value = As(output.value, outer(TypeOf(output.value)));
      output.declared.dtype = outer(output.declared.dtype);
      result_.outputs.push_back(std::move(output));
    }
    return RemoveDeadNodes(std::move(result_));
  }

 private:
  DType TypeOf(ValueId value) const { return source_.value(value).abstract.dtype; }

  GraphValue Retyped(ValueId value, DType dtype) const {
    GraphValue retyped = source_.value(value);
    retyped.producer = kNoNode;
    if (dtype == retyped.abstract.dtype) return retyped;
    retyped.abstract = {.dtype = dtype, .shape = retyped.abstract.shape};
    if (retyped.declared) retyped.declared = std::make_shared<const Abstract>(dtype, retyped.declared->shape);
    return retyped;
  }

  ValueId Adopt(ValueId value, DType dtype) { return homes_[value] = result_.AddValue(Retyped(value, dtype)); }

  Tensor Converted(const Tensor& tensor, DType dtype, ValueId value) const {
    if (tensor.dtype() == dtype) return tensor;
    const double lowest = LowestValue(dtype);
    const double largest = LargestValue(dtype);
    const bool narrows = largest < LargestValue(tensor.dtype());
    for (int64_t i = 0, count = narrows ? tensor.element_count() : 0; i < count; ++i) {
      const double number = tensor.DoubleAt(i);
      if (!std::isfinite(number) || (number >= lowest && number <= largest)) continue;
      if (IsInteger(dtype) && slice_bounds_[value]) {
        return Tensor::FromDoubles(dtype, tensor.sizes(), tensor.ToDoubles());
      }
      ThrowUnsupported("the constant '{}' holds {}, which does not fit {}", source_.value(value).name,
                       IsFloat(dtype) ? Format("{:g}", number) : Format("{}", tensor.IntAt(i)), dtype);
    }
    const Operation cast(context_.ops.Get("Cast"), {{"to", dtype}});
    const Abstract input = Abstract::Of(tensor);
    const Abstract output{.dtype = dtype, .shape = input.shape};
    const auto computed = context_.evaluate ? context_.evaluate({cast, {&input}, {}, {&output}}) : std::nullopt;
    if (!computed) ThrowUnsupported("no kernel converts {} to {}", tensor.dtype(), dtype);
    return computed->front();
  }

  // The value in that type. One constant or Cast serves all its uses.
  ValueId As(ValueId value, DType dtype) {
    const ValueId home = homes_[value];
    if (home != kNoValue && (dtype == DType::kUnknown || result_.value(home).abstract.dtype == dtype)) return home;
    const auto [entry, added] = twins_.try_emplace({value, dtype});
    if (!added) return entry->second;
    const GraphValue& before = source_.value(value);
    if (before.abstract.constant) {
      GraphValue constant = Retyped(value, dtype);
      constant.abstract = Abstract::Of(Converted(before.abstract.constant, dtype, value));
      return entry->second = result_.AddValue(std::move(constant));
    }
    const std::string name = before.name.empty() ? "" : Format("{}/{}", before.name, dtype);
    entry->second = result_.AddValue({.name = name});
    Add({.op = Operation(context_.ops.Get("Cast"), {{"to", dtype}}),
         .inputs = {home},
         .outputs = {entry->second},
         .name = name,
         .origin = std::make_shared<const Origin>(before.name, "Cast", "Cast/convert")});
    return entry->second;
  }

  // The value in the type that it has at hand, which takes no Cast.
  ValueId AsItIs(ValueId value) {
    return homes_[value] != kNoValue ? homes_[value] : As(value, Mapped(TypeOf(value), types_));
  }

  void Add(Node node) { InferNode(result_, result_.AddNode(std::move(node)), context_.infer); }

  void ConvertAttributes(const Node& before, bool keeps_types, Node& after) const {
    std::vector<DType> captured;
    for (const ValueId capture : after.captures) captured.push_back(result_.value(capture).abstract.dtype);
    for (const auto& [name, attribute] : before.op.attributes()) {
      Attributes& attributes = after.op.attributes();
      if (attribute.kind() == AttributeKind::kGraph) {
        const Interface interface = keeps_types ? Interface::kKept : Interface::kConverted;
        Graph body = Converter(before.op.GraphAttr(name), types_, context_)
                         .Run(interface, captured, before.op.name() == "Loop" ? 1 : 0);
        attributes.Set(name, std::make_shared<const Graph>(std::move(body)));
      } else if (keeps_types) {
        continue;
      } else if (const auto* tensor = attribute.As<Tensor>(); tensor != nullptr && name == "value") {
        attributes.Set(name, Converted(*tensor, Mapped(tensor->dtype(), types_), before.outputs[0]));
      } else if (name == "to" || name == "dtype" || name == "output_dtype" || name == "output_datatype") {
        attributes.Set(name, Mapped(before.op.DTypeAttr(name), types_));
      }
    }
  }

  void Convert(const Node& before) {
    // Its uses make an initializer of it, in the type that each needs.
    if (before.op.name() == "Constant" && source_.value(before.outputs[0]).abstract.constant) return;
    const Call call = source_.CallOf(before);
    const bool is_cast = before.op.name() == "Cast";
    Node after = before;
    for (size_t i = 0; i < after.inputs.size(); ++i) {
      if (!call.Has(i)) continue;
      after.inputs[i] = is_cast ? AsItIs(before.inputs[i]) : As(before.inputs[i], ConvertedType(call, true, i, types_));
    }
    for (ValueId& capture : after.captures) {
      capture = homes_[capture] != kNoValue ? homes_[capture] : As(capture, TypeOf(capture));
    }
    ConvertAttributes(before, KeepsItsTypes(call, types_), after);
    if (is_cast && result_.value(after.inputs[0]).abstract.dtype == after.op.DTypeAttr("to")) {
      homes_[before.outputs[0]] = after.inputs[0];
      return;
    }
    for (size_t i = 0; i < after.outputs.size(); ++i) {
      if (call.HasOutput(i)) after.outputs[i] = Adopt(before.outputs[i], ConvertedType(call, false, i, types_));
    }
    Add(std::move(after));
  }

  const Graph& source_;
  const TypeMap& types_;
  const Context& context_;
  const std::vector<bool> slice_bounds_ = SliceBounds(source_);
  Graph result_;
  ValueIds homes_;  // For each source value that is no constant, the result's, in the type that its producer gives.
  std::map<std::pair<ValueId, DType>, ValueId> twins_;
};

}  // namespace

Graph ConvertTypes(const Graph& graph, const TypeMap& types, Interface interface, const Context& context) {
  return Converter(graph, types, context).Run(interface);
}

DType ConvertedType(const Call& call, bool input, size_t index, const TypeMap& types) {
  const DType dtype = (input ? call.Input(index) : call.Output(index)).dtype;
  const DType mapped = Mapped(dtype, types);
  if (mapped == dtype || KeepsItsTypes(call, types)) return dtype;
  const OpSignature& signature = call.op.signature();
  const Parameter* parameter = input ? signature.InputAt(index) : signature.OutputAt(index);
  return parameter != nullptr && signature.TypesOf(parameter->group).contains(mapped) ? mapped : dtype;
}

}  // namespace opexpand
