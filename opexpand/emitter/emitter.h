// Builds a graph, inferring, casting and simplifying each node as it is emitted.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "opexpand/emitter/value.h"
#include "opexpand/infer/expander_infer.h"

namespace opexpand {

// Ops are emitted in their canonical form, as the newest opset spells them. Methods that carry an op's name are
// shorthand for Emit(). Axes may be negative.
class Emitter {
 public:
  static constexpr int64_t kEnd = Dim::kUnbounded;

  Emitter(const OpRegistry& ops, const ExpanderInfer& infer);
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;
  ~Emitter();

  Value Input(std::string name, Abstract type);
  // The graph of these results, ordered from them. The emitter and its values can't be used afterwards.
  Graph Finish(const Values& results, const Strings& names = {});

  // Inputs of one signature group are cast to their common type. A node that changes nothing, or that exists already,
  // is not added, and one whose integer contents are known becomes a constant. Value() is an absent input.
  Value Emit(std::string_view op, std::initializer_list<Operand> inputs, Attributes attributes = {});
  Value Emit(std::string_view op, const Values& inputs, Attributes attributes = {});
  Values EmitMany(std::string_view op, std::initializer_list<Operand> inputs, Attributes attributes, size_t outputs);
  Values EmitMany(std::string_view op, const Values& inputs, Attributes attributes, size_t outputs);
  // The general form. `captures` are what the subgraphs among the attributes refer to.
  Values Emit(const Operation& op, std::span<const Operand> inputs, const Values& captures, size_t outputs);
  // Emits the nodes of a graph or subgraph on these inputs, and returns its outputs.
  Values Inline(const Graph& graph, const Values& inputs, const Values& captures = {});

  Value Constant(const Tensor& tensor);
  // A C++ scalar as a constant of that type; an error if it overflows, or a nonzero one rounds to 0. A Value is cast.
  Value Cast(Operand x, DType dtype);
  Value CastLike(Operand x, Value like) { return Cast(x, like.dtype()); }
  Value List(const IntList& list);

  // Sizes. The same calls serve static and dynamic shapes.
  Value ShapeOf(Value x, int64_t begin = 0, int64_t end = kEnd);  // An int64 vector of the sizes in [begin, end).
  Value SizeOf(Value x, int64_t begin = 0, int64_t end = kEnd);   // Their product, an int64 scalar.
  Value Range(Operand start, Operand limit, Operand delta = 1) { return Emit("Range", {start, limit, delta}); }
  Value Full(const IntList& shape, Operand value, DType dtype) { return Expand(Cast(value, dtype), shape); }

  Value Abs(Value x) { return Emit("Abs", {x}); }
  Value Atan(Value x) { return Emit("Atan", {x}); }
  Value Ceil(Value x) { return Emit("Ceil", {x}); }
  Value Cos(Value x) { return Emit("Cos", {x}); }
  Value Erf(Value x) { return Emit("Erf", {x}); }
  Value Exp(Value x) { return Emit("Exp", {x}); }
  Value Floor(Value x) { return Emit("Floor", {x}); }
  Value IsNaN(Value x) { return Emit("IsNaN", {x}); }
  Value Log(Value x) { return Emit("Log", {x}); }
  Value Relu(Value x) { return Emit("Relu", {x}); }
  Value Round(Value x) { return Emit("Round", {x}); }
  Value Sigmoid(Value x) { return Emit("Sigmoid", {x}); }
  Value Sin(Value x) { return Emit("Sin", {x}); }
  Value Softplus(Value x) { return Emit("Softplus", {x}); }
  Value Sqrt(Value x) { return Emit("Sqrt", {x}); }
  Value Tanh(Value x) { return Emit("Tanh", {x}); }
  Value Max(Operand a, Operand b) { return Emit("Max", {a, b}); }
  Value Min(Operand a, Operand b) { return Emit("Min", {a, b}); }
  Value Pow(Value base, Operand exponent) { return Emit("Pow", {base, exponent}); }
  Value Clip(Value x, Operand min, Operand max) { return Emit("Clip", {x, min, max}); }
  Value Where(Value condition, Operand yes, Operand no) { return Emit("Where", {condition, yes, no}); }
  Value MatMul(Value a, Value b) { return Emit("MatMul", {a, b}); }
  Value Softmax(Value x, int64_t axis = -1);

