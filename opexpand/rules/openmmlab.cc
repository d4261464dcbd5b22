// The custom ops that MMDeploy writes, and that MMCV wrote before it under a domain of its own.
#include <array>

#include "opexpand/rules/families.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

// For height and width; one number stands for both.
Ints Pair(const Op& op, std::string_view attribute) {
  const Ints& values = op.IntList(attribute);
  if (values.empty() || values.size() > 2) ThrowInvalid("{} is [{}], not a pair", attribute, Join(values, ","));
  return {values.front(), values.back()};
}

Ints Pads(const Op& op) {
  const Ints& listed = op.IntList("padding");
  // MMDeploy writes each amount of the plain convolution twice.
  const bool is_doubled = listed.size() == 4 && listed[0] == listed[1] && listed[2] == listed[3];
  const Ints pair = is_doubled ? Ints{listed[0], listed[2]} : Pair(op, "padding");
  return {pair[0], pair[1], pair[0], pair[1]};
}

Value Deformed(Emitter& e, const Op& op, Value weights, Value bias, Value mask) {
  return e.Emit("DeformConv", {InputOfRank(op, 0, 4), weights, op.Input(1), bias, mask},
                {{"strides", Pair(op, "stride")},
                 {"dilations", Pair(op, "dilation")},
                 {"pads", Pads(op)},
                 {"group", op.Int("groups")},
                 {"offset_group", op.Int("deform_groups")}});
}

OpSignature& DeclareDeformable(RuleRegistry& rules, const std::string& op) {
  return rules.Declare(op)
      .Input("input")
      .Input("offset")
      .Output("output")
      .Types("T", kFloatTypes)
      .Attr("stride", Ints{1, 1})
      .Attr("padding", Ints{0, 0})
      .Attr("dilation", Ints{1, 1})
      .Attr("groups", 1)
      .Attr("deform_groups", 1);
}

void AddDeformableRules(RuleRegistry& rules, std::string_view domain) {
  const std::string modulated = Format("{}.MMCVModulatedDeformConv2d", domain);
  DeclareDeformable(rules, modulated).Input("mask").Input("weight").OptionalInput("bias");
  rules
      .Add(modulated, "standard",
           [](Emitter& e, const Op& op) { return Deformed(e, op, op.Input(3), op.Input(4), op.Input(2)); })
      .Sample(Format(R"(# x = [[[[1, 2], [3, 4]]]]
        # offset = [[[[0.5, 0]], [[1, -0.5]]]]
        # mask = [[[[2, 0.5]]]]
        # w = [[[[10]]]]
        # b = [1]
        # y = [[[[41, 8.5]]]]
        (T[1,1,2,2] x, T[1,2,1,2] offset, T[1,1,1,2] mask, T[1,1,1,1] w, T[1] b) => (y) {{
        y = {}<stride = [2,2], padding = [0,1]>(x, offset, mask, w, b) }})",
                     modulated));

  const std::string plain = Format("{}.MMCVDeformConv2d", domain);
  DeclareDeformable(rules, plain).Input("weight").Attr("bias", 0).Attr("im2col_step", 32);
  rules.Add(plain, "standard", [](Emitter& e, const Op& op) { return Deformed(e, op, op.Input(2), {}, {}); })
      .Sample(Format(R"(# x = [[[[1, 2], [3, 4]]]]
        # offset = [[[[0.5, 0]], [[1, -0.5]]]]
        # w = [[[[10]]]]
        # y = [[[[20, 15]]]]
        (T[1,1,2,2] x, T[1,2,1,2] offset, T[1,1,1,1] w) => (y) {{
        y = {}<stride = [2,2], padding = [0,0,1,1]>(x, offset, w) }})",
                     plain));
}

// The attributes are the numbers of PyTorch's enumerations.
Value GridSampler(Emitter& e, const Op& op) {
  const auto named = [&](std::string_view attribute, const std::array<const char*, 3>& names) {
    const int64_t number = op.Int(attribute);
    if (number < 0 || number >= std::ssize(names)) ThrowInvalid("{} is {}, not 0, 1 or 2", attribute, number);
    return names.at(number);
  };
  return e.Emit("GridSample", op.Inputs(),
                {{"mode", named("interpolation_mode", {"linear", "nearest", "cubic"})},
                 {"padding_mode", named("padding_mode", {"zeros", "border", "reflection"})},
                 {"align_corners", op.Flag("align_corners")}});
}

