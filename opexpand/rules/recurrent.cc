// RNN, GRU, LSTM and Scan. The inputs of all time steps are projected at once, before the loop.
#include <algorithm>
#include <cctype>

#include "opexpand/emitter/helpers.h"
#include "opexpand/ir/limits.h"
#include "opexpand/rules/coordinates.h"
#include "opexpand/rules/iteration.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

constexpr size_t kX = 0, kW = 1, kR = 2, kBias = 3, kLengths = 4, kFirstState = 5, kPeepholes = 7;
// ONNX Runtime's DynamicQuantizeLSTM has a scale and a zero point for each matrix, which is stored transposed.
constexpr size_t kWScale = 8;

using Activation = std::function<Value(Value)>;

// Hands out activation_alpha or activation_beta, in order, to the activations that take one.
class ParameterQueue {
 public:
  ParameterQueue(const Op& op, std::string_view attribute)
      : values_(op.HasAttr(attribute) ? op.FloatList(attribute) : Floats()) {}
  float Next(float fallback) { return next_ < values_.size() ? values_[next_++] : fallback; }

 private:
  Floats values_;
  size_t next_ = 0;
};

Activation ReadActivation(Emitter& e, const std::string& name, ParameterQueue& alphas, ParameterQueue& betas) {
  const auto is = [&](std::string_view known) {
    return std::ranges::equal(name, known, [](uint8_t a, uint8_t b) { return std::tolower(a) == std::tolower(b); });
  };
  const auto emit = [&e](const char* op, const Attributes& attributes = {}) -> Activation {
    return [&e, op, attributes](Value x) { return e.Emit(op, {x}, attributes); };
  };
  for (const char* plain : {"Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"}) {
    if (is(plain)) return emit(plain);
  }
  if (is("LeakyRelu")) return emit("LeakyRelu", {{"alpha", alphas.Next(0.01F)}});
  if (is("ThresholdedRelu")) return emit("ThresholdedRelu", {{"alpha", alphas.Next(1)}});
  if (is("Elu")) return emit("Elu", {{"alpha", alphas.Next(1)}});
  if (is("HardSigmoid")) return emit("HardSigmoid", {{"alpha", alphas.Next(0.2F)}, {"beta", betas.Next(0.5F)}});
  if (is("Affine")) return [a = alphas.Next(1), b = betas.Next(0)](Value x) { return a * x + b; };
  if (is("ScaledTanh")) return [&e, a = alphas.Next(1), b = betas.Next(1)](Value x) { return a * e.Tanh(b * x); };
  ThrowInvalid("'{}' is not an activation of a recurrent op", name);
}

// The weights and activations of one direction.
class Layer {
 public:
  Layer(Emitter& e, const Op& op, int64_t direction, const Strings& usual_activations)
      : e_(e),
        op_(op),
        direction_(direction),
        hidden_(op.HasAttr("hidden_size") ? Positive(op, "hidden_size", limits::kElements)
                                          : op.Input(kR).static_size(op.Has(kWScale) ? 1 : 2)) {
    const size_t count = usual_activations.size();
    const bool given = op.HasAttr("activations") && !op.StringList("activations").empty();
    const Strings& names = given ? op.StringList("activations") : usual_activations;
    const size_t end = given ? (direction + 1) * count : count;
    if (names.size() < end) ThrowInvalid("activations is [{}], but needs {} for each direction", Join(names), count);
    ParameterQueue alphas(op, "activation_alpha"), betas(op, "activation_beta");
    for (size_t i = 0; i < end; ++i) activations_.push_back(ReadActivation(e, names[i], alphas, betas));
    activations_.erase(activations_.begin(), activations_.end() - count);
  }

  int64_t hidden() const { return hidden_; }
  // This direction's part of an input; absent if the input is.
  Value Of(size_t input) const { return op_.Has(input) ? e_.Gather(op_.Input(input), direction_) : Value(); }
  // Weights as the right operand of a MatMul.
  Value Matrix(size_t input) const { return e_.Transpose(Of(input), {1, 0}); }
  // What multiplies by a whole matrix.
  Activation ProductWith(size_t input) const {
    if (!op_.Has(kWScale)) return [matrix = Matrix(input)](Value x) { return x.emitter().MatMul(x, matrix); };
    const size_t scale = kWScale + 2 * (input - kW);
    return [codes = Of(input), scales = Of(scale), zeros = Of(scale + 1)](Value x) {
      return x.emitter().Emit("com.microsoft.DynamicQuantizeMatMul", {x, codes, scales, zeros});
    };
  }
  // Of the gates that lie side by side along the last axis, those in [first, first + count).
  Value Gate(Value all, int64_t first, int64_t count = 1) const {
    return e_.Slice(all, -1, first * hidden_, (first + count) * hidden_);
  }
  const Activation& activation(size_t index) const { return activations_[index]; }
  Value ClipAndActivate(size_t index, Value x) const {
    return activations_[index](op_.HasAttr("clip") ? e_.Clip(x, -op_.Float("clip"), op_.Float("clip")) : x);
  }

