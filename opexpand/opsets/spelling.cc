#include "opexpand/opsets/spelling.h"

#include <algorithm>
#include <unordered_map>

#include "opexpand/infer/reshape.h"
#include "opexpand/infer/window.h"
#include "opexpand/ir/text.h"
#include "opexpand/ops/newer_forms.h"
#include "opexpand/ops/op_versions.h"
#include "opexpand/ops/proto.h"

namespace opexpand::inline internal {
namespace {

// A spelling in the making. It starts as the canonical form.
struct Draft : OpsetSpelling {
  const Call& call;
  const Operation& op;
  const OpSignature& version;
  int opset;
  int since;  // Of the op's version in that opset.

  // The first reason stands.
  void Refuse(std::string_view what) {
    if (obstacle.empty()) obstacle = Format("opset {}'s {} {}", opset, op.name(), what);
  }

  // Where exporters, which sort attributes by name, would have put it.
  void Insert(std::string_view name, const Attribute& value) {
    Attributes sorted;
    for (const auto& [other, attribute] : attributes) {
      if (other > name) sorted.Set(name, value);
      sorted.Set(other, attribute);
    }
    attributes = std::move(sorted.Set(name, value));
  }

  // Removes an input that is an attribute in this opset, with all after it. Nullopt if it is absent or refused.
  std::optional<Ints> TakeInts(size_t index) {
    input_count = std::min(input_count, index);
    if (!call.Has(index)) return std::nullopt;
    std::optional<Ints> values = call.Input(index).ints();
    if (!values) Refuse(Format("needs constant '{}'", op.signature().inputs[index].name));
    return values;
  }