  // With no axes, nothing is reduced.
  Value Reduce(std::string_view op, Value x, const Ints& axes, bool keepdims = true);
  Value ReduceMax(Value x, const Ints& axes, bool keepdims = true) { return Reduce("ReduceMax", x, axes, keepdims); }
  Value ReduceMean(Value x, const Ints& axes, bool keepdims = true) { return Reduce("ReduceMean", x, axes, keepdims); }
  Value ReduceMin(Value x, const Ints& axes, bool keepdims = true) { return Reduce("ReduceMin", x, axes, keepdims); }
  Value ReduceProd(Value x, const Ints& axes, bool keepdims = true) { return Reduce("ReduceProd", x, axes, keepdims); }
  Value ReduceSum(Value x, const Ints& axes, bool keepdims = true) { return Reduce("ReduceSum", x, axes, keepdims); }
  Value ArgMax(Value x, int64_t axis, bool keepdims = true);
  Value CumSum(Value x, int64_t axis, bool exclusive = false, bool reverse = false);

  // A 0 is a size, not "copy". Prefer sizes to a -1, which has no answer when the tensor is empty.
  Value Reshape(Value x, const IntList& shape);
  // Reshapes the axes [begin, end) into `sizes`, and leaves the others.
  Value ReshapeAxes(Value x, int64_t begin, int64_t end, const IntList& sizes);
  Value MergeAxes(Value x, int64_t begin, int64_t end = kEnd);
  Value Squeeze(Value x, const Ints& axes);
  Value Unsqueeze(Value x, const Ints& axes);
  Value Transpose(Value x, const Ints& permutation);
  Value SwapAxes(Value x, int64_t a, int64_t b);
  Value MoveAxis(Value x, int64_t from, int64_t to);
  Value Expand(Value x, const IntList& shape) { return Emit("Expand", {x, List(shape)}); }
  Value BroadcastTo(Value x, const IntList& shape) { return Emit("opexpand.BroadcastTo", {x, List(shape)}); }
  Value Slice(Value x, int64_t axis, Operand begin, Operand end = kEnd, int64_t step = 1);
  Value Concat(const Values& parts, int64_t axis);
  // Pads one axis with a constant.
  Value Pad(Value x, int64_t axis, Operand before, Operand after, Operand fill = 0);
  Value Gather(Value x, Operand indices, int64_t axis = 0);
  Value GatherElements(Value x, Value indices, int64_t axis);

  // The tensors of one rank, on every rank of its group. `root_rank` counts within the group.
  Values Broadcast(const Values& tensors, int64_t root_rank, const std::string& group = "world");

  // While a body runs, all that is emitted goes into it, and the outer values that it uses are captured. Its own values
  // can't be used after it. A Loop's body may be built more than once, until the carried shapes hold in every
  // iteration.
  Values If(Value condition, const std::function<Values()>& then_branch, const std::function<Values()>& else_branch);
  struct LoopStep {
    Values carried;
    Values scanned;  // Stacked along a new first axis.
    Value go_on;     // A bool scalar; absent means true.
  };
  // Returns the final carried values, then the scanned ones. Value() as trip count means no limit; as condition, true.
  Values Loop(Operand trip_count, Value condition, const Values& initial,
              const std::function<LoopStep(Value iteration, const Values& carried)>& body);

  const OpRegistry& ops() const { return ops_; }
  const Abstract& AbstractOf(Value value) const;
  // The value's name in messages: "'x'", or "the output of Foo".
  std::string Describe(Value value) const;

 private:
  class Scope;

  Scope& ScopeOf(Value value) const;
  ValueId Resolve(Value value);
  Value Wrap(ValueId id);
  Subgraph BuildSubgraph(const Abstracts& inputs, Values& captures, const std::function<Values(const Values&)>& body);

  const OpRegistry& ops_;
  const ExpanderInfer& infer_;
  std::vector<std::unique_ptr<Scope>> scopes_;  // The main graph, then the subgraphs that are open.
  int scopes_opened_ = 0;
};

}  // namespace opexpand
