// Conv: a matrix product over the windows of an image that lies channels last, unless a better method applies.
#include <algorithm>
#include <utility>

#include "opexpand/kernels/builtin.h"
#include "opexpand/kernels/products/epilogue.h"
#include "opexpand/kernels/products/matrix_tiles.h"
#include "opexpand/kernels/products/padded_image.h"
#include "opexpand/kernels/products/plane_tiles.h"
#include "opexpand/kernels/products/product.h"
#include "opexpand/kernels/window_walk.h"
#include "opexpand/loops/layout.h"

namespace opexpand::inline internal {
namespace {

using namespace products;

struct Problem : ConvWork {
  explicit Problem(ConvWork work)
      : ConvWork(std::move(work)),
        pads(window.auto_pad == AutoPad::kNotSet ? AxisInts(window.pads)
                                                 : window.PadsFor(Ints(x.begin() + 2, x.end()))) {}

  int64_t filters_per_group() const { return w[0] / groups; }
  int64_t filter_size() const { return ElementCount(std::span(w).subspan(1)); }

  AxisInts pads;
};

ProductFrame FrameOf(const ConvWork& work) {
  ProductFrame frame = {.dtype = work.dtype, .is_serial = work.is_serial};
  frame.sources[kLeft] = {kLeft};
  if (!work.weights) frame.sources[kRight] = {kRight};
  if (work.has_bias) frame.sources[kBias] = {kBias};
  if (work.has_parameter) frame.sources[kParameter] = {kParameter};
  if (work.has_bias && IsHalf(work.dtype)) frame.stagings.push_back(StageDense(kBias, work.dtype, {work.w[0]}, {1}));
  return frame;
}

// Channels first. A tile is one channel of one image.
template <class T>
TiledProduct InLoops(const Problem& problem) {
  AxisInts tile_sizes = problem.y;
  tile_sizes[0] = tile_sizes[1] = 1;
  const WindowWalk walk(problem.window, problem.x.ToInts(), problem.y.ToInts());
  const auto run = [=](const Operands& operands, int64_t tile, void* target, const ThreadScratch& /*scratch*/) {
    const int64_t filter = tile % problem.y[1];
    const int64_t channels = problem.w[1];
    const int64_t first_channel = tile / problem.y[1] * problem.x[1] + filter / problem.filters_per_group() * channels;
    const int64_t taps = ElementCount(problem.window.kernel);
    const int64_t step = walk.step();
    T* sums = static_cast<T*>(target);
    std::fill_n(sums, walk.output_size(),
                operands[kBias] != nullptr ? static_cast<const T*>(operands[kBias])[filter] : T{0});
    for (int64_t channel = 0; channel < channels; ++channel) {
      const T* image = static_cast<const T*>(operands[kLeft]) + (first_channel + channel) * walk.input_size();
      const T* weights = static_cast<const T*>(operands[kRight]) + (filter * channels + channel) * taps;
      walk.ForEachRun([&](WindowWalk::Run part) {
        const T weight = weights[part.tap];
        for (int64_t i = 0; i < part.count; ++i) sums[part.output + i] += weight * image[part.input + i * step];
      });
    }
  };
  return {TileGrid(problem.y, tile_sizes), MatrixTileCost(tile_sizes, kProductsPerByte * problem.filter_size()),
          [run](const TileGrid&, const AxisInts&) { return TileKernel{run}; }};
}

// For one or two spatial axes.
Plane PlaneOf(const Problem& problem) {
  const int64_t rank = problem.window.rank();
  const auto pair = [&](std::span<const int64_t> values, int64_t otherwise) {
    return Plane::Pair{rank == 2 ? values[0] : otherwise, values[rank - 1]};
  };
  return {.images = problem.x[0],
          .channels = problem.x[1],
          .filters = problem.y[1],
          .input = pair(std::span(problem.x).subspan(2), 1),
          .output = pair(std::span(problem.y).subspan(2), 1),
          .kernel = pair(problem.window.kernel, 1),
          .strides = pair(problem.window.strides, 1),
          .dilations = pair(problem.window.dilations, 1),
          .pads = pair(problem.pads, 0)};
}

// A row of the left factor is a window of the padded image, in runs of adjacent taps.
MatrixProduct WindowsOf(const Problem& problem, const PaddedImage& image) {
  const Window& window = problem.window;
  MatrixProduct product = {.sizes = ChannelsLast(problem.y),
                           .a_strides = image.strides,
                           .b_strides = AxisInts(image.strides.size()),
                           .run_words = image.pixel_words / problem.groups,
                           .groups = problem.groups,
                           .a_group_bytes = problem.w[1] * kWordBytes,
                           .a_flip = image.flip};
  for (int64_t axis = window.rank() - 1; axis >= 0; --axis) {
    const int64_t step = image.strides[1 + axis] * window.dilations[axis];
    if (product.runs.size() == 1 && step == product.run_words * kWordBytes) {
      product.run_words *= window.kernel[axis];
    } else {
      const size_t inner = product.runs.size();
      for (size_t i = inner; i < inner * window.kernel[axis]; ++i) {
        product.runs.push_back(product.runs[i - inner] + step);
      }
    }
    // A stride may be of any size where there is one result.
    product.a_strides[1 + axis] *= problem.y[2 + axis] > 1 ? window.strides[axis] : 0;
  }
  return product;
}

// Drops the outer taps that see only padding for every result, as those of a wide dilation on a small image do.
// They go in thirds of the kernel, since each choice of taps is a copy of the filters that stays.
void DropIdleTaps(Problem& problem, std::shared_ptr<const Filters>& filters) {
  Window& window = problem.window;
  AxisInts first(window.rank());
  const AxisInts whole = window.kernel;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t step = window.dilations[axis];
    int64_t& taps = window.kernel[axis];
    int64_t& before = problem.pads[axis];
    int64_t& after = problem.pads[window.rank() + axis];
    const int64_t last_start = (problem.y[2 + axis] - 1) * window.strides[axis];
    const int64_t third = DivideUp(taps, 3);
    for (; taps > third && before >= third * step && last_start + (third - 1) * step < before;
         before -= third * step, taps -= third) {
      first[axis] += third;
    }
    for (; taps > third && after >= third * step && (taps - third) * step - before >= problem.x[2 + axis];
         after -= third * step) {
      taps -= third;
    }
    problem.w[2 + axis] = taps;
  }
  if (whole != AxisInts(window.kernel)) filters = filters->Cropped(first.ToInts(), window.kernel);
}

TiledProduct TileChannelsLast(Problem problem, ProductFrame& frame) {
  const DType dtype = problem.x_dtype;
  std::shared_ptr<const Filters> filters = problem.weights ? problem.weights->filters : nullptr;
  if (filters && filters->arithmetic() == Arithmetic::kFloats) DropIdleTaps(problem, filters);
  if (filters && problem.window.rank() <= Plane::kMostAxes) {
    if (auto special = TilePlane(PlaneOf(problem), problem.groups, ChannelsLast(problem.y), dtype, filters, frame)) {
      return *std::move(special);
    }
  }
  const PackedMatrix* packed = filters ? &filters->packed() : nullptr;
  const Arithmetic arithmetic = packed != nullptr ? packed->arithmetic : Arithmetic::kFloats;
  PaddedImage image(dtype, arithmetic, ChannelsLast(problem.x), problem.pads);
  if (image.staging) frame.stagings.push_back(*std::move(image.staging));
  MatrixProduct product = WindowsOf(problem, image);
  product.arithmetic = arithmetic;
  const int64_t width = CurrentVectorUnit().panel_columns;
  if (packed != nullptr) {
    product.b = packed->panels;
    product.b_group_bytes = DivideUp(problem.filters_per_group(), width) * product.b.panel_bytes;
  } else {
    frame.stagings.push_back(
        StageDense(kRight, dtype, ChannelsLast(problem.w), ChannelsLast(DenseAxisStrides(problem.w))));
    const int64_t filter_bytes = problem.filter_size() * kWordBytes;
    product.b = {.coding = Panels::Coding::kStrided,
                 .panel_bytes = width * filter_bytes,
                 .row_bytes = kWordBytes,
                 .column_bytes = filter_bytes};
    product.b_group_bytes = problem.filters_per_group() * filter_bytes;
  }
  return TileMatrixProduct(std::move(product));
}

// Each result of a 1 x 1 kernel has a pixel of its own, so tiles need not end where the image's lines do.
void JoinLines(ConvWork& work) {
  if (work.window.rank() != 2 || !IsPointwise(work)) return;
  boost::container::small_vector<RegionView*, 8> views;
  if (work.epilogue) {
    if (work.epilogue->sizes != ChannelsLast(work.y) || work.epilogue->row_rank > 1) return;
    for (RegionInput& input : work.epilogue->inputs) views.push_back(&input.view);
    for (RegionOutput& output : work.epilogue->outputs) views.push_back(&output.view);
  }
  const auto is_even = [&](const RegionView* view) { return view->strides[1] == work.y[3] * view->strides[2]; };
  if (!std::ranges::all_of(views, is_even)) return;
  for (AxisInts* sizes : {&work.x, &work.y}) (*sizes)[3] *= std::exchange((*sizes)[2], 1);
  for (RegionView* view : views) view->strides[1] = 0;
  if (work.epilogue) work.epilogue->sizes = ChannelsLast(work.y);
}

// Its operands and its result lie as ONNX has them.
SizedKernel PlainConv(const Call& call) {
  const Problem problem(DenseConv(call));
  if (ElementCount(problem.y) == 0) return {[](const Buffers&) {}};
  const DType dtype = call.Input(0).dtype;
  ProductFrame frame = FrameOf(problem);
  if (dtype == DType::kFloat64) return RunTiles(InLoops<double>(problem), frame);
  if (problem.w[1] == 1 || !CanRunChannelsLast(call.op, problem.w)) {
    for (const auto& [slot, sizes] : {std::pair(kLeft, problem.x), {kRight, problem.w}}) {
      if (IsHalf(dtype)) frame.stagings.push_back(StageDense(slot, dtype, sizes, DenseAxisStrides(sizes)));
    }
    return RunTiles(InLoops<float>(problem), frame);
  }
  frame.stagings.push_back(
      StageDense(kLeft, dtype, ChannelsLast(problem.x), ChannelsLast(DenseAxisStrides(problem.x))));
  frame.epilogue = StoreProduct(dtype, ChannelsLast(problem.y));
  frame.epilogue->outputs[0].view.strides = ChannelsLast(DenseAxisStrides(problem.y));
  TiledProduct product = TileChannelsLast(problem, frame);
  return RunTiles(std::move(product), std::move(frame));
}

}  // namespace

