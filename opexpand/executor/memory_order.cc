#include "opexpand/executor/memory_order.h"

#include <algorithm>
#include <deque>

#include "opexpand/kernels/channels_last.h"

namespace opexpand::inline internal {
namespace {

// Where an axis of ONNX's order is found channels last.
int64_t MovedAxis(int64_t axis, int64_t rank) {
  axis = NormalizeAxis(axis, rank);
  return axis == 0 ? 0 : axis == 1 ? rank - 1 : axis - 1;
}

}  // namespace

std::optional<Layout> VisitInOrderOf(const Layout& leader, Member& member) {
  IndexSpace space(member.count);
  for (const View& operand : member.operands) space.Add(operand.layout);
  if (!space.exists()) return std::nullopt;
  const Sizes sizes = space.sizes();
  const Sizes strides = leader.Strides(sizes).value();
  Ints order = AxisRange(0, std::ssize(sizes));
  std::ranges::sort(order, std::ranges::greater(), [&](int64_t axis) { return strides[axis]; });
  for (View& operand : member.operands) operand.layout = operand.layout.Transposed(sizes, order).value();
  Sizes visited;
  Ints back(order.size());
  for (const int64_t axis : order) {
    back[axis] = std::ssize(visited);
    visited.push_back(sizes[axis]);
  }
  return Layout::Dense(member.count).Transposed(visited, back);
}

Layout ChannelsLastLayout(const Sizes& sizes) {
  const Size positions = ProductOf(std::span(sizes).subspan(2));
  return Layout::Dense(ProductOf(sizes)).Transposed({sizes[0], positions, sizes[1]}, {0, 2, 1}).value();
}

bool HasChannelsInnermost(const Layout& layout, const Sizes& sizes) {
  const std::optional<Sizes> strides = sizes.size() > 2 && layout.IsScattered() ? layout.Strides(sizes) : std::nullopt;
  return strides && (*strides)[1] == 1;
}

size_t ImageOperands(const Call& call) {
  const std::string& op = call.op.name();
  if (op == "Concat") return call.inputs.size();
  return op == "MaxPool" || op == "Pad" || (op == "Gather" && call.Input(1).shape.rank() == 1) ? 1 : 0;
}

std::optional<SizedKernel> CompileChannelsLast(const Call& call, const PreparedKernel& kernel) {
  if (call.op.name() == "MaxPool") return MaxPoolChannelsLast(call);
  const int64_t rank = call.Input(0).shape.rank();
  Operation op = call.op;
  Call moved = {op, call.inputs, {}, call.outputs};
  std::deque<Abstract> types;
  const auto move = [&](const Abstract*& image) {
    image = &types.emplace_back(
        Abstract{.dtype = image->dtype, .shape = Shape::OfSizes(ChannelsLast(image->shape.sizes()))});
  };
  std::ranges::for_each(std::span(moved.inputs).first(ImageOperands(call)), move);
  move(moved.outputs[0]);
  if (op.name() == "Pad") {
    Ints axes = call.Has(3) ? call.Input(3).ints().value() : AxisRange(0, rank);
    for (int64_t& axis : axes) axis = MovedAxis(axis, rank);
    moved.inputs.resize(4);
    moved.inputs[3] = &types.emplace_back(Abstract::Of(Tensor::FromInts(axes)));
  } else {
    op.attributes().Set("axis", MovedAxis(op.Int("axis"), rank));
  }
  return kernel(moved);
}

std::optional<Recipe> SumOfColumns(const Call& call, const Layout& layout) {
  const int reduced = ReducedRank(call);
  if (call.op.name() != "ReduceSum" || call.Input(0).dtype != DType::kFloat32 || !layout.IsScattered()) {
    return std::nullopt;
  }
  const Sizes sizes = SizesOf(call.Input(0).shape);
  const Size positions = ProductOf(std::span(sizes).last(reduced));
  const Size channels = layout.axes().back().stride;
  if (!(positions * channels).Divides(ProductOf(sizes))) return std::nullopt;
  const Size images = ProductOf(sizes) / positions / channels;
  if (layout != ChannelsLastLayout({images, channels, positions})) return std::nullopt;
  Recipe recipe = Recipe("columns").On(Sizes{images, positions, channels});
  recipe.make = [=](const Sizing& sizing) {
    const Unknowns& values = sizing.unknowns();
    return SumOverPositions(images.At(values), positions.At(values), channels.At(values));
  };
  return recipe;
}

}  // namespace opexpand::inline internal
