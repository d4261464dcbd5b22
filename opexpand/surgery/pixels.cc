#include "opexpand/surgery/pixels.h"

#include <algorithm>
#include <cmath>

#include "opexpand/emitter/emitter.h"
#include "opexpand/ir/order.h"
#include "opexpand/passes/rewrite.h"
#include "opexpand/surgery/first_layers.h"
#include "opexpand/surgery/interface.h"

namespace opexpand::inline internal {
namespace {

using Channels = FirstLayers::Channels;

// The channels come before the height and the width, or after them. Of two axes that may be, the likelier count wins.
std::optional<Channels> ChannelsByShape(const Shape& shape, const Ints& counts) {
  for (const int64_t count : counts) {
    for (const int64_t axis : {shape.rank() - 3, shape.rank() - 1}) {
      if (shape[axis].Is(count)) return Channels{axis, count};
    }
  }
  return std::nullopt;
}

std::vector<double> ForEachChannel(std::vector<double> given, double usual, int64_t count, std::string_view flag) {
  if (given.size() <= 1) given.assign(count, given.empty() ? usual : double{given[0]});
  if (std::ssize(given) != count) ThrowInvalid("{} has {} numbers, for {} channels", flag, given.size(), count);
  const auto is_finite = [](double number) { return std::abs(number) <= LargestValue(DType::kFloat32); };
  if (!std::ranges::all_of(given, is_finite)) ThrowInvalid("{} must be finite", flag);
  return given;
}

bool AllAre(const std::vector<double>& numbers, double number) {
  return std::ranges::count(numbers, number) == std::ssize(numbers);
}

void FixChannelCount(Model& model, ValueId input, const Channels& channels) {
  const Dim dim = model.graph.value(input).abstract.shape[channels.axis];
  if (!dim.MayBe(channels.count)) ThrowInvalid("it has {} channels, but its reader takes {}", dim, channels.count);
  if (!dim.symbol().empty()) SetDims(model, {{dim.symbol(), {channels.count, channels.count}}});
  Shape& shape = model.graph.value(input).abstract.shape;
  Dims dims = shape.dims();
  dims[channels.axis] = channels.count;
  shape = std::move(dims);
}

bool TakesBytes(const Target& target, const Context& context) {
  Emitter e(context.ops, context.infer);
  const Value frame = e.Input("frame", {.dtype = DType::kUInt8, .shape = Dims{1, 2, 2, 3}});
  const Model cast = {e.Finish(e.Cast(frame, DType::kFloat32), {"floats"})};
  const auto is_blocked = [](const Decision& each) { return each.outcome == Decision::Outcome::kBlocked; };
  return std::ranges::none_of(Rewrite(cast, target, context, {.partial = true}).decisions, is_blocked);
}

Abstract AsFrame(const Abstract& type, const PixelSteps& steps) {
  Dims dims = type.shape.dims();
  std::rotate(dims.begin() + steps.channel_axis, dims.begin() + steps.channel_axis + 1, dims.end());
  return {.dtype = steps.frame_type, .shape = dims};
}

// Puts a frame in the place of an input, and nodes between the two. A value's name lists the steps that led to it.
class Prefix {
 public:
  Prefix(Graph& graph, const PixelSteps& steps, const OpRegistry& ops) : graph_(graph), steps_(steps), ops_(ops) {
    GraphInput& input = graph.inputs[&InputNamed(graph, steps.input) - graph.inputs.data()];
    old_ = input.value;
    GraphValue frame = graph.value(old_);
    type_ = frame.abstract;
    frame.abstract = AsFrame(type_, steps);
    if (frame.declared && frame.declared->shape.has_rank() && frame.declared->shape.rank() == type_.shape.rank()) {
      frame.declared = std::make_shared<const Abstract>(AsFrame(*frame.declared, steps));
    }
    last_ = input.value = graph.AddValue(std::move(frame));
  }

  DType dtype() const { return type_.dtype; }

  void Add(std::string_view step, std::string_view op, const std::vector<Tensor>& constants,
           Attributes attributes = {}) {
    const std::string name = Format("{}/{}", graph_.value(last_).name, step);
    Node node = {.op = Operation(ops_.Get(op), std::move(attributes)), .inputs = {last_}, .name = name};
    for (const Tensor& constant : constants) node.inputs.push_back(graph_.AddConstant(constant));
    node.outputs = {last_ = graph_.AddValue({.name = name})};
    graph_.AddNode(std::move(node));
  }

  bool MovesChannels() const { return steps_.channel_axis != type_.shape.rank() - 1; }

  void MoveChannels() {
    Ints order = AxisRange(0, type_.shape.rank());
    std::rotate(order.begin() + steps_.channel_axis, order.end() - 1, order.end());
    if (MovesChannels()) Add("planes", "Transpose", {}, {{"perm", order}});
  }

  void ReverseChannels() {
    if (steps_.bgr) Add("reversed", "Gather", {Tensor::FromInts({2, 1, 0})}, {{"axis", steps_.channel_axis}});
  }