bool CanRunChannelsLast(const Operation& conv, const AxisInts& weights) {
  constexpr double kMostPadding = 1 << 16;
  if (weights.size() < 3 || ElementCount(weights) == 0) return false;
  const Window window = Window::Of(conv, Ints(weights.begin() + 2, weights.end()));
  // Automatic padding is greatest around one pixel.
  const Ints pads = window.PadsFor(Ints(window.rank(), 1));
  double padded = 1;
  for (int64_t i = 0; i < window.rank(); ++i) {
    padded *= 1 + static_cast<double>(pads[i]) + static_cast<double>(pads[window.rank() + i]);
  }
  return padded <= kMostPadding && std::ranges::min(pads) >= 0 &&
         static_cast<double>(std::ranges::max(window.dilations)) <= kMostPadding;
}

ConvWork DenseConv(const Call& call) {
  ConvWork work;
  const AxisInts& x = work.x = call.Input(0).shape.sizes();
  const AxisInts& w = work.w = call.Input(1).shape.sizes();
  const int64_t groups = work.groups = call.op.Int("group");
  if (x.size() < 3 || w.size() != x.size() || groups < 1 || w[0] % groups != 0 || x[1] % groups != 0 ||
      x[1] / groups != w[1] || (call.Has(kBias) && call.Input(kBias).shape.sizes() != Ints{w[0]})) {
    ThrowInvalid("the shapes of {} do not fit each other in {} groups", call, groups);
  }
  work.x_dtype = call.Input(0).dtype;
  work.dtype = call.Output(0).dtype;
  work.y = call.Output(0).shape.sizes();
  work.window = Window::Of(call.op, Ints(w.begin() + 2, w.end()));
  work.has_bias = call.Has(kBias);
  return work;
}

bool IsPointwise(const ConvWork& conv) {
  const Window& window = conv.window;
  return conv.groups == 1 && ElementCount(window.kernel) == 1 && std::ranges::max(window.strides) == 1 &&
         std::ranges::count(window.pads, 0) == std::ssize(window.pads);
}

SizedKernel CompileConv(ConvWork work) {
  JoinLines(work);
  ProductFrame frame = FrameOf(work);
  frame.epilogue = std::move(work.epilogue);
  if (IsHalf(work.x_dtype)) frame.stagings.push_back(StageDense(kLeft, work.x_dtype, {ElementCount(work.x)}, {1}));
  TiledProduct product = TileChannelsLast(Problem(std::move(work)), frame);
  return RunTiles(std::move(product), std::move(frame));
}

void RegisterConvKernels(KernelRegistry& kernels) { kernels.Add("Conv", kFloatTypes, Unprepared(PlainConv)); }

}  // namespace opexpand::inline internal
