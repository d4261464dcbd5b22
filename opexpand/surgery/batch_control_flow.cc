// Batches If and Loop, where all rows take the same way. What passes in and out of a body has its rows in front.
#include <algorithm>

#include "opexpand/surgery/batch_rules.h"

namespace opexpand::batching {
namespace {

// Which of the values that a node hands on vary. Only its bodies can tell, so they are built until that stays the same.
class Variation {
 public:
  Variation(const BatchAxis& batch, size_t count) : batch_(batch), varies_(count) {}

  Value HandOn(size_t index, const Rows& x) {
    varies_[index] = varies_[index] || x.varies();
    return varies_[index] ? batch_.Merged(x, 0) : x.value;
  }
  Rows Take(size_t index, Value value, const Shape& row, int64_t place = 0) const {
    return {value, row, varies_[index] ? std::optional(place) : std::nullopt};
  }

  Values UntilSettled(const std::function<Values()>& build) {
    while (true) {
      const std::vector<bool> assumed = varies_;
      try {
        Values results = build();
        if (varies_ == assumed) return results;
      } catch (const Error&) {
        if (varies_ == assumed) throw;
      }
    }
  }

 private:
  const BatchAxis& batch_;
  std::vector<bool> varies_;
};

RowsList If(const Step& step) {
  Variation outputs(step.batch, step.call.outputs.size());
  const auto branch = [&](const char* name) {
    const RowsList results = step.batch_graph(step.op.GraphAttr(name), {}, step.captures);
    Values values;
    for (size_t i = 0; i < results.size(); ++i) values.push_back(outputs.HandOn(i, results[i]));
    return values;
  };
  const Values values = outputs.UntilSettled([&] {
    return step.e.If(step.Shared(0), [&] { return branch("then_branch"); }, [&] { return branch("else_branch"); });
  });
  RowsList results;
  for (size_t i = 0; i < values.size(); ++i) {
    results.push_back(step.call.HasOutput(i) ? outputs.Take(i, values[i], step.call.Output(i).shape) : Rows());
  }
  return results;
}

RowsList Loop(const Step& step) {
  constexpr size_t kFirstCarried = 2;
  const Graph& body = step.op.GraphAttr("body");
  const size_t carried_count = body.inputs.size() - kFirstCarried;
  const auto row_of_input = [&](size_t index) { return body.value(body.inputs[index].value).abstract.shape; };
  Variation outputs(step.batch, body.outputs.size() - 1);
  const auto iterate = [&](Value iteration, const Values& carried) {
    const Shape condition = row_of_input(1).is_static() ? row_of_input(1) : Shape::Scalar();
    RowsList inputs = {{iteration, Shape::Scalar()},
                       {step.e.Constant(Tensor::FromInts(DType::kBool, condition.sizes(), {1})), condition}};
    for (size_t i = 0; i < carried_count; ++i) {
      inputs.push_back(outputs.Take(i, carried[i], row_of_input(kFirstCarried + i)));
    }
    const RowsList results = step.batch_graph(body, inputs, step.captures);
    if (results[0].varies()) Decline("rows may leave it after different numbers of steps");
    Emitter::LoopStep next = {.go_on = results[0].value};
    for (size_t i = 0; i + 1 < results.size(); ++i) {
      (i < carried_count ? next.carried : next.scanned).push_back(outputs.HandOn(i, results[i + 1]));
    }
    return next;
  };
  const Values values = outputs.UntilSettled([&] {
    Values initial;
    for (size_t i = 0; i < carried_count; ++i) initial.push_back(outputs.HandOn(i, step.inputs[kFirstCarried + i]));
    return step.e.Loop(step.Shared(0), step.Shared(1), initial, iterate);
  });
  RowsList results;
  for (size_t i = 0; i < step.call.outputs.size(); ++i) {
    const int64_t place = i < carried_count ? 0 : 1;
    results.push_back(step.call.HasOutput(i) ? outputs.Take(i, values[i], step.call.Output(i).shape, place) : Rows());
  }
  return results;
}

}  // namespace

BatchRule ControlFlowRule(const Operation& op) {
  return op.name() == "If" ? If : op.Is(OpTrait::kLoops) ? Loop : nullptr;
}

}  // namespace opexpand::batching
