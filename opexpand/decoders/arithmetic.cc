// Fixed shapes for the ops that compute. Whatever combines the entries of an axis must not see those that are unused.
#include <algorithm>
#include <cmath>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/decoders/step.h"
#include "opexpand/ir/readers.h"
#include "opexpand/ops/queries.h"

namespace opexpand::decoders {
namespace {

using enum OpTrait;

// Sizes that are equal only by chance don't lie alike. The last `own_axes` of each operand are not broadcast.
void RequireBroadcast(const Step& step, size_t operands, size_t own_axes = 0) {
  const Layout result = step.ResultLayout();
  for (size_t index = 0; index < operands; ++index) {
    if (!step.call.Has(index)) continue;
    const Layout layout = step.LayoutOf(index);
    for (size_t back = own_axes + 1; back <= std::min(layout.size(), result.size()); ++back) {
      const AxisLayout& own = layout[layout.size() - back];
      const AxisLayout& all = result[result.size() - back];
      if (own != all && own != AxisLayout{{.rest = 1}} && (Varies(own) || Varies(all))) {
        Decline("it broadcasts {} to {}", step.call.Input(index).shape, step.call.Output(0).shape);
      }
    }
  }
}

std::vector<Fixed> Map(Step& step) {
  RequireBroadcast(step, step.node.inputs.size());
  std::vector<Fixed> results = step.Repeated(step.Inputs());
  if (step.op.Is(kCasts) && IsFloat(results[0].value.dtype())) {
    const Fixed input = step.Read(step.node.inputs[0]);
    results[0].cache = input.cache;
    if (input.new_rows.present()) results[0].new_rows = step.e.CastLike(input.new_rows, results[0].value);
  }
  return results;
}

bool IsSoftmax(const Operation& op) { return op.Is(kAlongAxis) && op.Is(kKeepsShape) && op.Is(kFlattensOut); }

// The fill is finite in every arithmetic, so a row that the model's own mask hides entirely gives no NaN.
std::vector<Fixed> Softmax(Step& step, int64_t axis) {
  const double fill = -FiniteMaskFill(DType::kFloat16);
  return step.Repeated({step.counts.Masked(step.Input(0), axis, Sole(step.LayoutOf(0)[axis]), fill)});
}

// The result of a softmax, perhaps moved or with zeros put in. Its unused entries are finite, since they were masked.
const Node* SoftmaxBehind(const Graph& graph, ValueId id) {
  for (const Node* node = ProducerOf(graph, id); node != nullptr; node = ProducerOf(graph, id)) {
    if (IsSoftmax(node->op)) return node->op.Is(kBounded) ? node : nullptr;
    const Tensor filler = node->op.name() == "Where" ? graph.value(node->inputs[1]).abstract.constant : Tensor();
    const bool zeroes = filler && filler.element_count() == 1 && filler.DoubleAt(0) == 0;
    if (!zeroes && !node->op.Is(kOnlyReshapes) && !node->op.Is(kPermutesAxes) && !node->op.Is(kCasts)) break;
    id = node->inputs[zeroes ? 2 : 0];
  }
  return nullptr;
}

// Whether that factor is the weights of a softmax over an axis of this size, and no other axis has that size.
bool Weighs(const Step& step, size_t factor, int64_t axis) {
  const Node* softmax = SoftmaxBehind(step.graph, step.node.inputs[factor]);
  if (softmax == nullptr) return false;
  const Shape& scores = step.graph.value(softmax->outputs[0]).abstract.shape;
  const Shape& weights = step.call.Input(factor).shape;
  const bool both_last =
      NormalizeAxis(softmax->op.Int("axis"), scores.rank()) == scores.rank() - 1 && axis == weights.rank() - 1;
  return both_last && ProvablyEqual(scores[-1], weights[-1]);
}

std::vector<Fixed> Product(Step& step) {
  const Layout left = step.LayoutOf(0);
  const Layout right = step.LayoutOf(1);
  const int64_t a = std::ssize(left) - (step.op.IntOr("transA", 0) != 0 ? 2 : 1);
  const int64_t b = std::max<int64_t>(std::ssize(right) - (step.op.IntOr("transB", 0) != 0 ? 1 : 2), 0);
  if (left[a] != right[b]) Decline("it multiplies {} by {}", step.call.Input(0).shape, step.call.Input(1).shape);
  if (left.size() > 1 && right.size() > 1) RequireBroadcast(step, 2, 2);
  Values inputs = step.Inputs();
  if (!Varies(left[a])) return step.Repeated(inputs);
  if (Weighs(step, 0, a)) {
    // Padding is finite and has no weight. A row that is not filled may hold a NaN.
    inputs[1] = step.Read(step.node.inputs[1], b).value;
    return step.Repeated(inputs);
  }
  inputs[0] = step.counts.Masked(inputs[0], a, Sole(left[a]), 0);
  inputs[1] = step.counts.Masked(inputs[1], b, Sole(right[b]), 0);
  return step.Repeated(inputs);
}

Treatment Reduce(Step& step) {
  const Layout layout = step.LayoutOf(0);
  Ints axes = step.call.Has(1) ? NormalizeAxes(step.Constants(1), std::ssize(layout)) : Ints();
  if (axes.empty() && !step.op.Flag("noop_with_empty_axes")) axes = AxisRange(0, std::ssize(layout));
  Values inputs = step.Inputs();
  for (const int64_t axis : axes) {
    if (!Varies(layout[axis])) continue;
    const std::optional<double> neutral = step.op.traits().neutral_element;
    if (!neutral) return std::nullopt;
    const DType dtype = inputs[0].dtype();
    const double largest = IsFloat(dtype) ? LargestValue(dtype) : std::min<double>(LargestValue(dtype), INT32_MAX);
    const double fill = std::clamp(*neutral, IsUnsigned(dtype) || dtype == DType::kBool ? 0 : -largest, largest);
    inputs[0] = step.counts.Masked(inputs[0], axis, Sole(layout[axis]), fill);
  }
  return step.Repeated(inputs);
}

std::vector<Fixed> CumSum(Step& step) {
  const Layout layout = step.LayoutOf(0);
  const int64_t axis = NormalizeAxis(step.Constants(1).at(0), std::ssize(layout));
  Values inputs = step.Inputs();
  if (Varies(layout[axis])) inputs[0] = step.counts.Masked(inputs[0], axis, Sole(layout[axis]), 0);
  return step.Repeated(inputs);
}

// A window that reaches past the real tokens finds zeros there, as in the padding.
std::vector<Fixed> Convolve(Step& step) {
  const Layout layout = step.LayoutOf(0);
  if (Varies(layout[1]) || Varies(step.LayoutOf(1))) Decline("its channels or weights count rows or tokens");
  const size_t spatial = layout.size() - 2;
  const Ints pads = step.op.IntListOr("pads", Ints(2 * spatial, 0));
  const std::string& padding = step.op.String("auto_pad");
  Values inputs = step.Inputs();
  for (size_t axis = 2; axis < layout.size(); ++axis) {
    if (!Varies(layout[axis])) continue;
    const Extent& extent = Sole(layout[axis]);
    if (extent.past != 0) Decline("it convolves along the rows of a cache");
    if (pads[spatial + axis - 2] != 0 || padding.starts_with("SAME")) {
      inputs[0] = step.counts.Masked(inputs[0], static_cast<int64_t>(axis), extent, 0);
    }
  }
  return step.Repeated(inputs);
}

}  // namespace

Treatment FixArithmetic(Step& step) {
  const Operation& op = step.op;
  if (op.Is(kElementwise)) return Map(step);
  if (IsStandard(op, kMultipliesMatrices)) return Product(step);
  if (IsStandard(op, kConvolves)) return Convolve(step);
  if (op.Is(kReduces)) return Reduce(step);
  if (op.name() == "CumSum") return CumSum(step);
  const bool ranks = op.name() == "ArgMax" || op.name() == "ArgMin" || op.name() == "TopK";
  if (!op.Is(kAlongAxis) && !op.Is(kAlongLastAxes) && !ranks) return std::nullopt;
  const Layout layout = step.LayoutOf(0);
  const int64_t axis = NormalizeAxis(op.Int("axis"), std::ssize(layout));
  if (!Varies(Layout(layout.begin() + axis, op.Is(kAlongLastAxes) ? layout.end() : layout.begin() + axis + 1))) {
    return step.Repeated(step.Inputs());
  }
  return IsSoftmax(op) ? Treatment(Softmax(step, axis)) : std::nullopt;
}

}  // namespace opexpand::decoders