 private:
  Emitter& e_;
  const Op& op_;
  int64_t direction_;
  int64_t hidden_;
  std::vector<Activation> activations_;
};

struct Cell {
  Value bias;  // Added to the projected input; may be absent.
  // From one step's projected input and the states, to the next states. The first state is the output.
  std::function<Values(Value projected, const Values& states)> step;
};

Value SummedBias(const Layer& layer, int64_t gates) {
  const Value bias = layer.Of(kBias);
  return bias.present() ? layer.Gate(bias, 0, gates) + layer.Gate(bias, gates, gates) : bias;
}

Cell RnnCell(Emitter& e, const Op& /*op*/, const Layer& layer) {
  return {SummedBias(layer, 1), [&, r = layer.Matrix(kR)](Value x, const Values& states) -> Values {
            return layer.ClipAndActivate(0, x + e.MatMul(states[0], r));
          }};
}

// The gates are update, reset, hidden.
Cell GruCell(Emitter& e, const Op& op, const Layer& layer) {
  const bool reset_last = op.Flag("linear_before_reset");
  const Value r_gates = layer.Gate(layer.Matrix(kR), 0, 2);
  const Value r_hidden = layer.Gate(layer.Matrix(kR), 2);
  Value bias = SummedBias(layer, 3);
  Value reset_bias;  // The part of the bias that the reset gate scales.
  if (reset_last && bias.present()) {
    reset_bias = layer.Gate(layer.Of(kBias), 5);
    bias = e.Concat({layer.Gate(bias, 0, 2), layer.Gate(layer.Of(kBias), 2)}, 0);
  }
  return {bias, [=, &e, &layer](Value x, const Values& states) -> Values {
            const Value h = states[0];
            const Value gates = layer.ClipAndActivate(0, layer.Gate(x, 0, 2) + e.MatMul(h, r_gates));
            const Value update = layer.Gate(gates, 0);
            const Value reset = layer.Gate(gates, 1);
            Value memory = e.MatMul(reset_last ? h : reset * h, r_hidden);
            if (reset_last) memory = reset * Plus(memory, reset_bias);
            return (1 - update) * layer.ClipAndActivate(1, layer.Gate(x, 2) + memory) + update * h;
          }};
}

// The gates are input, output, forget, cell.
Cell LstmCell(Emitter& /*e*/, const Op& op, const Layer& layer) {
  const Activation recur = layer.ProductWith(kR);
  const Value peepholes = layer.Of(kPeepholes);
  return {SummedBias(layer, 4), [=, &op, &layer](Value x, const Values& states) -> Values {
            const Value gates = x + recur(states[0]);
            const auto gate = [&](int64_t index, Value cell) {
              const Value sum = layer.Gate(gates, index);
              return layer.ClipAndActivate(0, peepholes.present() ? sum + layer.Gate(peepholes, index) * cell : sum);
            };
            const Value input = gate(0, states[1]);
            const Value forget = op.Flag("input_forget") ? 1 - input : gate(2, states[1]);
            const Value cell = forget * states[1] + input * layer.ClipAndActivate(1, layer.Gate(gates, 3));
            return {gate(1, cell) * layer.activation(2)(cell), cell};
          }};
}

// A column, or absent. A run fails if one is negative or beyond the sequence.
Value Lengths(Emitter& e, const Op& op) {
  if (!op.Has(kLengths)) return {};
  const Value possible = Iota(e, op.Input(kX).size(0) + 1);
  return e.Unsqueeze(e.Gather(possible, NeverFromEnd(e.Cast(op.Input(kLengths), DType::kInt64), possible)), {1});
}

