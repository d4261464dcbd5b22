#include "opexpand/testing/rule_cases.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "opexpand/formats/model_file.h"
#include "opexpand/measure/compare.h"
#include "opexpand/measure/stated_values.h"
#include "opexpand/ops/op_versions.h"

namespace opexpand::inline internal {
namespace {

std::string OnnxName(DType dtype) {
  return dtype == DType::kFloat32 ? "float" : dtype == DType::kFloat64 ? "double" : ToString(dtype);
}

std::string WithType(std::string text, const std::string& type) {
  const auto in_word = [&](size_t at) {
    return at < text.size() && (std::isalnum(static_cast<unsigned char>(text[at])) != 0 || text[at] == '_');
  };
  for (size_t at = text.find('T'); at != std::string::npos; at = text.find('T', at + 1)) {
    if (!in_word(at - 1) && !in_word(at + 1)) text.replace(at, 1, type);
  }
  return text;
}

std::string WithoutLeadingComments(std::string_view text) {
  while (!text.empty() && (text[0] == '#' || std::isspace(static_cast<unsigned char>(text[0])) != 0)) {
    text.remove_prefix(text[0] == '#' ? std::min(text.find('\n'), text.size()) : 1);
  }
  return std::string(text);
}

std::string DefaultSample(const OpSignature& op) {
  Strings declarations;
  Strings inputs;
  for (const Parameter& parameter : op.inputs) {
    const DTypeSet types = op.TypesOf(parameter.group) & kComputeTypes;
    if (parameter.arity == Arity::kOptional || types.empty()) break;
    const bool follows_first = parameter.group == op.inputs[0].group || types.contains(DType::kFloat32);
    for (int copy = 0; copy < (parameter.arity == Arity::kVariadic ? 2 : 1); ++copy) {
      inputs.push_back(Format("x{}", inputs.size()));
      declarations.push_back(Format("{}[n,6] {}", follows_first ? "T" : OnnxName(types.ToVector()[0]), inputs.back()));
    }
  }
  Strings outputs;
  for (const Parameter& parameter : op.outputs) {
    if (outputs.empty() || parameter.arity == Arity::kRequired) outputs.push_back(Format("y{}", outputs.size()));
  }
  return Format("({}) => ({}) {{ {} = {}({}) }}", Join(declarations), Join(outputs), Join(outputs), op.name,
                Join(inputs));
}

int DefaultOpset(const OpSignature& op) {
  const OpHistory* history = op.domain.empty() ? FindOpHistory(op.name) : nullptr;
  return history != nullptr && history->At(kBaseOpset) == nullptr ? history->versions.back().since : kBaseOpset;
}

std::string Json(const Tensor& tensor, int64_t axis, int64_t& index) {
  if (axis == tensor.rank()) {
    if (!IsFloat(tensor.dtype())) return Format("{}", tensor.IntAt(index++));
    const double value = tensor.DoubleAt(index++);
    if (std::isfinite(value)) return Format("{:.9g}", value);
    return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
  }
  Strings items;
  for (int64_t i = 0; i < tensor.sizes()[axis]; ++i) items.push_back(Json(tensor, axis + 1, index));
  return Format("[{}]", Join(items));
}

}  // namespace

TypedSample::TypedSample(std::string sample, const OpSignature& op, DType dtype, const OpRegistry& ops)
    : sample_(std::move(sample)), op_(&op), ops_(&ops), dtype_(dtype), stated_(StatedValues(sample_)) {
  const std::string opset = stated_.contains("opset") ? stated_.at("opset") : Format(" {}", DefaultOpset(op));
  text_ = Format("<ir_version: 10, opset_import: [\"\" :{}{}]>\nsample {}\n", opset,
                 op.domain.empty() ? "" : Format(", \"{}\" : 1", op.domain),
                 WithType(WithoutLeadingComments(sample_), OnnxName(dtype)));
  model_ = ParseModelText(std::string_view(text_).substr(0, text_.find("<domain")), ops);
  if (std::ranges::none_of(model_.graph.nodes(), [&](const Node& node) { return node.op.name() == op.name; })) {
    ThrowInvalid("it has no {} node", op.name);
  }
}

bool TypedSample::HoldsStatedValues() const {
  const Graph& graph = model_.graph;
  // ONNX text gives a 16-bit float by its bits.
  const auto is_half_constant = [](const GraphValue& v) { return IsHalf(v.abstract.constant.dtype()); };
  if (IsHalf(dtype_) && std::ranges::any_of(graph.values(), is_half_constant)) return false;
  return std::ranges::all_of(graph.inputs, [&](const GraphInput& input) {
    const GraphValue& value = graph.value(input.value);
    if (IsFloat(dtype_) || value.abstract.dtype != dtype_ || !stated_.contains(value.name)) return true;
    const std::string& json = stated_.at(value.name);
    if (json.find_first_of(".NI") != std::string::npos) return false;
    return TensorFromJson(json, dtype_).ToInts() == TensorFromJson(json, DType::kInt64).ToInts() &&
           (!IsUnsigned(dtype_) || json.find('-') == std::string::npos);
  });
}

bool TypedSample::StatesOutputs() const {
  return std::ranges::any_of(model_.graph.outputs, [&](const GraphOutput& y) { return stated_.contains(y.name); });
}

Tensor TypedSample::StatedOutput(const std::string& name, DType dtype) const {
  return stated_.contains(name) ? TensorFromJson(stated_.at(name), dtype) : Tensor();
}

std::vector<DimSizes> TypedSample::Sizes() const {
  DimSizes fixed;
  for (const GraphInput& input : model_.graph.inputs) {
    const GraphValue& value = model_.graph.value(input.value);
    if (!stated_.contains(value.name)) continue;
    const Ints sizes = TensorFromJson(stated_.at(value.name), value.abstract.dtype).sizes();
    for (int64_t axis = 0; axis < std::min(std::ssize(sizes), value.abstract.shape.rank()); ++axis) {
      if (const std::string name = value.abstract.shape[axis].symbol(); !name.empty()) fixed[name] = sizes[axis];
    }
  }
  DimSizes ones = fixed;
  DimSizes distinct = fixed;
  Strings free = DimNames(model_.graph);
  std::erase_if(free, [&](const std::string& name) { return fixed.contains(name); });
  for (size_t i = 0; i < free.size(); ++i) {
    ones[free[i]] = 1;
    distinct[free[i]] = 5 + static_cast<int64_t>(i);
  }
  std::vector<DimSizes> all = {distinct};
  if (!free.empty()) all.push_back(ones);
  for (const std::string& name : free) all.emplace_back(distinct)[name] = 0;
  return all;
}

Feeds TypedSample::Inputs(const DimSizes& sizes, ValueKind magnitude) const {
  Random random(/*seed=*/0);
  Feeds inputs;
  for (const GraphInput& input : model_.graph.inputs) {
    const GraphValue& value = model_.graph.value(input.value);
    const DType dtype = value.abstract.dtype;
    if (stated_.contains(value.name)) {
      inputs[value.name] = TensorFromJson(stated_.at(value.name), dtype);
      continue;
    }
    Ints shape;
    for (const Dim& dim : value.abstract.shape.dims()) {
      if (!dim.is_static() && dim.symbol().empty()) ThrowInvalid("input '{}' has a dim with no name", value.name);
      shape.push_back(dim.is_static() ? dim.size() : sizes.at(dim.symbol()));
    }
    const ValueKind integers = dtype == dtype_ ? ValueKind::kPlain : ValueKind::kBits;
    inputs[value.name] =
        DrawTensor(IsFloat(dtype) ? std::exchange(magnitude, ValueKind::kPlain) : integers, dtype, shape, {}, random);
  }
  return inputs;
}

Strings SamplesOf(std::string_view op, const RuleRegistry& rules) {
  const Strings samples = rules.SamplesFor(op);
  return samples.empty() ? Strings{DefaultSample(*rules.ops().Get(op))} : samples;
}

// T's places are those whose dtype changes with it.
std::vector<DType> DTypesToTry(const std::string& sample, const OpSignature& op, const OpRegistry& ops) {
  if (WithType(sample, "") == sample) return {DType::kFloat32};
  const Graph single = TypedSample(sample, op, DType::kFloat32, ops).model().graph;
  const Graph twice = TypedSample(sample, op, DType::kFloat64, ops).model().graph;
  DTypeSet dtypes = sample.find("# T is float") == std::string::npos ? kComputeTypes : kFloatTypes;
  bool declared = false;
  for (const Node& node : single.nodes()) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Parameter* parameter = node.op.signature().InputAt(i);
      const ValueId id = node.inputs[i];
      if (id == kNoValue || parameter == nullptr) continue;
      if (single.value(id).abstract.dtype == twice.value(id).abstract.dtype) continue;
      dtypes = dtypes & node.op.signature().TypesOf(parameter->group);
      declared |= node.op.signature().group_types.contains(parameter->group);
    }
  }
  return (declared ? dtypes : kFloatTypes).ToVector();
}

std::string CaseText(const TypedSample& sample, const Feeds& inputs) {
  std::string text;
  for (const auto& [name, tensor] : inputs) {
    int64_t index = 0;
    const bool empty = tensor.element_count() == 0;
    text += Format("# {} = {}\n", name,
                   empty ? Format(R"({{"shape": [{}], "fill": 0}})", Join(tensor.sizes())) : Json(tensor, 0, index));
  }
  return text + sample.text();
}

}  // namespace opexpand::inline internal
