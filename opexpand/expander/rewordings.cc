#include "opexpand/expander/rewordings.h"

#include <algorithm>

namespace opexpand::inline internal {
namespace {

// Many backends hold every tensor as an image.
constexpr int64_t kImageRank = 4;

Values Again(Emitter& e, const Op& op, const Values& inputs, const Attributes& attributes) {
  return e.Emit(Operation(e.ops().Get(op.name()), attributes), IntList(inputs).items, op.Captures(), op.output_count());
}

Values WithStatedDefaults(Emitter& e, const Op& op) {
  Attributes attributes = op.attributes();
  for (const AttributeSpec& spec : op.signature().attributes) {
    if (spec.default_value && attributes.Find(spec.name) == nullptr) attributes.Set(spec.name, *spec.default_value);
  }
  if (std::ranges::distance(attributes) == std::ranges::distance(op.attributes())) Decline("it has no default left");
  return Again(e, op, op.Inputs(), attributes);
}

Values WithOmittedDefaults(Emitter& e, const Op& op) {
  Attributes attributes = op.attributes();
  for (const AttributeSpec& spec : op.signature().attributes) {
    const Attribute* stated = attributes.Find(spec.name);
    if (stated != nullptr && spec.default_value == *stated) attributes.Erase(spec.name);
  }
  return Again(e, op, op.Inputs(), attributes);
}

Values WithShortInputList(Emitter& e, const Op& op) {
  Values inputs = op.Inputs();
  while (!inputs.empty() && !inputs.back().present()) inputs.pop_back();
  return Again(e, op, inputs, op.attributes());
}

// Only the data is reshaped, so the other inputs must not depend on its axes.
bool IsData(const Op& op, size_t input) { return op.Has(input) && (input == 0 || op.Is(OpTrait::kBroadcasts)); }

void RequireScalarParameters(const Op& op) {
  for (size_t i = 0; i < op.Inputs().size(); ++i) {
    if (op.Has(i) && !IsData(op, i) && op.Input(i).rank() > 0) Decline("input {} is not a scalar", i);
  }
}

// The op on its data as `change` leaves it, reshaped back.
Value OnChangedData(Emitter& e, const Op& op, const std::function<Value(Value data, const Ints& result)>& change) {
  RequireScalarParameters(op);
  const Shape shape = Again(e, op, op.Inputs(), op.attributes())[0].shape();
  if (!shape.is_static() || shape.element_count().Is(0)) Decline("its shape is not fixed, or empty");
  Values inputs = op.Inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (IsData(op, i)) inputs[i] = change(inputs[i], shape.sizes());
  }
  return e.Reshape(Again(e, op, inputs, op.attributes())[0], shape.sizes());
}

Value OfRank(Value x, int64_t rank) {
  return x.emitter().Reshape(x, IntList(Ints(std::max<int64_t>(rank - x.rank(), 0), 1)) + x.emitter().ShapeOf(x));
}

Value WithEqualRanks(Emitter& e, const Op& op) {
  return OnChangedData(e, op, [](Value x, const Ints& result) { return OfRank(x, std::ssize(result)); });
}

Value OnImages(Emitter& e, const Op& op) {
  return OnChangedData(e, op, [](Value x, const Ints&) { return OfRank(x, kImageRank); });
}

Value OnEqualRows(Emitter& e, const Op& op) {
  return OnChangedData(e, op, [&](Value x, const Ints& result) {
    const int64_t row = result.empty() ? 1 : result.back();
    return e.Reshape(e.Expand(x, result), {1, 1, ElementCount(result) / row, row});
  });
}

Value Commuted(Emitter& e, const Op& op) {
  if (op.Inputs().size() != 2) Decline("it has not two inputs");
  return Again(e, op, {op.Input(1), op.Input(0)}, op.attributes())[0];
}

Values WithAxisFromStart(Emitter& e, const Op& op) {
  const int64_t axis = NormalizeAxis(op.Int("axis"), op.Input(0).rank());
  return Again(e, op, op.Inputs(), Attributes(op.attributes()).Set("axis", axis));
}

// On [1, before, axis, after] or, if nothing follows the axis, on [1, 1, before, axis].
Values AlongAxisOfImage(Emitter& e, const Op& op) {
  if (op.IntOr("flatten", 0) != 0) Decline("it acts over several axes");
  const Value first = op.Input(0);
  const int64_t axis = NormalizeAxis(op.Int("axis"), first.rank());
  const bool is_last = axis == first.rank() - 1;
  Values inputs = op.Inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (i > 0 && op.signature().InputAt(i)->arity != Arity::kVariadic) continue;
    const Value x = inputs[i];
    inputs[i] = e.Reshape(x, is_last ? IntList{1, 1, e.SizeOf(x, 0, axis), x.size(axis)}
                                     : IntList{1, e.SizeOf(x, 0, axis), x.size(axis), e.SizeOf(x, axis + 1)});
  }
  const int64_t moved = is_last ? 3 : 2;
  Values outputs = Again(e, op, inputs, Attributes(op.attributes()).Set("axis", moved));
  for (Value& y : outputs) y = e.Reshape(y, {e.ShapeOf(first, 0, axis), y.size(moved), e.ShapeOf(first, axis + 1)});
  return outputs;
}

