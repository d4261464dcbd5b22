#include "opexpand/surgery/batch_rules.h"

#include <algorithm>

#include "opexpand/ops/queries.h"

namespace opexpand::batching {
namespace {

std::string InputName(const Operation& op, size_t index) {
  const Parameter* parameter = op.signature().InputAt(index);
  return parameter != nullptr ? Format("'{}'", parameter->name) : Format("{}", index);
}

}  // namespace

const Shape& Step::OutputRow(size_t index) const {
  const Shape& shape = call.Output(index).shape;
  if (!shape.has_rank()) Decline("the rank of its result is unknown");
  return shape;
}

Value Step::Shared(size_t index) const {
  if (!Has(index)) return {};
  if (inputs[index].varies()) Decline("its input {} differs from row to row", InputName(op, index));
  return inputs[index].value;
}

Ints Step::FixedInts(size_t index) const {
  Shared(index);
  const std::optional<Ints> ints = call.Input(index).ints();
  if (!ints) Decline("its input {} is not a constant", InputName(op, index));
  return *ints;
}

Values Step::Again(const std::map<size_t, Value>& changed, const Attributes& attributes) const {
  IntList operands;
  for (size_t i = 0; i < std::max(inputs.size(), changed.rbegin()->first + 1); ++i) {
    operands.items.emplace_back(changed.contains(i) ? changed.at(i) : Shared(i));
  }
  Operation again = op;
  for (const auto& [name, attribute] : attributes) again.attributes().Set(name, attribute);
  return e.Emit(again, operands.items, {}, output_count);
}

RowsList Step::Results(const Frame& frame, const Values& values) const {
  RowsList results;
  for (size_t i = 0; i < values.size(); ++i) {
    results.push_back(call.HasOutput(i) ? frame.Result(batch, values[i], OutputRow(i)) : Rows());
  }
  return results;
}

const Rows& Largest(const RowsList& operands) {
  return *std::ranges::max_element(operands, {},
                                   [](const Rows& x) { return x.varies() ? x.row.element_count().min() : -1; });
}

RowsList AlongAxis(const Step& step) {
  const RowsList data(step.inputs.begin(), step.inputs.begin() + DataInputCount(step.call));
  const int64_t axis = step.Axis(step.op.Int("axis"));
  const bool acts_on_rest = step.op.Is(OpTrait::kAlongLastAxes) || step.op.IntOr("flatten", 0) != 0;
  const Frame frame = acts_on_rest ? Frame::Before(Largest(data), axis) : Frame::Avoiding(Largest(data), {axis});
  std::map<size_t, Value> changed;
  for (size_t i = 0; i < data.size(); ++i) changed[i] = frame.Of(step.batch, data[i]);
  const Values results = step.Again(changed, frame.apart ? Attributes{{"axis", frame.Axis(axis)}} : Attributes());
  return step.Results(step.op.IntOr("keepdims", 1) != 0 ? frame : frame.Without({axis}), results);
}

}  // namespace opexpand::batching