  // Refuses a value of a string attribute that came with the op's version `first`.
  void ValueSince(int first, std::string_view attribute, std::string_view value) {
    if (since < first && op.String(attribute) == value) Refuse(Format("lacks {} '{}'", attribute, value));
  }
};

void SpellReduction(Draft& d) {
  if (d.since >= (d.op.name() == "ReduceSum" ? 13 : 18)) return;
  if (const std::optional<Ints> axes = d.TakeInts(1); axes && !axes->empty()) {
    d.Insert("axes", *axes);
    d.attributes.Erase("noop_with_empty_axes");
  }
}

void SpellSqueeze(Draft& d) {
  if (d.since >= 13) return;
  const std::optional<Ints> axes = d.TakeInts(1);
  if (axes && axes->empty()) d.Refuse("can't take an empty list of axes");
  if (axes) d.Insert("axes", *axes);
}

// Before 13 these ops act over all the axes from `axis` on, and from 13 over one. The two agree on the last axis.
void SpellSoftmax(Draft& d) {
  d.attributes.Erase("flatten");
  const int64_t axis = d.op.Int("axis");
  if (d.since < 13) d.attributes.Set("axis", axis);
  const Shape& shape = d.call.Input(0).shape;
  const bool is_last = axis == -1 || (shape.has_rank() && axis == shape.rank() - 1);
  if (is_last || d.op.Flag("flatten") == (d.since < 13)) return;
  d.Refuse(
      Format("acts over {}, and axis {} is not the last", d.since < 13 ? "all axes from `axis` on" : "one axis", axis));
}

// Without sizes or num_outputs, the parts are equal. With num_outputs, the last may be smaller.
void SpellSplit(Draft& d) {
  const int64_t parts = std::ssize(d.call.outputs);
  if (d.since >= 18) {
    if (!d.call.Has(1) && !d.op.HasAttr("num_outputs")) d.Insert("num_outputs", parts);
    return;
  }
  if (d.since < 13) {
    if (const std::optional<Ints> sizes = d.TakeInts(1)) d.Insert("split", *sizes);
  }
  d.attributes.Erase("num_outputs");
  if (d.call.Has(1) || !d.op.HasAttr("num_outputs")) return;
  const Shape& shape = d.call.Input(0).shape;
  const Dim size = shape.has_rank() ? shape[d.op.Int("axis")] : Dim();
  if (parts == 0 || !size.is_static() || size.min() % parts != 0) {
    d.Refuse(Format("needs equal parts, and {} may not divide by {}", size, parts));
  }
}

bool NeedsAllowZero(const Call& call) {
  const std::optional<Dims>& sizes = call.Input(1).elements;
  if (!sizes) return true;
  // Beside a -1, a size of 0 is invalid.
  if (std::ranges::any_of(*sizes, [](const Dim& size) { return size.Is(-1); })) return false;
  for (int64_t axis = 0; axis < std::ssize(*sizes); ++axis) {
    if (!CopiesOnlyZero((*sizes)[axis], call.Input(0).shape, axis)) return true;
  }
  return false;
}

void SpellReshape(Draft& d) {
  d.attributes.Erase("zeros_agree");
  if (d.since >= 14 || !d.op.Flag("allowzero")) return;
  if (!d.op.Flag("zeros_agree") && NeedsAllowZero(d.call)) d.Refuse("reads a size of 0 as 'copy'");
  d.attributes.Erase("allowzero");
}

void SpellResize(Draft& d) {
  constexpr std::string_view kMode = "coordinate_transformation_mode";
  d.ValueSince(19, kMode, "half_pixel_symmetric");
  if (d.since >= 13) {
    if (d.op.String(kMode) == "tf_half_pixel_for_nn") d.Refuse(Format("lacks {} 'tf_half_pixel_for_nn'", kMode));
    return;
  }
  // roi and scales are required, and empty when unused.
  for (const size_t index : {1, 2}) {
    if (!d.call.Has(index)) d.constants.emplace_back(index, Tensor::Allocate(DType::kFloat32, {0}));
  }
}

void SpellPad(Draft& d) { d.ValueSince(19, "mode", "wrap"); }

void SpellScatter(Draft& d) {
  d.ValueSince(18, "reduction", "max");
  d.ValueSince(18, "reduction", "min");
}

// Under ceil_mode, a window that would start in the padding after the input is dropped. Before opset 22 runtimes do so,
// but ONNX's shape inference does not.
void SpellCeilMode(Draft& d) {
  if (d.since >= 22 || !d.op.Flag("ceil_mode")) return;
  const Window window = Window::Of(d.op, d.op.IntList("kernel_shape"));
  const Shape& shape = d.call.Input(0).shape;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t after = window.pads[axis + window.rank()];
    if (after + window.strides[axis] <= window.Extent(axis)) continue;
    const Dim size = shape.has_rank() ? shape[axis + 2] : Dim();
    const Dim undropped = CeilDiv(size + window.pads[axis] + after - window.Extent(axis), window.strides[axis]) + 1;
    if (!ProvablyEqual(window.OutputSize(axis, size), undropped)) {
      d.Refuse("may count a window too many under ceil_mode");
    }
  }
}

void SpellPool(Draft& d) {
  SpellCeilMode(d);
  const Ints dilations = d.op.IntListOr("dilations", {});
  const bool dilated = std::ranges::any_of(dilations, [](int64_t dilation) { return dilation != 1; });
  if (!dilated && d.version.FindAttribute("dilations") == nullptr) d.attributes.Erase("dilations");
}

void SpellAveragePool(Draft& d) {
  SpellPool(d);
  d.attributes.Erase("before_19");
  if (d.since < 19 && d.op.Flag("ceil_mode") && d.op.Flag("count_include_pad") && !d.op.Flag("before_19")) {
    d.Refuse("counts what ceil_mode adds beyond the padding on some runtimes");
  }
}

// ONNX's checker fails on the older versions' function unless the axes are given.
void SpellMeanVariance(Draft& d) {
  if (d.since < 29) d.Insert("axes", d.op.IntList("axes"));
}

void SpellHammingWindow(Draft& d) {
  if (d.since < 29) return;
  for (const char* name : {"alpha", "beta"}) d.Insert(name, d.op.Float(name));
}

void SpellGridSample(Draft& d) {
  if (d.since >= 20) return;
  const Shape& shape = d.call.Input(0).shape;
  if (shape.has_rank() && shape.rank() != 4) d.Refuse(Format("needs rank 4, not {}", shape.rank()));
  const std::string& mode = d.op.String("mode");
  if (d.attributes.Find("mode") != nullptr && mode != "nearest") d.attributes.Set("mode", "bi" + mode);
}

void SpellRoiAlign(Draft& d) {
  constexpr std::string_view kMode = "coordinate_transformation_mode";
  if (d.since >= 16) return;
  d.ValueSince(16, kMode, "half_pixel");
  d.attributes.Erase(kMode);
}

void SpellDft(Draft& d) {
  if (d.since >= 20) return;
  const Ints axis = d.TakeInts(2).value_or(Ints{-2});
  if (axis.size() != 1) return d.Refuse("needs one axis");
  d.Insert("axis", axis[0]);
}

void SpellDropout(Draft& d) {
  if (d.since >= 12) return;
  if (d.TakeInts(2).value_or(Ints{0}) != Ints{0}) d.Refuse("has no training mode");
  if (d.call.HasOutput(1)) d.Refuse("leaves the mask unspecified outside training");
  // Outside training the ratio has no effect.
  d.input_count = 1;
  d.attributes.Erase("seed");
  const Tensor ratio = d.call.Has(1) ? d.call.Input(1).constant : Tensor();
  if (ratio && IsFloat(ratio.dtype()) && ratio.element_count() == 1) d.Insert("ratio", ratio.DoubleAt(0));
}

void SpellBatchNormalization(Draft& d) {
  if (d.since < 14 && (d.call.HasOutput(1) || d.call.HasOutput(2))) d.Refuse("has other outputs in training");
}

void SpellGroupNormalization(Draft& d) {
  if (d.op.Flag("per_group")) d.Refuse("has a scale for each channel, not for each group");
  d.attributes.Erase("per_group");
}

// These attributes concern only the 8-bit floats, which the opsets without them lack.
void SpellCast(Draft& d) {
  if (d.since < 19) d.attributes.Erase("saturate");
  if (d.since < 24) d.attributes.Erase("round_mode");
}

void SpellQuantization(Draft& d) {
  const bool quantizes = d.op.name() == "QuantizeLinear";
  const Abstract& scale = d.call.Input(1);
  if (d.since < 13) {
    // A scale of unknown rank is taken for a scalar only if nothing hints at more.
    const bool scalar =
        scale.shape.has_rank() ? scale.shape.element_count().Is(1) : d.attributes.Find("axis") == nullptr;
    if (!scalar) d.Refuse("has one scale for the whole tensor");
    d.attributes.Erase("axis");
  }
  if (d.since < 19) d.attributes.Erase("saturate");
  const DType implied = !quantizes ? scale.dtype : (d.call.Has(2) ? d.call.Input(2).dtype : DType::kUInt8);
  if (d.since < (quantizes ? 21 : 23) && d.op.DTypeAttr("output_dtype") == implied) d.attributes.Erase("output_dtype");
}

// From 24 a mask may be shorter than the keys.
void SpellAttention(Draft& d) {
  if (d.since >= 24 || !d.call.Has(3)) return;
  const auto size = [&](size_t input, int64_t axis) {
    const Shape& shape = d.call.Input(input).shape;
    return shape.has_rank() && shape.rank() >= -axis ? shape[axis] : Dim();
  };
  const Dim keys = size(1, -2) + (d.call.Has(4) ? size(4, -2) : Dim(0));
  if (!size(3, -1).MayBe(1) && !MayBeEqual(size(3, -1), keys)) d.Refuse("needs a mask as long as the keys");
}

// For the ops whose versions from opset 11 on differ by more than added attributes, inputs and types.
using Translation = void (*)(Draft&);
Translation FindTranslation(const Operation& op) {
  static const std::unordered_map<std::string_view, Translation> kTranslations = {
      {"Attention", SpellAttention},
      {"AveragePool", SpellAveragePool},
      {"BatchNormalization", SpellBatchNormalization},
      {"Cast", SpellCast},
      {"CastLike", SpellCast},
      {"DFT", SpellDft},
      {"DequantizeLinear", SpellQuantization},
      {"Dropout", SpellDropout},
      {"Gemm", [](Draft& d) { d.attributes.Erase("any_rank"); }},
      {"GridSample", SpellGridSample},
      {"GroupNormalization", SpellGroupNormalization},
      {"HammingWindow", SpellHammingWindow},
      {"Hardmax", SpellSoftmax},
      {"LogSoftmax", SpellSoftmax},
      {"LpPool", SpellPool},
      {"MaxPool", SpellCeilMode},
      {"MeanVarianceNormalization", SpellMeanVariance},
      {"Pad", SpellPad},
      {"QuantizeLinear", SpellQuantization},
      {"Reshape", SpellReshape},
      {"Resize", SpellResize},
      {"RoiAlign", SpellRoiAlign},
      {"ScatterElements", SpellScatter},
      {"ScatterND", SpellScatter},
      {"Softmax", SpellSoftmax},
      {"Split", SpellSplit},
      {"Squeeze", SpellSqueeze},
      {"Unsqueeze", SpellSqueeze},
  };
  if (op.Is(OpTrait::kReduces)) return SpellReduction;
  const auto found = kTranslations.find(op.name());
  return found == kTranslations.end() ? nullptr : found->second;
}

// An attribute that the version lacks is dropped if it has its default.
void FitAttributes(Draft& d) {
  for (const auto& [name, value] : d.op.attributes()) {
    if (d.version.FindAttribute(name) != nullptr || d.attributes.Find(name) == nullptr) continue;
    const AttributeSpec* canonical = d.op.signature().FindAttribute(name);
    if (canonical == nullptr || canonical->default_value != value) d.Refuse(Format("lacks attribute '{}'", name));
    d.attributes.Erase(name);
  }
}

void FitInputs(Draft& d) {
  const OpSignature& version = d.version;
  while (d.input_count > 0 && version.InputAt(d.input_count - 1) == nullptr) {
    if (d.call.Has(--d.input_count)) {
      const Parameter* parameter = d.op.signature().InputAt(d.input_count);
      d.Refuse(Format("lacks input '{}'", parameter != nullptr ? parameter->name : "?"));
    }
  }
  while (d.input_count > 0 && d.input_count < d.call.inputs.size() && !d.call.Has(d.input_count - 1)) --d.input_count;
  for (size_t i = 0; i < version.inputs.size() && d.constants.empty(); ++i) {
    if (version.inputs[i].arity == Arity::kRequired && !d.call.Has(i)) {
      d.Refuse(Format("needs input '{}'", version.inputs[i].name));
    }
  }
}

void FitOutputs(Draft& d) {
  for (size_t i = 0; i < d.call.outputs.size(); ++i) {
    if (d.version.OutputAt(i) == nullptr && d.call.HasOutput(i)) d.Refuse(Format("lacks output {}", i));
  }
}

void CheckTypes(Draft& d, std::span<const Abstract* const> values, const std::vector<AllowedTypes>& types,
                const std::vector<Parameter>& parameters) {
  for (size_t i = 0; i < values.size() && !types.empty(); ++i) {
    if (values[i] == nullptr) continue;
    const size_t slot = std::min(i, types.size() - 1);
    const AllowedTypes& allowed = types[slot];
    const std::string& name = parameters[slot].name;
    if (values[i]->other_type) {
      onnx::TypeProto type;
      Unpack(values[i]->other_type, type);
      if (type.has_sequence_type() && !allowed.sequences) d.Refuse(Format("takes no sequence for '{}'", name));
      if (type.has_optional_type() && !allowed.optionals) d.Refuse(Format("takes no optional for '{}'", name));
    }
    const DType dtype = values[i]->dtype;
    if (dtype == DType::kUnknown) continue;
    if (!allowed.tensors.contains(dtype)) d.Refuse(Format("takes no {} for '{}'", dtype, name));
    if (allowed.tied_to < 0 || !d.call.Has(allowed.tied_to)) continue;
    if (const DType tied = d.call.Input(allowed.tied_to).dtype; tied != dtype && tied != DType::kUnknown) {
      d.Refuse(Format("needs {} for '{}', not {}", tied, name, dtype));
    }
  }
}

void Translate(Draft& d, const OpVersion& version) {
  if (const Translation translation = FindTranslation(d.op)) translation(d);
  if (const std::string newer = NewerValue(d.call, d.since); !newer.empty()) d.Refuse("lacks " + newer);
  FitAttributes(d);
  FitInputs(d);
  FitOutputs(d);
  CheckTypes(d, std::span(d.call.inputs).first(d.input_count), version.inputs, version.signature->inputs);
  CheckTypes(d, d.call.outputs, version.outputs, version.signature->outputs);
}

}  // namespace

OpsetSpelling Spell(const Call& call, int opset) {
  OpsetSpelling canonical{.attributes = call.op.attributes(), .input_count = call.inputs.size()};
  // Other domains have opsets of their own, which a rewrite leaves alone.
  const OpSignature& signature = call.op.signature();
  const OpHistory* history = signature.standard && signature.domain.empty() ? FindOpHistory(signature.name) : nullptr;
  if (history == nullptr) return canonical;
  const OpVersion* version = history->At(opset);
  if (version == nullptr || version->deprecated) {
    canonical.obstacle = Format("opset {} {} {}", opset, version == nullptr ? "has no" : "deprecates", signature.name);
    return canonical;
  }
  Draft draft{std::move(canonical), call, call.op, *version->signature, opset, version->since};
  Translate(draft, *version);
  return std::move(static_cast<OpsetSpelling&>(draft));
}

std::optional<std::string> WhyUnspellable(const Call& call, int opset) {
  OpsetSpelling spelling = Spell(call, opset);
  if (spelling.obstacle.empty()) return std::nullopt;
  return std::move(spelling.obstacle);
}

}  // namespace opexpand::inline internal
