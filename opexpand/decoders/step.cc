#include "opexpand/decoders/step.h"

#include <algorithm>

namespace opexpand::decoders {

Abstracts InferWithGaps::Infer(const Call& call) const {
  if (model == nullptr || call.op.name() != model->op.name()) return infer_.Infer(call);
  Call with_gaps = call;
  for (size_t index = 0; index < call.outputs.size(); ++index) {
    if (model->outputs[index] == kNoValue) with_gaps.outputs[index] = nullptr;
  }
  Abstracts results = infer_.Infer(with_gaps);
  for (size_t index = 0; index < std::min(results.size(), call.outputs.size()); ++index) {
    if (!with_gaps.HasOutput(index)) results[index] = {};
  }
  return results;
}

void InferWithGaps::OpenGaps(Graph& graph) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    for (ValueId& output : graph.node(id).outputs) {
      if (graph.value(output).abstract.dtype == DType::kUnknown) output = kNoValue;
    }
  }
}

Fixed Step::Read(ValueId value, std::optional<int64_t> cleared) {
  Fixed fixed = lookup_(value, cleared);
  reads_counts_ |= fixed.reads_counts;
  return fixed;
}

Values Step::Inputs() {
  Values inputs;
  for (size_t index = 0; index < node.inputs.size(); ++index) inputs.push_back(Input(index));
  return inputs;
}

Layout Step::ResultLayout(size_t output) const {
  const Shape& shape = call.Output(output).shape;
  if (!shape.has_rank()) Decline("the rank of its result is not known");
  Layout layout;
  for (const Dim& dim : shape.dims()) {
    if (const std::optional<Extent> extent = sizes.AsSize(dim)) {
      layout.push_back({*extent});
      continue;
    }
    AxisLayout inherited;
    for (const ValueId operand : node.Operands()) {
      for (const AxisLayout& axis : lookup_(operand, {}).layout) {
        if (!ProvablyEqual(sizes.DimOf(axis), dim)) continue;
        if (!inherited.empty() && inherited != axis) Decline("its operands merge the tokens' axis in different orders");
        inherited = axis;
      }
    }
    if (inherited.empty()) {
      Decline("its result has the shape {}, which does not simply count rows and tokens for a cache of {}", shape,
              sizes.length);
    }
    layout.push_back(std::move(inherited));
  }
  return layout;
}

const Dims& Step::Elements(size_t input) const {
  const std::optional<Dims>& elements = call.Input(input).elements;
  if (!elements) Decline("its input {} is known only in a run", input);
  return *elements;
}

Ints Step::Constants(size_t input) const {
  const std::optional<Ints> ints = call.Input(input).ints();
  if (!ints) Decline("its input {} is no constant", input);
  return *ints;
}

Values Step::Again(const Values& inputs) {
  Values captures;
  for (const ValueId capture : node.captures) captures.push_back(Read(capture).value);
  infer_.model = &node;
  const std::unique_ptr<InferWithGaps, void (*)(InferWithGaps*)> undo(
      &infer_, [](InferWithGaps* infer) { infer->model = nullptr; });
  return e.Emit(op, IntList(inputs).items, captures, node.outputs.size());
}

std::vector<Fixed> Step::Repeated(const Values& inputs) {
  const Values values = Again(inputs);
  std::vector<Fixed> results(values.size());
  for (size_t index = 0; index < values.size(); ++index) {
    if (call.HasOutput(index)) results[index] = {values[index], ResultLayout(index)};
  }
  return results;
}

}  // namespace opexpand::decoders