// Moves the reduced axes to the end, and merges them.
Value OverRowsOfImage(Emitter& e, const Op& op) {
  const Value x = op.Input(0);
  Ints axes = NormalizeAxes(op.Has(1) ? op.Input(1).ints() : Ints{}, x.rank());
  if (axes.empty() && op.Flag("noop_with_empty_axes")) Decline("it reduces nothing");
  if (axes.empty()) axes = AxisRange(0, x.rank());
  const auto is_kept = [&](int64_t axis) { return std::ranges::count(axes, axis) == 0; };
  Ints order = AxisRange(0, x.rank());
  const int64_t kept = std::ranges::stable_partition(order, is_kept).begin() - order.begin();
  const Value moved = e.Transpose(x, order);
  const Value rows = e.Reshape(moved, {1, 1, e.SizeOf(moved, 0, kept), e.SizeOf(moved, kept)});
  IntList shape;
  for (const int64_t axis : AxisRange(0, x.rank())) {
    if (is_kept(axis) || op.Flag("keepdims")) shape += {is_kept(axis) ? Operand(x.size(axis)) : 1};
  }
  return e.Reshape(e.Reduce(op.name(), rows, {3}), shape);
}

}  // namespace

std::vector<const Rule*> RewordingsOf(const Call& call, std::deque<Rule>& storage) {
  std::vector<const Rule*> rules;
  const Operation& op = call.op;
  if (op.effect() != Effect::kPure) return rules;
  const auto add = [&](bool applies, const char* name, RuleBody body) {
    if (!applies) return;
    rules.push_back(&storage.emplace_back(
        Rule{.op = op.name(), .name = name, .body = std::move(body), .keeps_op = true, .opset = kNewestOpset}));
  };
  using enum OpTrait;
  const bool has_axis = op.Is(kAlongAxis) && op.HasAttr("axis");
  const bool is_elementwise = op.Is(kElementwise) && call.outputs.size() == 1;
  add(!call.inputs.empty() && call.inputs.back() == nullptr, "short-inputs", WithShortInputList);
  add(!op.signature().attributes.empty(), "stated-defaults", WithStatedDefaults);
  add(!op.attributes().empty(), "omitted-defaults", WithOmittedDefaults);
  add(has_axis, "axis-from-start", WithAxisFromStart);
  add(has_axis, "image-axis", AlongAxisOfImage);
  add(op.Is(kCommutative), "commuted", Commuted);
  add(is_elementwise && op.Is(kBroadcasts), "equal-ranks", WithEqualRanks);
  add(is_elementwise, "image", OnImages);
  add(is_elementwise, "equal-rows", OnEqualRows);
  add(op.Is(kReduces) && op.signature().standard, "image-rows", OverRowsOfImage);
  return rules;
}

}  // namespace opexpand::inline internal
