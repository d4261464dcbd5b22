// The step of --simplify that folds constants into the convolution or product beside them.
#include <algorithm>
#include <cmath>

#include "opexpand/emitter/helpers.h"
#include "opexpand/passes/lazy_patch.h"
#include "opexpand/passes/simplifications.h"

namespace opexpand::inline internal {
namespace {

using enum OpTrait;

// x * scale + shift, with one value or one for each channel. Either may be absent.
struct Affine {
  Value scale;
  Value shift;
};

// By the other of two operands.
bool Shifts(const Operation& op) { return op.traits().neutral == 0 && op.Is(kAdds) && op.Is(kCommutative); }
bool Scales(const Operation& op) { return op.traits().neutral == 1 && (op.Is(kMultiplies) || op.Is(kDivides)); }

class ProductFolder {
 public:
  ProductFolder(Rewriter& rewriter, const Legality& legality)
      : rewriter_(rewriter), graph_(rewriter.graph()), legality_(legality), uses_(graph_.UseCounts()) {
    // The graph around this one may read them too.
    for (const ValueId capture : graph_.captures) ++uses_[capture];
  }

  void Run() {
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      const Node& node = graph_.node(id);
      const auto attempt = [&](const std::function<Value(LazyPatch&)>& build) {
        return LazyPatch::TryReplace(rewriter_, id, "folded", build, legality_);
      };
      if (const Node* before = node.op.Is(kConvolves) ? SoleProducer(node.inputs[0]) : nullptr;
          before != nullptr && before->op.name() == "Pad") {
        attempt([&](LazyPatch& patch) { return Padded(patch, node); });
      }
      const bool is_affine = Shifts(node.op) || Scales(node.op) || node.op.name() == "BatchNormalization";
      const size_t sides = !is_affine ? 0 : node.op.Is(OpTrait::kCommutative) ? 2 : 1;
      for (size_t side = 0; side < sides; ++side) {
        const Node* product = SoleProducer(node.inputs[side]);
        const bool may_fold = product != nullptr && product->op.Is(kAppliesWeights);
        if (may_fold && attempt([&](LazyPatch& patch) { return Folded(patch, node, side); })) break;
      }
    }
  }

 private:
  const Node* SoleProducer(ValueId value) const { return uses_[value] == 1 ? ProducerOf(graph_, value) : nullptr; }

  static Value Constant(LazyPatch& patch, const Node& node, size_t input) {
    const Value x = patch.Read(InputOr(node, input));
    if (x.present() && !x.is_constant()) Decline("input {} is no constant", input);
    return x;
  }

  // An infinite scale would meet weights of 0, and one of 0 would hide an infinite result.
  static Value Moderate(Value x, bool may_be_zero) {
    const auto is_moderate = [&](double each) {
      return std::abs(each) < 1e12 && (may_be_zero || std::abs(each) > 1e-12);
    };
    if (!std::ranges::all_of(x.constant().ToDoubles(), is_moderate)) Decline("a constant is extreme");
    return x;
  }

  // What the node does to each channel of its input, which has that shape.
  static Affine AffineOf(LazyPatch& patch, const Node& node, size_t side, const Shape& shape, int64_t axis) {
    Emitter& e = patch.e;
    if (!Shifts(node.op) && !Scales(node.op)) {
      if (node.op.Flag("training_mode") || node.outputs.size() > 1 || axis != 1) {
        Decline("it trains, or has other channels");
      }
      const Value scale =
          Moderate(Constant(patch, node, 1), true) / e.Sqrt(Constant(patch, node, 4) + node.op.Float("epsilon"));
      return {scale, Constant(patch, node, 2) - Constant(patch, node, 3) * scale};
    }
    const Value operand = Moderate(Constant(patch, node, 1 - side), !node.op.Is(kDivides));
    if (operand.rank() > shape.rank()) Decline("it raises the rank");
    for (const int64_t i : AxisRange(-operand.rank(), 0)) {
      const bool is_channels = i + shape.rank() == axis && ProvablyEqual(operand.dim(i), shape[i]);
      if (!operand.dim(i).Is(1) && !is_channels) Decline("it differs along another axis than the channels");
    }
    const Value vector = e.Reshape(operand, {-1});
    if (Shifts(node.op)) return {.shift = vector};
    return {.scale = node.op.Is(kDivides) ? 1 / vector : vector};
  }