// Returns the outputs of all steps, then the final states. Beyond a row's length, its states stand still and its
// output is 0; so a backward pass starts at each row's own end.
Values RunDirection(Emitter& e, const Op& op, Iterate iterate, const Layer& layer, const Cell& cell, bool backward) {
  const Value x = op.Input(kX);
  const Value projected = Plus(layer.ProductWith(kW)(x), cell.bias);
  const Value lengths = Lengths(e, op);
  const Value last = x.size(0) - 1;
  Values initial;
  for (size_t input = kFirstState; initial.size() + 1 < op.signature().outputs.size(); ++input) {
    initial.push_back(op.Has(input) ? layer.Of(input) : e.Full({x.size(1), layer.hidden()}, 0, x.dtype()));
  }
  Values finals = iterate(x.size(0), initial, [&](Value step, const Values& states) -> Emitter::LoopStep {
    const Value time = backward ? last - step : step;
    Values next = cell.step(e.Gather(projected, time), states);
    const Value output = lengths.present() ? e.Where(time < lengths, next[0], 0) : next[0];
    for (size_t i = 0; lengths.present() && i < next.size(); ++i) next[i] = e.Where(time < lengths, next[i], states[i]);
    return {next, op.Wants(0) ? Values{output} : Values{}};
  });
  Values results(1);
  if (op.Wants(0)) {
    const Value y = e.Reshape(finals.back(), {x.size(0), x.size(1), layer.hidden()});
    results[0] = backward ? Flip(y, 0) : y;
  }
  // ONNX leaves the final state of an empty row open; ONNX Runtime gives 0.
  for (size_t i = 0; i < initial.size(); ++i) {
    results.push_back(lengths.present() ? e.Where(lengths > 0, finals[i], 0) : finals[i]);
  }
  return results;
}

Values Recur(Emitter& e, const Op& op, Iterate iterate, Cell (*make_cell)(Emitter&, const Op&, const Layer&),
             const Strings& usual_activations) {
  if (op.IntOr("layout", 0) != 0) Decline("the batch comes first");
  for (const size_t input : {kX, kW, kR}) InputOfRank(op, input, 3);
  const std::string_view way = Choice(op, "direction", {"forward", "reverse", "bidirectional"});
  std::vector<Values> parts(op.output_count());
  for (int64_t direction = 0; direction < (way == "bidirectional" ? 2 : 1); ++direction) {
    const Layer layer(e, op, direction, usual_activations);
    const Values results =
        RunDirection(e, op, iterate, layer, make_cell(e, op, layer), way == "reverse" || direction == 1);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (op.Wants(i)) parts[i].push_back(e.Unsqueeze(results[i], {-3}));
    }
  }
  Values outputs;
  for (const Values& part : parts) outputs.push_back(part.empty() ? Value() : e.Concat(part, -3));
  return outputs;
}

Values Rnn(Emitter& e, const Op& op, Iterate iterate) { return Recur(e, op, iterate, RnnCell, {"Tanh"}); }
Values Gru(Emitter& e, const Op& op, Iterate iterate) { return Recur(e, op, iterate, GruCell, {"Sigmoid", "Tanh"}); }
Values Lstm(Emitter& e, const Op& op, Iterate iterate) {
  return Recur(e, op, iterate, LstmCell, {"Sigmoid", "Tanh", "Tanh"});
}

Values TimeFirst(Emitter& e, const Op& op) {
  if (!op.Flag("layout")) Decline("time comes first already");
  Values inputs = op.Inputs();
  for (const size_t input : {kX, kFirstState, kFirstState + 1}) {
    if (op.Has(input)) inputs[input] = e.SwapAxes(inputs[input], 0, 1);
  }
  Values outputs = e.EmitMany(op.name(), inputs, Attributes(op.attributes()).Erase("layout"), op.output_count());
  for (Value& output : outputs) output = e.MoveAxis(output, -2, 0);
  return outputs;
}

// Scan's lists of axes and directions have one entry for each scanned value, and default to zeros.
Ints ScanList(const Op& op, std::string_view attribute, size_t count) {
  Ints list = op.IntListOr(attribute, Ints(count, 0));
  if (list.size() != count) ThrowInvalid("{} is [{}], but needs {} values", attribute, Join(list, ","), count);
  return list;
}

Values Scan(Emitter& e, const Op& op, Iterate iterate) {
  const Graph& body = op.GraphAttr("body");
  const size_t scanned = Positive(op, "num_scan_inputs", std::ssize(op.Inputs()));
  const size_t states = op.Inputs().size() - scanned;
  const Ints axes = ScanList(op, "scan_input_axes", scanned);
  const Ints backward = ScanList(op, "scan_input_directions", scanned);
  const Value steps = op.Input(states).size(axes[0]);
  const Values initial(op.Inputs().begin(), op.Inputs().begin() + states);
  if (DrawsFromSeed(body)) iterate = InLoop;
  Values outputs = iterate(steps, initial, [&](Value step, Values inputs) -> Emitter::LoopStep {
    for (size_t i = 0; i < scanned; ++i) {
      inputs.push_back(e.Gather(op.Input(states + i), backward[i] ? steps - 1 - step : step, axes[i]));
    }
    const Values results = e.Inline(body, inputs, op.Captures());
    return {Values(results.begin(), results.begin() + states), Values(results.begin() + states, results.end())};
  });
  const Ints output_axes = ScanList(op, "scan_output_axes", outputs.size() - states);
  const Ints prepended = ScanList(op, "scan_output_directions", outputs.size() - states);
  for (size_t i = 0; i < output_axes.size(); ++i) {
    Value& stack = outputs[states + i];
    stack = e.MoveAxis(prepended[i] ? Flip(stack, 0) : stack, 0, output_axes[i]);
  }
  return outputs;
}

