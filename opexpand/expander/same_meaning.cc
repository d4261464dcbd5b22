#include "opexpand/expander/same_meaning.h"

#include <algorithm>
#include <cmath>

#include "opexpand/ir/text.h"

namespace opexpand::inline internal {
namespace {

// An op that adds axes counts them in its result.
int64_t RankOfAxes(const Call& call) {
  const auto rank = [](const Abstract& value) { return value.shape.has_rank() ? value.shape.rank() : 0; };
  if (!call.Has(0) || !call.Input(0).shape.has_rank()) return 0;
  const bool adds_axes = call.HasOutput(0) && (call.op.name() == "Unsqueeze" || call.op.name() == "OneHot");
  return rank(adds_axes ? call.Output(0) : call.Input(0));
}

// A reduction's axes are a set; a Slice's go with its other lists.
Ints AxesFromStart(Ints axes, const Call& call) {
  for (int64_t& axis : axes) axis += axis < 0 ? RankOfAxes(call) : 0;
  if (call.op.Is(OpTrait::kReduces) || call.op.Is(OpTrait::kOnlyReshapes)) std::ranges::sort(axes);
  return axes;
}

// Whether the list is what ONNX takes for an attribute whose default depends on the inputs.
bool IsImplied(std::string_view name, const Ints& values, const Call& call) {
  const auto all_are = [&](int64_t value) { return std::ranges::count(values, value) == std::ssize(values); };
  if (!call.op.signature().standard) return false;
  if (name == "strides" || name == "dilations") return all_are(1);
  if (name == "pads" || name == "output_padding") return all_are(0);
  if (name == "perm") return std::ranges::is_sorted(values, std::greater()) && std::ssize(values) == RankOfAxes(call);
  if (name != "kernel_shape" || !call.Has(1) || !call.Input(1).shape.is_static()) return false;
  const Ints weights = call.Input(1).shape.sizes();
  return weights.size() == values.size() + 2 && std::equal(values.begin(), values.end(), weights.begin() + 2);
}

bool MeanSame(std::string_view name, const Attribute* sought, const Attribute* found, const Call& call) {
  if (sought == nullptr || found == nullptr) {
    const Attribute* stated = sought != nullptr ? sought : found;
    return stated == nullptr || (stated->As<Ints>() != nullptr && IsImplied(name, *stated->As<Ints>(), call));
  }
  if (sought->kind() != found->kind()) return false;
  if (const auto* real = sought->As<float>()) return Near(*found->As<float>(), *real, DType::kFloat32);
  if (name == "axis" && sought->As<int64_t>() != nullptr) {
    return AxesFromStart({*sought->As<int64_t>()}, call) == AxesFromStart({*found->As<int64_t>()}, call);
  }
  if (name == "axes" && sought->As<Ints>() != nullptr) {
    return AxesFromStart(*sought->As<Ints>(), call) == AxesFromStart(*found->As<Ints>(), call);
  }
  // Old opsets' Softmax acts on all the axes from `axis` on, which from the last is just that one.
  if (name == "flatten" && AxesFromStart({call.op.IntOr("axis", 0)}, call)[0] == RankOfAxes(call) - 1) return true;
  return *sought == *found;
}

}  // namespace

bool Near(double found, double sought, DType dtype) {
  const double tolerance = dtype == DType::kBFloat16  ? 8e-3
                           : dtype == DType::kFloat16 ? 1e-3
                           : IsFloat(dtype)           ? 1e-5
                                                      : 0;
  return found == sought || std::abs(found - sought) <= tolerance * std::abs(sought);
}

std::optional<std::string> OtherAttribute(const Operation& sought, const Call& found) {
  const auto text = [](const Attribute* value) { return value != nullptr ? ToString(*value) : "its default"; };
  for (const AttributeSpec& spec : sought.signature().attributes) {
    const Attribute* wanted = sought.Find(spec.name);
    const Attribute* given = found.op.Find(spec.name);
    if (!MeanSame(spec.name, wanted, given, found)) {
      return Format("{} = {}, not {}", spec.name, text(given), text(wanted));
    }
  }
  return std::nullopt;
}

bool NamesSameAxes(const Abstract& sought, const Call& found, size_t input) {
  const Parameter* parameter = found.op.signature().InputAt(input);
  if (parameter == nullptr || (parameter->name != "axes" && parameter->name != "axis") || !sought.constant) {
    return false;
  }
  const std::optional<Ints> wanted = sought.ints();
  const bool reduces_all =
      !found.Has(input) && found.op.Is(OpTrait::kReduces) && found.op.IntOr("noop_with_empty_axes", 0) == 0;
  const std::optional<Ints> given = found.Has(input) ? found.Input(input).ints()
                                    : reduces_all && RankOfAxes(found) > 0
                                        ? std::optional(AxisRange(0, RankOfAxes(found)))
                                        : std::nullopt;
  return wanted && given && AxesFromStart(*wanted, found) == AxesFromStart(*given, found);
}

}  // namespace opexpand::inline internal