void AddGridSamplerRule(RuleRegistry& rules, std::string_view domain) {
  const std::string op = Format("{}.grid_sampler", domain);
  rules.Declare(op)
      .Input("input")
      .Input("grid", "G")
      .Output("output")
      .Types("T", kFloatTypes)
      .Types("G", kFloatTypes)
      .Attr("interpolation_mode", 0)
      .Attr("padding_mode", 0)
      .Attr("align_corners", 0)
      .CoordinateInputs({1});
  rules.Add(op, "standard", GridSampler)
      .Sample(Format(R"(# x = [[[[1, 2], [3, 4]]]]
        # grid = [[[[0, -1], [3, 0]]]]
        # y = [[[[1.5, 3]]]]
        (T[1,1,2,2] x, float[1,1,2,2] grid) => (y) {{ y = {}<padding_mode = 1, align_corners = 1>(x, grid) }})",
                     op));
}

// Each query samples a few points of each level's map, for each head, and sums them by their weights.
Value DeformableAttention(Emitter& e, const Op& op) {
  const Value value = InputOfRank(op, 0, 4);      // [batch, pixel of any level, head, channel]
  const Value locations = InputOfRank(op, 3, 6);  // [batch, query, head, level, point, x and y from 0 to 1]
  const Value weights = InputOfRank(op, 4, 5);
  const Value sizes = e.Cast(InputOfRank(op, 1, 2), DType::kInt64);
  const Value starts = e.Cast(InputOfRank(op, 2, 1), DType::kInt64);
  const int64_t levels = sizes.dim(0).is_static() ? sizes.static_size(0) : locations.static_size(3);
  if (levels == 0 || !locations.dim(3).MayBe(levels)) {
    ThrowInvalid("there are sizes for {} levels, and locations of shape {}", levels, locations.shape());
  }
  const Value maps = value.size(0) * value.size(2);
  const Value queries = locations.size(1);
  const Value points = locations.size(4);
  const auto by_head = [&](Value x) { return e.MergeAxes(e.SwapAxes(e.MergeAxes(x, 3), 1, 2), 0, 2); };
  const Value pixels = e.MergeAxes(e.Transpose(value, {0, 2, 3, 1}), 0, 2);
  const Value grids = e.Reshape(by_head(2 * locations - 1), {maps, queries, points * levels, 2});
  Values samples;
  for (int64_t level = 0; level < levels; ++level) {
    const Value size = e.Gather(sizes, level);
    const Value start = e.Gather(starts, level);
    const Value own = e.Slice(pixels, 2, start, start + e.Gather(size, 0) * e.Gather(size, 1));
    samples.push_back(e.Emit("GridSample", {e.Reshape(own, {maps, value.size(3), size}),
                                            e.Slice(grids, 2, points * level, points * (level + 1))}));
  }
  const Value sums = e.ReduceSum(e.Concat(samples, 3) * e.Unsqueeze(by_head(weights), {1}), {3}, false);
  return e.SwapAxes(e.Reshape(sums, {value.size(0), e.SizeOf(value, 2), queries}), 1, 2);
}

void AddDeformableAttentionRule(RuleRegistry& rules) {
  constexpr std::string_view kOp = "mmdeploy.MMCVMultiScaleDeformableAttention";
  rules.Declare(kOp)
      .Input("value")
      .Input("value_spatial_shapes", "S")
      .Input("value_level_start_index", "I")
      .Input("sampling_locations")
      .Input("attention_weights")
      .Output("output")
      .Types("T", kFloatTypes)
      .Types("S", kIndexTypes)
      .Types("I", kIndexTypes)
      .Attr("im2col_step", 64)
      .CoordinateInputs({3});
  rules.Add(kOp, "grid-sample", DeformableAttention).Sample(R"(# v = [[[[1], [10]], [[3], [30]], [[8], [80]]]]
        # at = [[[[[[0.5, 0.5]], [[0.5, 0.5]]], [[[0.75, 0.5]], [[0.5, 1]]]]]]
        # w = [[[[[0.5], [0.25]], [[1], [2]]]]]
        # y = [[[3, 110]]]
        (T[1,3,2,1] v, T[1,1,2,2,1,2] at, T[1,1,2,2,1] w) => (y) <int64[2,2] sizes = {1,2, 1,1}, int64[2] starts = {0,2}> {
        y = mmdeploy.MMCVMultiScaleDeformableAttention(v, sizes, starts, at, w) })");
}

}  // namespace

void AddOpenMmLabRules(RuleRegistry& rules) {
  for (const char* domain : {"mmcv", "mmdeploy"}) {
    AddDeformableRules(rules, domain);
    AddGridSamplerRule(rules, domain);
  }
  AddDeformableAttentionRule(rules);
}

}  // namespace opexpand::inline internal