void AddQuantizedLstmRules(RuleRegistry& rules) {
  constexpr std::string_view kOp = "com.microsoft.DynamicQuantizeLSTM";
  OpSignature& op = rules.Declare(kOp).Input("X").Input("W", "Q").Input("R", "Q").OptionalInput("B").OptionalInput(
      "sequence_lens", "L");
  op.OptionalInput("initial_h").OptionalInput("initial_c").OptionalInput("P");
  op.Input("W_scale").Input("W_zero_point", "Q").Input("R_scale").Input("R_zero_point", "Q");
  op.OptionalOutput("Y")
      .OptionalOutput("Y_h")
      .OptionalOutput("Y_c")
      .Types("T", {DType::kFloat32})
      .Types("L", {DType::kInt32})
      .Traits({OpTrait::kRoundsToGrid})
      .MultipliesBytes(1, 9)
      .MultipliesBytes(2, 11);
  op.attributes = rules.ops().Get("LSTM")->attributes;
  AddIteratingRules(rules, kOp, Lstm, false)
      .Sample(R"((float[3,1,3] x, uint8[2,3,8] w, uint8[2,2,8] r, float[2,16] b) => (y, h, c)
        <float[2] s = {0.004, 0.008}, uint8[2] z = {128, 120}> {
        y, h, c = com.microsoft.DynamicQuantizeLSTM<hidden_size = 2, direction = "bidirectional">(
          x, w, r, b, "", "", "", "", s, z, s, z) })");
}

}  // namespace

void AddRecurrentRules(RuleRegistry& rules) {
  for (const auto& [op, gates] : {std::pair("RNN", 1), std::pair("GRU", 3), std::pair("LSTM", 4)}) {
    rules.Add(op, "time-first", TimeFirst)
        .Sample(Format(R"((T[n,4,3] x, T[1,{1},3] w, T[1,{1},2] r, T[n,1,2] h0) => (y, h) {{
        y, h = {0}<hidden_size = 2, layout = 1>(x, w, r, "", "", h0) }})",
                       op, 2 * gates));
  }
  AddIteratingRules(rules, "RNN", Rnn, true).Sample(R"((T[5,n,3] x, T[2,4,3] w, T[2,4,4] r, T[2,8] b) => (y, h) {
        y, h = RNN<hidden_size = 4, direction = "bidirectional", activations = ["Tanh","Softsign"]>(x, w, r, b) })");
  AddIteratingRules(rules, "GRU", Gru, true)
      .Sample(R"((T[5,n,3] x, T[1,6,3] w, T[1,6,2] r, T[1,12] b, T[1,n,2] h0) => (y, h) {
        y, h = GRU<hidden_size = 2, linear_before_reset = 1>(x, w, r, b, "", h0) })")
      .Sample(R"((T[2,n,3] x, T[1,6,3] w, T[1,6,2] r, T[1,12] b) => (y) {
        y = GRU<hidden_size = 2, direction = "reverse", clip = 0.5>(x, w, r, b) })");
  AddIteratingRules(rules, "LSTM", Lstm, true)
      .Sample(R"((T[5,3,3] x, T[2,8,3] w, T[2,8,2] r, T[2,16] b, T[2,3,2] h0, T[2,3,2] c0, T[2,6] p) => (y, h, c)
        <int32[3] lengths = {5,2,3}> {
        y, h, c = LSTM<hidden_size = 2, direction = "bidirectional">(x, w, r, b, lengths, h0, c0, p) })");
  AddQuantizedLstmRules(rules);
  AddIteratingRules(rules, "Scan", Scan, false).Sample(R"((float[2] start, float[2,5] x) => (total, sums) {
        total, sums = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_directions = [1],
          body = step (float[2] sum, float[2] item) => (float[2] next, float[2] out) {
            next = Add(sum, item)
            out = Neg(next) }>(start, x) })");
}

}  // namespace opexpand::inline internal
