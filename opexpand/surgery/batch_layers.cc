// Batches the ops that have a batch of their own, which the rows then join.
#include "opexpand/emitter/helpers.h"
#include "opexpand/surgery/batch_rules.h"

namespace opexpand::batching {
namespace {

// By input: the axis of the op's own batch.
using BatchAxes = std::map<size_t, int64_t>;

std::map<size_t, Value> Joined(const Step& step, const BatchAxes& axes) {
  const Dim& own_size = step.inputs[0].row[axes.at(0)];
  std::map<size_t, Value> joined;
  for (const auto& [index, axis] : axes) {
    if (!step.Has(index)) continue;
    if (index > 0 && !ProvablyEqual(step.inputs[index].row[axis], own_size)) Decline("its inputs' batches may differ");
    joined[index] = step.batch.Merged(step.inputs[index], axis);
  }
  return joined;
}

// Input 0, these others and all results have their batch in front.
template <size_t... Others>
RowsList InFront(const Step& step) {
  return step.Results({}, step.Again(Joined(step, {{0, 0}, {Others, 0}...})));
}

// Where rows have weights of their own, each is a group of channels.
RowsList Conv(const Step& step) {
  if (!step.inputs[1].varies()) return InFront(step);
  if (!step.batch.size().is_constant()) Decline("each row has its own weights, which needs a fixed number of rows");
  std::map<size_t, Value> changed;
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (step.Has(i)) changed[i] = step.batch.Merged(step.inputs[i], i == 0 ? 1 : 0);
  }
  return step.Results({1}, step.Again(changed, {{"group", step.op.Int("group") * step.batch.size().ints()[0]}}));
}

RowsList MaxPool(const Step& step) {
  if (step.output_count > 1) Decline("its indices count through the batch");
  return InFront(step);
}

RowsList BatchNormalization(const Step& step) {
  if (step.op.Flag("training_mode")) Decline("it takes statistics of the batch");
  return InFront(step);
}

RowsList Dft(const Step& step) {
  if (step.Axis(step.Has(2) ? step.FixedInts(2).at(0) : -2) == 0) Decline("it acts along its first axis");
  return InFront(step);
}

RowsList Recurrent(const Step& step) {
  const int64_t axis = step.op.Flag("layout") ? 0 : 1;
  const Values outputs = step.Again(Joined(step, {{0, axis}, {4, 0}, {5, axis}, {6, axis}}));
  RowsList results = step.Results({axis}, outputs);
  results[0].place = 2 * axis;
  return results;
}

RowsList Attention(const Step& step) {
  constexpr size_t kMask = 3;
  constexpr int64_t kRankOfScores = 4;
  std::map<size_t, Value> changed = Joined(step, {{0, 0}, {1, 0}, {2, 0}, {4, 0}, {5, 0}, {6, 0}});
  if (step.Has(kMask)) {
    const Rows mask = step.batch.Raised(step.inputs[kMask], kRankOfScores);
    if (mask.varies() || !mask.row[0].Is(1)) {
      if (!ProvablyEqual(mask.row[0], step.inputs[0].row[0])) Decline("its mask may broadcast along its batch");
      changed[kMask] = step.batch.Merged(mask, 0);
    }
  }
  return step.Results({}, step.Again(changed));
}

// With positions, its caches are tables.
RowsList RotaryEmbedding(const Step& step) { return step.Has(3) ? InFront<3>(step) : InFront<1, 2>(step); }

// Each region names its image, and those of earlier rows now come first.
RowsList RoiAlign(const Step& step) {
  const BatchAxis& batch = step.batch;
  const Rows& images = step.inputs[0];
  const Value earlier = Iota(step.e, batch.size(), 1) * step.e.Gather(batch.RowShape(images), 0);
  const Rows indices = batch.FromApart(batch.Apart(step.inputs[2], 0) + earlier, step.inputs[2].row, 0);
  return step.Results(
      {}, step.Again({{0, batch.Merged(images, 0)}, {1, batch.Merged(step.inputs[1], 0)}, {2, indices.value}}));
}

}  // namespace

BatchRule LayerRule(const Operation& op) {
  static const std::map<std::string_view, BatchRule> kRules = {
      {"Attention", Attention},
      {"AveragePool", InFront<>},
      {"BatchNormalization", BatchNormalization},
      {"Col2Im", InFront<>},
      {"Conv", Conv},
      {"ConvInteger", InFront<>},
      {"ConvTranspose", InFront<>},
      {"DFT", Dft},
      {"DeformConv", InFront<2, 4>},
      {"DepthToSpace", InFront<>},
      {"GRU", Recurrent},
      {"GlobalAveragePool", InFront<>},
      {"GlobalLpPool", InFront<>},
      {"GlobalMaxPool", InFront<>},
      {"GridSample", InFront<1>},
      {"GroupNormalization", InFront<>},
      {"InstanceNormalization", InFront<>},
      {"LRN", InFront<>},
      {"LSTM", Recurrent},
      {"LpPool", InFront<>},
      {"MaxPool", MaxPool},
      {"QLinearConv", InFront<>},
      {"RNN", Recurrent},
      {"RoiAlign", RoiAlign},
      {"RotaryEmbedding", RotaryEmbedding},
      {"STFT", InFront<>},
      {"SpaceToDepth", InFront<>},
  };
  if (const auto found = kRules.find(op.name()); found != kRules.end()) return found->second;
  return op.Is(OpTrait::kConvolves) || op.Is(OpTrait::kPools) ? InFront<> : nullptr;
}

}  // namespace opexpand::batching
