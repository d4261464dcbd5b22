// Other random numbers from uniform ones. They have the op's distribution, and not a runtime's sequence for a seed.
#include <numbers>

#include "opexpand/rules/families.h"

namespace opexpand::inline internal {
namespace {

DType ResultType(const Op& op) { return op.HasAttr("dtype") ? op.DTypeAttr("dtype") : op.Input(0).dtype(); }

Value AtLeastFloat32(Value x) { return x.dtype() == DType::kFloat64 ? x : x.emitter().Cast(x, DType::kFloat32); }

// By Box and Muller's transform.
RuleBody FromUniform(const char* uniform) {
  return [uniform](Emitter& e, const Op& op) {
    const DType dtype = ResultType(op);
    const DType work = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
    const auto draw = [&](int stream) {
      Attributes attributes = Attributes(op.attributes()).Erase("mean").Erase("scale").Set("dtype", work);
      if (op.HasAttr("seed")) attributes.Set("seed", 2 * op.Float("seed") + stream);
      return e.Emit(uniform, op.Inputs(), attributes);
    };
    // The least step of a uniform float32. A generator may return either end of its range.
    const Value radius = e.Sqrt(-2 * e.Log(e.Max(draw(1), 0x1p-24)));
    return e.Cast(radius * e.Cos(draw(2) * (2 * std::numbers::pi)) * op.Float("scale") + op.Float("mean"), dtype);
  };
}

// A draw's class is the count of running sums of chances that it has reached.
Value Multinomial(Emitter& e, const Op& op) {
  if (op.Input(0).rank() != 2) ThrowInvalid("its input must have a row of classes for each batch entry");
  const Value logits = AtLeastFloat32(op.Input(0));
  const Value sums = e.Unsqueeze(e.CumSum(e.Softmax(logits), 1), {1});
  // The last sum is 1 but for rounding, which must not give a class without a chance.
  const Value total = e.Expand(e.Slice(sums, 2, -1, sums.size(2)), {logits.size(0), op.Int("sample_size"), 1});
  const Value draws =
      total * e.Emit("RandomUniformLike", {total}, Attributes(op.attributes()).Erase("dtype").Erase("sample_size"));
  return e.Cast(e.ReduceSum(e.CastLike(sums <= draws && sums < total, sums), {2}, false), op.DTypeAttr("dtype"));
}

}  // namespace

void AddRandomRules(RuleRegistry& rules) {
  rules.Add("RandomNormal", "uniform", FromUniform("RandomUniform"))
      .Sample("() => (y) { y = RandomNormal<shape = [2, 3]>() }");
  rules.Add("RandomNormalLike", "uniform", FromUniform("RandomUniformLike"));

  rules
      .Add("RandomUniform", "like",
           [](Emitter& e, const Op& op) {
             const Value like = e.Full(op.IntList("shape"), 0, op.DTypeAttr("dtype"));
             return e.Emit("RandomUniformLike", {like}, Attributes(op.attributes()).Erase("shape"));
           })
      .Sample("() => (y) { y = RandomUniform<shape = [2, 3]>() }");
  rules
      .Add("RandomUniformLike", "shaped",
           [](Emitter& e, const Op& op) {
             if (!op.Input(0).shape().is_static()) Decline("its shape is not fixed");
             const DType dtype = ResultType(op);
             return e.Emit("RandomUniform", Values(),
                           Attributes(op.attributes()).Set("shape", op.Input(0).shape().sizes()).Set("dtype", dtype));
           })
      .Sample("(T[2,3] x) => (y) { y = RandomUniformLike<dtype = 1>(x) }");

  rules.Add("Multinomial", "uniform", Multinomial);
  rules.Add("Bernoulli", "uniform", [](Emitter& e, const Op& op) {
    const Value chances = AtLeastFloat32(op.Input(0));
    const Value draws = e.Emit("RandomUniformLike", {chances}, Attributes(op.attributes()).Erase("dtype"));
    return e.Cast(draws < chances, ResultType(op));
  });
}

}  // namespace opexpand::inline internal
