#include "opexpand/ops/onnx_traits.h"

#include <cmath>
#include <string_view>
#include <unordered_map>

#include "opexpand/ops/onnx_intervals.h"

namespace opexpand::inline internal {
namespace {

// Of each signature, only the traits and the effect count.
using Table = std::unordered_map<std::string_view, OpSignature>;
using Names = std::initializer_list<std::string_view>;
using enum OpTrait;

void AddAll(Table& table, Names ops, std::initializer_list<OpTrait> traits) {
  for (const std::string_view op : ops) table[op].Traits(traits);
}

void AddElementwise(Table& table) {
  AddAll(table, {"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh"},
         {kElementwise});
  AddAll(table, {"Ceil", "Erf", "Exp", "Floor", "IsInf", "IsNaN", "Log", "Not", "Reciprocal", "Round", "Sqrt"},
         {kElementwise});
  AddAll(table, {"Expm1", "Log1p"}, {kElementwise});
  AddAll(table, {"Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Selu", "Shrink"},
         {kElementwise});
  AddAll(table, {"Sigmoid", "Softplus", "Softsign", "Swish", "ThresholdedRelu"}, {kElementwise});
  AddAll(table, {"Abs", "Clip", "Relu", "Sign"}, {kElementwise, kSelects});
  AddAll(table, {"BitwiseNot", "Neg"}, {kElementwise, kWrapsAround});

  table["Add"].Traits({kBroadcasts, kWrapsAround, kCommutative}).Neutral(0);
  table["Sub"].Traits({kBroadcasts, kWrapsAround}).Neutral(0);
  table["Mul"].Traits({kBroadcasts, kWrapsAround, kCommutative}).Neutral(1);
  table["Div"].Traits({kBroadcasts, kWrapsAround}).Neutral(1);
  table["Pow"].Traits({kBroadcasts, kWrapsAround}).Neutral(1);
  table["Mod"].Traits({kBroadcasts, kWrapsAround});
  AddAll(table, {"BitwiseAnd", "BitwiseOr", "BitwiseXor"}, {kBroadcasts, kWrapsAround, kCommutative});
  AddAll(table, {"And", "Or", "Xor"}, {kBroadcasts, kCommutative});
  AddAll(table, {"Max", "Min"}, {kBroadcasts, kSelects, kCommutative, kKeepsSoleOperand});
  AddAll(table, {"Mean", "Sum"}, {kBroadcasts, kCommutative, kKeepsSoleOperand});
  table["Equal"].Traits({kBroadcasts, kSelects, kCommutative});
  AddAll(table, {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Where"}, {kBroadcasts, kSelects});
  AddAll(table, {"BitShift", "PRelu"}, {kBroadcasts});
}

void AddMovement(Table& table) {
  table["Identity"].Traits({kIdentity});
  table["Flatten"].Traits({kOnlyReshapes, kSelects});
  for (const std::string_view op : {"Reshape", "Squeeze", "Unsqueeze"}) {
    table[op].Traits({kOnlyReshapes, kSelects}).ShapeInputs({1});
  }
  table["Expand"].Traits({kOnlyExpands, kSelects}).ShapeInputs({1});
  table["Tile"].Traits({kOnlyRepeats, kSelects}).ShapeInputs({1});
  table["Slice"].Traits({kSlices, kSelects}).ShapeInputs({1, 2, 3, 4}).ClampedInputs({1, 2, 3, 4});
  table["Concat"].Traits({kJoins, kSelects, kKeepsSoleOperand});
  table["Split"].Traits({kMovesData, kSelects, kAlongAxis}).ShapeInputs({1});
  table["Compress"].Traits({kMovesData, kSelects}).ShapeInputs({1}).traits.mask_input = 1;
  table["NonZero"].traits.mask_input = 0;
  table["ReverseSequence"].Traits({kMovesData, kSelects, kKeepsShape});
  AddAll(table, {"DepthToSpace", "SpaceToDepth"}, {kMovesData, kSelects});
  table["Transpose"].Traits({kPermutesAxes, kSelects});
  AddAll(table, {"Gather", "GatherND"}, {kGathers, kSelects});
  for (const std::string_view op : {"Gather", "GatherElements"}) table[op].Traits({kMovesData, kSelects}).LooksUp(1, 0);

  // With a `reduction`, the scatters compute and don't select.
  table["ScatterElements"].Traits({kSelects, kWrapsAround}).LooksUp(1, 0);
  table["ScatterND"].Traits({kSelects, kWrapsAround});
  table["Pad"].Traits({kSelects}).ShapeInputs({1, 3}).Int64Inputs({3});
  table["CenterCropPad"].Int64Inputs({1});
  table["OneHot"].Traits({kSelects}).ShapeInputs({1});
  table["Trilu"].Traits({kSelects, kKeepsShape});
  table["TensorScatter"].Traits({kKeepsShape});
  AddAll(table, {"Shape", "Size"}, {kReadsOnlyShape, kSelects});
  table["Constant"].Traits({kHoldsConstant});
  table["ConstantOfShape"].Traits({kFills}).ShapeInputs({0});
  table["Range"].Traits({kWrapsAround}).ShapeInputs({0, 1, 2});
}

void AddReductions(Table& table) {
  const Names reductions = {"ReduceL1",   "ReduceL2",  "ReduceLogSum", "ReduceLogSumExp", "ReduceMax",
                            "ReduceMean", "ReduceMin", "ReduceProd",   "ReduceSum",       "ReduceSumSquare"};
  for (const std::string_view op : reductions) table[op].Traits({kReduces}).ShapeInputs({1}).traits.neutral_element = 0;
  for (const std::string_view op : {"ReduceLogSumExp", "ReduceMax"}) table[op].traits.neutral_element = -HUGE_VAL;
  table["ReduceMin"].traits.neutral_element = HUGE_VAL;
  table["ReduceProd"].traits.neutral_element = 1;
  AddAll(table, {"ReduceMax", "ReduceMin"}, {kKeepsSoleOperand, kSelects});
  AddAll(table, {"ReduceProd", "ReduceSum"}, {kKeepsSoleOperand, kWrapsAround});
  table["ReduceMean"].Traits({kKeepsSoleOperand}).traits.neutral_element.reset();

  AddAll(table, {"ArgMax", "ArgMin", "MaxPool"}, {kSelects});
  AddAll(table, {"Max", "MaxPool", "Min"}, {kPicksExtremes});
  table["TopK"].Traits({kSelects}).ShapeInputs({1}).Latitude("sorted", 1);
  for (const std::string_view op : {"NonZero", "Unique"}) table[op].Traits({kSelects}).ShapeInputs({0});
  AddAll(table, {"CumSum", "MatMul"}, {kWrapsAround});
  AddAll(table, {"LogSoftmax", "Softmax"}, {kAlongAxis, kKeepsShape});
  AddAll(table, {"GroupNormalization", "InstanceNormalization", "LRN", "MeanVarianceNormalization"}, {kKeepsShape});
  AddAll(table, {"LayerNormalization", "RMSNormalization"}, {kAlongLastAxes});
  AddAll(table, {"Gemm", "MatMul"}, {kMultipliesMatrices});
  table["Conv"].Traits({kConvolves});
  table["ConvTranspose"].Traits({kAppliesWeights});
  table["GroupedMatMul"].LooksUp(2, 1);
  table["RegexFullMatch"].Traits({kKeepsShape});
  table["RotaryEmbedding"].Traits({kKeepsShape}).LooksUp(3, 1);
}

void AddConversions(Table& table) {
  table["Cast"].Traits({kCasts});
  table["BitCast"].Traits({kReinterpretsBits});
  AddAll(table, {"CastLike", "EyeLike", "RandomNormalLike", "RandomUniformLike"}, {kTypeIsMeaning});
  table["QuantizeLinear"].Traits({kElementwise, kQuantizes});
  table["DequantizeLinear"].Traits({kElementwise, kDequantizes, kTypeIsMeaning});
  AddAll(table, {"DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"}, {kRoundsToGrid});
  for (const std::string_view op : {"GRU", "LSTM", "RNN"}) table[op].traits.zero_defaults = {3, 5, 6};
  for (const std::string_view op : {"ConvInteger", "MatMulInteger"})
    table[op].Traits({kSumsBytes}).MultipliesBytes(1, 3);
  for (const std::string_view op : {"QLinearConv", "QLinearMatMul"}) table[op].MultipliesBytes(3, 5);
}

void AddNumerics(Table& table) {
  AddAll(table, {"Ceil", "Floor", "Round"}, {kRoundsToWhole});
  AddAll(table,
         {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Mod", "Shrink", "Sign", "ThresholdedRelu"},
         {kDiscontinuous});
  AddAll(table, {"ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "NonZero", "TopK", "Unique"}, {kDiscontinuous});
  AddAll(table,
         {"Celu", "Elu", "Expm1", "GeGLU", "Gelu", "Log1p", "Mish", "Selu", "Sigmoid", "Softplus", "SwiGLU", "Swish"},
         {kRoundsNearOne});
  AddAll(table, {"CausalConvWithState", "GRU", "LSTM", "LogSoftmax", "RNN", "SoftmaxCrossEntropyLoss"},
         {kRoundsNearOne});
  AddAll(table,
         {"Atan", "Cos", "Erf", "HardSigmoid", "Log", "Log1p", "Sigmoid", "Sign", "Sin", "Softmax", "Softsign", "Tanh"},
         {kBounded});
  AddAll(table,
         {"GroupNormalization", "InstanceNormalization", "LayerNormalization", "LpNormalization",
          "MeanVarianceNormalization", "RMSNormalization"},
         {kBounded});
  AddAll(table, {"Attention", "Exp", "LogSoftmax", "ReduceLogSumExp", "Sigmoid", "Softmax", "Tanh"}, {kFlattensOut});
  AddAll(table, {"DFT", "STFT"}, {kRoundsWithLargest});
  AddAll(table, {"Cos", "Sin", "Tan"}, {kPeriodic});
  AddAll(table, {"Cosh", "CumProd", "Exp", "Expm1", "Pow", "ReduceProd", "ReduceSumSquare", "Sinh"}, {kGrowsFast});
  AddAll(table, {"CumSum", "Range", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSum"}, {kAccumulates});
  AddAll(table, {"Add", "Neg", "Sub", "Sum"}, {kAdds});
  table["Mul"].Traits({kMultiplies});
  table["Div"].Traits({kDivides});
}

void AddScaling(Table& table) {
  const Names pools = {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"};
  AddAll(table, pools, {kPools});
  const auto set_degree = [&](Names ops, double degree) {
    for (const std::string_view op : ops) table[op].Degree(degree);
  };
  set_degree(pools, 1);
  set_degree({"Abs", "Add", "Clip", "LeakyRelu", "Max", "Mean", "Min", "Neg", "Relu", "Sub", "Sum", "Where"}, 1);
  set_degree({"CumSum", "ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"}, 1);
  set_degree({"Pad", "ScatterElements", "ScatterND", "Trilu"}, 1);
  set_degree(
      {"GroupNormalization", "InstanceNormalization", "LayerNormalization", "LpNormalization", "RMSNormalization"}, 0);
  set_degree({"Sqrt"}, 0.5);
  set_degree({"Reciprocal"}, -1);
  set_degree({"ReduceSumSquare"}, 2);

  for (const std::string_view op : {"GridSample", "MaxRoiPool", "RoiAlign"}) table[op].CoordinateInputs({1});
  table["DeformConv"].CoordinateInputs({2});
  table["NonMaxSuppression"].CoordinateInputs({0});
  table["Resize"].CoordinateInputs({1, 2});
}

Table MakeTable() {
  Table table;
  AddElementwise(table);
  AddMovement(table);
  AddReductions(table);
  AddConversions(table);
  AddNumerics(table);
  AddScaling(table);
  for (auto& [op, function] : OnnxIntervals()) table[op].Bounds(std::move(function));
  for (const std::string_view op : {"Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike",
                                    "RandomUniform", "RandomUniformLike"}) {
    table[op].WithEffect(Effect::kRandom);
  }
  table["Dropout"].Traits({kRandomToTrain});
  table["Loop"].Traits({kLoops});
  return table;
}

}  // namespace

void AddOnnxTraits(OpSignature& signature) {
  static const Table kTable = MakeTable();
  const auto found = kTable.find(signature.name);
  if (found == kTable.end()) return;
  signature.traits = found->second.traits;
  signature.effect = found->second.effect;
}

}  // namespace opexpand::inline internal
