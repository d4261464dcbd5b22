#include "opexpand/quantize/plan.h"

#include <algorithm>

#include "opexpand/analysis/unfolding.h"
#include "opexpand/expander/rewriter.h"
#include "opexpand/passes/quantized_units.h"

namespace opexpand::inline internal {

namespace {

class UnitWriter {
 public:
  UnitWriter(const Graph& graph, const Context& context) : source_(graph), rewriter_(graph, context) {}

  Graph Run(const QuantizationPlan& plan) && {
    for (NodeId id = 0; id < source_.node_count(); ++id) Write(id, plan[id]);
    return std::move(rewriter_).Finish();
  }

 private:
  ValueId AddValue(std::string name, DType dtype, const Shape& shape) {
    return rewriter_.AddValue({.name = std::move(name), .abstract = {.dtype = dtype, .shape = shape}});
  }

  ValueId AddConstant(std::string name, Tensor tensor) {
    return rewriter_.AddValue({.name = std::move(name), .abstract = Abstract::Of(std::move(tensor))});
  }

  void AddNode(std::string_view op, ValueIds inputs, ValueId output, Attributes attributes = {}) {
    rewriter_.Insert({.op = Operation(rewriter_.context().ops.Get(op), std::move(attributes)),
                      .inputs = std::move(inputs),
                      .outputs = {output},
                      .name = Format("{}/{}", rewriter_.graph().value(output).name, op)});
  }

  void AddRoundTrip(ValueId from, ValueId to, const Grid& grid) {
    const GraphValue& value = rewriter_.graph().value(to);
    const ValueId scale = AddConstant(value.name + "/scale", Tensor::FromDoubles(DType::kFloat32, {}, {grid.scale}));
    const ValueId zero = AddConstant(value.name + "/zero", Tensor::FromInts(grid.dtype, {}, {grid.zero_point}));
    const ValueId codes = AddValue(value.name + "/codes", grid.dtype, value.abstract.shape);
    AddNode(kQuantize, {from, scale, zero}, codes);
    AddNode(kDequantize, {codes, scale, zero}, to);
  }

  ValueId OnGrid(ValueId id, const Grid& grid) {
    std::vector<std::pair<Grid, ValueId>>& twins = twins_[id];
    const auto twin = std::ranges::find(twins, grid, &std::pair<Grid, ValueId>::first);
    if (twin != twins.end()) return twin->second;
    const GraphValue& value = source_.value(id);
    const ValueId rounded = AddValue(Format("{}/{}", value.name, grid.dtype), DType::kFloat32, value.abstract.shape);
    AddRoundTrip(id, rounded, grid);
    return twins.emplace_back(grid, rounded).second;
  }

  ValueId Dequantized(const std::string& name, const CodedConstant& constant) {
    const Ints sizes = constant.scales.size() == 1 ? Ints() : Ints{std::ssize(constant.scales)};
    const ValueId result = AddValue(name, DType::kFloat32, Shape::OfSizes(constant.codes.sizes()));
    AddNode(kDequantize,
            {AddConstant(name + "/codes", constant.codes),
             AddConstant(name + "/scale",
                         Tensor::FromDoubles(DType::kFloat32, sizes, {constant.scales.begin(), constant.scales.end()})),
             AddConstant(name + "/zero", Tensor::FromInts(constant.codes.dtype(), sizes, {constant.zero_point}))},
            result, sizes.empty() ? Attributes() : Attributes{{"axis", constant.axis}});
    return result;
  }

  void Write(NodeId id, const NodePlan& plan) {
    Node node = source_.node(id);
    const std::string label = source_.Label(node);
    // The bytes of a frame are its codes already.
    if (node.op.name() == kDequantize && WidensByteInput(source_, node)) {
      twins_[node.outputs[0]].emplace_back(Grid{DType::kUInt8, 1, 0}, node.outputs[0]);
    }
    for (const auto& [place, grid] : plan.inputs) node.inputs[place] = OnGrid(node.inputs[place], grid);
    if (plan.is_idle) {
      twins_[node.outputs[0]].emplace_back(plan.inputs.at(0), node.outputs[0]);
      return rewriter_.Forward(node.outputs[0], node.inputs[0]);
    }
    const auto input_at = [&](size_t place) -> ValueId& {
      node.inputs.resize(std::max(node.inputs.size(), place + 1), kNoValue);
      return node.inputs[place];
    };
    for (const auto& [place, constant] : plan.constants)
      input_at(place) = Dequantized(Format("{}/input{}", label, place), constant);
    if (plan.float_bias) input_at(2) = AddConstant(label + "/bias", plan.float_bias);
    const ValueIds results = node.outputs;
    for (ValueId& output : node.outputs) {
      if (!plan.result || output == kNoValue || source_.value(output).abstract.dtype != DType::kFloat32) continue;
      twins_[output].emplace_back(*plan.result, output);
      output = AddValue(source_.value(output).name + "/exact", DType::kFloat32, source_.value(output).abstract.shape);
    }
    node.name = label;
    rewriter_.Replace(id, node);
    for (size_t i = 0; plan.result && i < results.size(); ++i) {
      if (results[i] != node.outputs[i]) AddRoundTrip(node.outputs[i], results[i], *plan.result);
    }
  }

  const Graph& source_;
  Rewriter rewriter_;
  std::map<ValueId, std::vector<std::pair<Grid, ValueId>>> twins_;
};

}  // namespace

Graph WriteUnits(const Graph& graph, const QuantizationPlan& plan, const Context& context) {
  return UnitWriter(graph, context).Run(plan);
}

}  // namespace opexpand::inline internal
