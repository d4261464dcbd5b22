#include "opexpand/toolkit/preparation.h"

#include <algorithm>

#include "opexpand/arithmetic/narrowing.h"
#include "opexpand/formats/file.h"
#include "opexpand/formats/tensor_file.h"
#include "opexpand/measure/given_inputs.h"
#include "opexpand/measure/stated_values.h"
#include "opexpand/surgery/interface.h"
#include "opexpand/surgery/padded_suppression.h"
#include "opexpand/toolkit/operating.h"

namespace opexpand::inline internal {
namespace {

// A single number fills an input of a fixed shape.
Tensor ParseValue(const std::string& text, const Abstract& type) {
  if (HasExtension(text, ".npy") || HasExtension(text, ".pb")) return ReadTensor(text).tensor;
  if (!IsCompute(type.dtype)) ThrowInvalid("JSON can't give a value of {}", type);
  Tensor value = TensorFromJson(text, type.dtype);
  if (IsInteger(type.dtype) && value.ToDoubles() != TensorFromJson(text, DType::kFloat64).ToDoubles()) {
    ThrowInvalid("{} can't hold that", type.dtype);
  }
  if (value.rank() > 0 || !type.shape.is_static()) return value;
  return IsFloat(type.dtype) ? Tensor::FromDoubles(type.dtype, type.shape.sizes(), value.ToDoubles())
                             : Tensor::FromInts(type.dtype, type.shape.sizes(), value.ToInts());
}

void Freeze(const InputValue& given, PreparedModel& prepared) {
  const Graph& graph = prepared.model.graph;
  Tensor value = given.tensor;
  if (!value && given.text) value = ParseValue(*given.text, graph.value(InputNamed(graph, given.name).value).abstract);
  if (value)
    prepared.frozen_inputs[given.name] = value = AsInput(value, graph.value(InputNamed(graph, given.name).value));
  FreezeInput(prepared.model, given.name, value);
}

// Without them the rewrite is refused, so no run is worth its time.
bool HasFixedInputs(const Graph& graph, const Target& target) {
  const auto is_fixed = [&](const GraphInput& input) { return graph.value(input.value).abstract.shape.is_static(); };
  return !target.demands().static_shapes || std::ranges::all_of(graph.inputs, is_fixed);
}

void PadNms(PreparedModel& prepared, int64_t most, const Context& context) {
  Model reference = prepared.cut_original.value_or(prepared.model);
  PadSuppressions(reference, most, context.ops);
  prepared.cut_original = WithStandardSuppressions(std::move(reference), context);
  prepared.frozen_inputs.clear();
  PadSuppressions(prepared.model, most, context.ops);
}

void FixShapes(Model& model, const ModelPreparation& preparation, bool of_cut_inputs) {
  for (const auto& shape : preparation.shapes) {
    if ((std::ranges::count(preparation.from, shape.first) > 0) != of_cut_inputs) continue;
    WithContext([] { return "--shape"; }, [&] { FixInputShape(model, shape.first, shape.second); });
  }
}

PreparedModel FixAndCut(const Context& context, const Model& original, const ModelPreparation& preparation) {
  PreparedModel prepared{original};
  Model& model = prepared.model;
  ApplyDims(model, preparation.dims);
  FixShapes(model, preparation, /*of_cut_inputs=*/false);
  for (const InputValue& given : preparation.constants) {
    WithContext([&] { return Format("--const {}{}", given.name, given.text ? "=" + *given.text : ""); },
                [&] { Freeze(given, prepared); });
  }
  Strings defaulted;
  for (const GraphInput& input : model.graph.inputs) {
    if (preparation.const_defaults && input.default_value) defaulted.push_back(model.graph.value(input.value).name);
  }
  for (const std::string& name : defaulted) FreezeInput(model, name);
  if (!preparation.from.empty() || !preparation.to.empty()) {
    WithContext([] { return "--from and --to"; },
                [&] { CutModel(model, preparation.from, preparation.to, context.infer); });
    FixShapes(model, preparation, /*of_cut_inputs=*/true);
    prepared.frozen_inputs.clear();
    prepared.cut_original = model;
    InferGraph(prepared.cut_original->graph, context.infer);
  }
  return prepared;
}

}  // namespace

PreparedModel Prepare(const Model& original, const ModelPreparation& preparation, const Target& target,
                      const RewriteOptions& options, const Lab& lab) {
  const Context& context = lab.context;
  const Preparer fix_and_cut = std::bind_front(FixAndCut, context);
  PreparedModel prepared = AsksForSurgery(preparation.surgery)
                               ? Operate(original, preparation, fix_and_cut, target, context)
                               : fix_and_cut(original, preparation);
  Model& model = prepared.model;
  if (preparation.pad_nms) {
    WithContext([] { return "--pad-nms"; }, [&] { PadNms(prepared, *preparation.pad_nms, context); });
  }
  if (!preparation.conversions.empty()) {
    NarrowedModel narrowed = WithContext(
        [] { return "--convert"; }, [&] { return ConvertModel(model, preparation.conversions, target, options, lab); });
    model = std::move(narrowed.model);
    prepared.kept_wide = std::move(narrowed.kept);
    prepared.fusions = std::move(narrowed.fusions);
    prepared.conversion = std::move(narrowed.report);
  }
  if (target.computes_in() == DType::kFloat16 && HasFixedInputs(model.graph, target)) {
    Remedied remedied = RemedyForFloat16(model, target, options, lab);
    prepared.outlook = OutlookOf(remedied, context);
    if (remedied.is_changed) model = std::move(remedied.model);
    std::ranges::move(remedied.fusions, std::back_inserter(prepared.fusions));
  }
  return prepared;
}

void ApplyDims(Model& model, const NamedBounds& dims) {
  WithContext([] { return "--dim"; }, [&] { SetDims(model, dims); });
}

DimSizes BoundAndGetSizes(Model& model, const NamedBounds& dims) {
  if (dims.empty()) return {};
  Model checked = model;
  ApplyDims(checked, dims);
  DimSizes sizes;
  for (const auto& [name, bounds] : dims) {
    model.bounds[name] = bounds;
    if (bounds.min == bounds.max) sizes[name] = bounds.min;
  }
  return sizes;
}

}  // namespace opexpand::inline internal