  Value Folded(LazyPatch& patch, const Node& node, size_t side) const {
    Emitter& e = patch.e;
    const Abstract& result = graph_.value(node.inputs[side]).abstract;
    // Weights of 16 bits would be rounded once more.
    if (result.dtype != DType::kFloat32 && result.dtype != DType::kFloat64) Decline("it is {}", result.dtype);
    const Node& product = *SoleProducer(node.inputs[side]);
    const Operation& op = product.op;
    const bool takes_bias = op.signature().InputAt(2) != nullptr;
    const int64_t axis = op.Is(kMultipliesMatrices) ? result.shape.rank() - 1 : 1;
    const auto [scale, shift] = AffineOf(patch, node, side, result.shape, axis);
    const Value x = patch.Read(product.inputs[0]);
    Value weights = scale.present() ? Constant(patch, product, 1) : patch.Read(product.inputs[1]);
    if (scale.present() && uses_[product.inputs[1]] > 1) Decline("others read its weights");
    if (!takes_bias && (weights.rank() != 2 || (shift.present() && x.rank() != 2))) Decline("it is not of matrices");
    if (!op.Is(kConvolves) && scale.present() && op.IntOr("group", 1) != 1) Decline("it has groups");
    const bool rows_are_channels = op.Is(kConvolves) || op.IntOr("transB", 0) != 0;
    if (scale.present()) weights = weights * AppendAxes(scale, weights.rank() - (rows_are_channels ? 1 : 2));

    Value bias = Constant(patch, product, 2);
    Attributes attributes = product.op.attributes();
    if (op.HasAttr("beta") && bias.present()) bias = bias * op.Float("beta");
    attributes.Erase("beta");
    if (bias.present() && scale.present()) bias = bias * scale;
    if (shift.present()) bias = bias.present() ? bias + shift : e.Expand(shift, {result.shape[axis].size()});
    return e.Emit(!takes_bias && bias.present() ? "Gemm" : op.name(), {x, weights, bias}, attributes);
  }

  Value Padded(LazyPatch& patch, const Node& conv) const {
    const Node& pad = *SoleProducer(conv.inputs[0]);
    const Value x = patch.Read(pad.inputs[0]);
    const Value fill = Constant(patch, pad, 2);
    const bool adds_zeros = pad.op.String("mode") == "constant" && (!fill.present() || fill.number() == 0);
    if (!adds_zeros || Constant(patch, pad, 3).present() || conv.op.String("auto_pad") != "NOTSET") {
      Decline("it pads in another way");
    }
    const Ints amounts = Constant(patch, pad, 1).ints();
    const int64_t rank = x.rank();
    Ints pads = conv.op.IntListOr("pads", Ints(2 * (rank - 2), 0));
    for (int64_t i = 0; i < 2 * rank; ++i) {
      const int64_t axis = i % rank;
      if (amounts.at(i) < 0 || (axis < 2 && amounts[i] != 0)) Decline("it crops, or pads the batch or the channels");
      if (axis >= 2) pads.at(i / rank * (rank - 2) + axis - 2) += amounts[i];
    }
    Values inputs = x;
    for (size_t i = 1; i < conv.inputs.size(); ++i) inputs.push_back(patch.Read(conv.inputs[i]));
    return patch.e.Emit(conv.op.name(), inputs, Attributes(conv.op.attributes()).Set("pads", pads));
  }

  Rewriter& rewriter_;
  const Graph& graph_;
  const Legality& legality_;
  std::vector<int> uses_;
};

}  // namespace

void FoldIntoProducts(Rewriter& rewriter, const Legality& legality) { ProductFolder(rewriter, legality).Run(); }

}  // namespace opexpand::inline internal