  Tensor ForChannels(const std::vector<double>& numbers, DType dtype) const {
    if (AllAre(numbers, numbers[0])) return Tensor::FromDoubles(dtype, {}, {numbers[0]});
    Ints sizes(type_.shape.rank(), 1);
    sizes[steps_.channel_axis] = std::ssize(numbers);
    return Tensor::FromDoubles(dtype, sizes, numbers);
  }

  void Finish() && {
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      std::ranges::replace(graph_.node(id).inputs, old_, last_);
      std::ranges::replace(graph_.node(id).captures, old_, last_);
    }
    for (GraphOutput& output : graph_.outputs) {
      if (output.value == old_) output.value = last_;
    }
    graph_ = SortTopologically(std::move(graph_));
  }

 private:
  Graph& graph_;
  const PixelSteps& steps_;
  const OpRegistry& ops_;
  ValueId old_;
  ValueId last_;
  Abstract type_;  // Of the old input.
};

// Each move is a unit, which a backend runs on the bytes. The model's own QuantizeLinear ends the last.
void TakeCodes(Graph& graph, const PixelSteps& steps, const FirstLayers::Grid& grid, const OpRegistry& ops) {
  Prefix prefix(graph, steps, ops);
  prefix.Add("values", "DequantizeLinear", {grid.scale, grid.zero_point});
  prefix.MoveChannels();
  if (steps.bgr && prefix.MovesChannels()) {
    prefix.Add("codes", "QuantizeLinear", {grid.scale, grid.zero_point});
    prefix.Add("values", "DequantizeLinear", {grid.scale, grid.zero_point});
  }
  prefix.ReverseChannels();
  std::move(prefix).Finish();
}

}  // namespace

PixelSteps PlanPixels(Model& model, const std::string& input, const SurgeryRequest& request, const Target& target,
                      const Context& context) {
  const GraphInput& named = InputNamed(model.graph, input);
  const Abstract type = model.graph.value(named.value).abstract;
  if (named.default_value) ThrowInvalid("it has a default, which is no frame");
  if (std::ranges::count(model.graph.outputs, input, &GraphOutput::name) > 0) ThrowInvalid("it is an output too");
  if (!type.shape.has_rank() || type.shape.rank() < 3 || type.shape.rank() > 4 ||
      !(kFloatTypes.contains(type.dtype) || type.dtype == DType::kUInt8)) {
    ThrowInvalid("it is {}, but an image has 3 or 4 axes, of floats or uint8", type);
  }
  std::optional<Channels> channels = FirstLayers(model.graph, named.value, context.infer).channels();
  const int64_t listed = std::max(std::ssize(request.mean), std::ssize(request.std_dev));
  if (!channels) channels = ChannelsByShape(type.shape, listed > 1 ? Ints{listed, 3, 1, 4} : Ints{3, 1, 4});
  if (!channels) ThrowInvalid("it is {}, which shows no axis of 1, 3 or 4 channels; give --shape", type);
  FixChannelCount(model, named.value, *channels);
  PixelSteps steps = {input, channels->axis, ForEachChannel(request.mean, 0, channels->count, "--mean"),
                      ForEachChannel(request.std_dev, 1, channels->count, "--std"), request.bgr};
  if (std::ranges::any_of(steps.std_dev, [](double each) { return static_cast<float>(each) <= 0; })) {
    ThrowInvalid("--std must be above 0");
  }
  if (steps.bgr && channels->count != 3) ThrowInvalid("--bgr needs 3 channels, not {}", channels->count);
  if (type.dtype == DType::kUInt8 && !(AllAre(steps.mean, 0) && AllAre(steps.std_dev, 1))) {
    ThrowInvalid("it takes bytes already, which --mean and --std would not fit");
  }
  if (IsFloat(type.dtype) && !TakesBytes(target, context)) steps.frame_type = DType::kFloat32;
  return steps;
}

// The Cast comes first, since some backends take bytes only to cast them.
void TakePixelsPlainly(Graph& graph, const PixelSteps& steps, const Context& context) {
  Prefix prefix(graph, steps, context.ops);
  const DType wide = IsHalf(prefix.dtype()) ? DType::kFloat32 : prefix.dtype();
  if (wide != steps.frame_type) prefix.Add("floats", "Cast", {}, {{"to", wide}});
  prefix.MoveChannels();
  prefix.ReverseChannels();
  if (!AllAre(steps.mean, 0)) prefix.Add("centred", "Sub", {prefix.ForChannels(steps.mean, wide)});
  if (!AllAre(steps.std_dev, 1)) prefix.Add("scaled", "Div", {prefix.ForChannels(steps.std_dev, wide)});
  if (wide != prefix.dtype()) prefix.Add("narrowed", "Cast", {}, {{"to", prefix.dtype()}});
  std::move(prefix).Finish();
}

void TakePixels(Graph& graph, PixelSteps steps, const Context& context) {
  const ValueId input = InputNamed(graph, steps.input).value;
  if (graph.value(input).abstract.dtype == DType::kFloat32) {
    FirstLayers layers(graph, input, context.infer);
    if (const auto grid = layers.FoldIntoCodes(steps)) return TakeCodes(graph, steps, *grid, context.ops);
    steps = layers.FoldIntoWeights(std::move(steps));
  }
  TakePixelsPlainly(graph, steps, context);
}

}  // namespace opexpand::inline internal
