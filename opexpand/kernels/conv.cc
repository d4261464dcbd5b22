// Conv, tile by tile: on oneDNN for float32 in up to three dimensions, and otherwise in plain loops.
#include <algorithm>
#include <bit>
#include <map>
#include <optional>

#include "opexpand/kernels/onednn.h"
#include "opexpand/kernels/tiled_product.h"
#include "opexpand/kernels/window_walk.h"
#include "opexpand/loops/layout.h"

namespace opexpand::inline internal {
namespace {

// In elements: a tile's input and result together, and its weights.
constexpr int64_t kTileElements = int64_t{64} * 1024;
constexpr int64_t kTileWeights = int64_t{256} * 1024;
// Fewer positions than this don't repay reading a tile's weights.
constexpr int64_t kTilePositions = 96;

Ints ChannelsFirst(Ints by_axis) {
  std::rotate(by_axis.begin() + 1, by_axis.end() - 1, by_axis.end());
  return by_axis;
}

struct Problem {
  Ints x;  // The sizes of the input, the weights and the result.
  Ints w;
  Ints y;
  Window window;
  Ints pads;
  int64_t groups;
  bool has_bias;
  bool reads_channels_last = false;
  bool writes_channels_last = false;

  Ints x_strides() const {
    return reads_channels_last ? ChannelsFirst(DenseStrides(ChannelsLast(x))) : DenseStrides(x);
  }
  // From the order of the grid's axes to that of y's.
  Ints AlongY(Ints by_axis) const { return writes_channels_last ? ChannelsFirst(std::move(by_axis)) : by_axis; }
  int64_t filters_per_group() const { return w[0] / groups; }
  int64_t filter_size() const { return ElementCount(std::span(w).subspan(1)); }
};

Problem ProblemOf(const Call& call) {
  const Ints x = call.Input(0).shape.sizes();
  const Ints w = call.Input(1).shape.sizes();
  const int64_t groups = call.op.Int("group");
  if (x.size() < 3 || w.size() != x.size() || groups < 1 || w[0] % groups != 0 || x[1] % groups != 0 ||
      x[1] / groups != w[1] || (call.Has(2) && call.Input(2).shape.sizes() != Ints{w[0]})) {
    ThrowInvalid("the shapes of {} do not fit each other in {} groups", call, groups);
  }
  const Window window = Window::Of(call.op, Ints(w.begin() + 2, w.end()));
  return {x,      w,          call.Output(0).shape.sizes(), window, window.PadsFor(Ints(x.begin() + 2, x.end())),
          groups, call.Has(2)};
}

// A tile is one channel of one image.
template <class T>
TiledProduct ConvInLoops(const Problem& problem) {
  Ints tile_sizes = problem.y;
  tile_sizes[0] = tile_sizes[1] = 1;
  const WindowWalk walk(problem.window, problem.x, problem.y);
  const auto run = [=](const Operands& operands, int64_t tile, void* target, void* /*scratch*/) {
    const int64_t filter = tile % problem.y[1];
    const int64_t channels = problem.w[1];
    const int64_t first_channel = tile / problem.y[1] * problem.x[1] + filter / problem.filters_per_group() * channels;
    const int64_t taps = ElementCount(problem.window.kernel);
    const int64_t step = walk.step();
    T* sums = static_cast<T*>(target);
    std::fill_n(sums, walk.output_size(), problem.has_bias ? static_cast<const T*>(operands[2])[filter] : T{0});
    for (int64_t channel = 0; channel < channels; ++channel) {
      const T* image = static_cast<const T*>(operands[0]) + (first_channel + channel) * walk.input_size();
      const T* weights = static_cast<const T*>(operands[1]) + (filter * channels + channel) * taps;
      walk.ForEachRun([&](WindowWalk::Run part) {
        const T weight = weights[part.tap];
        for (int64_t i = 0; i < part.count; ++i) sums[part.output + i] += weight * image[part.input + i * step];
      });
    }
  };
  return {TileGrid(problem.y, tile_sizes), problem.filter_size(), [run](const Ints&) { return TileKernel{run}; }};
}

// oneDNN's kernels count in 32 bits.
bool SuitsDnnl(const Problem& problem) {
  const auto are_small = [](const Ints& values) { return std::ranges::max(values) < (1 << 15); };
  const Window& window = problem.window;
  return window.rank() <= 3 && ElementCount(problem.x) > 0 && are_small(window.strides) &&
         are_small(window.dilations) && are_small(problem.pads);
}

// The axis along which an image is cut into bands: the first on which the result has more than one position.
size_t BandAxis(const Problem& problem) {
  size_t axis = 2;
  while (axis + 1 < problem.y.size() && problem.y[axis] == 1) ++axis;
  return axis;
}

// Depends on the weights alone, so that all input sizes share their packed form.
int64_t FiltersPerTile(const Problem& problem) {
  const int64_t fitting = kTileWeights / problem.filter_size();
  if (problem.groups > 1) {
    const int64_t per_group = problem.filters_per_group();
    return EvenPart(problem.groups, fitting / per_group, per_group == 1 ? 16 : 1) * per_group;
  }
  // Each tile rearranges its input anew, which must be little beside the products in which an element takes part.
  const int64_t least = std::max<int64_t>(32, 256 / ElementCount(problem.window.kernel));
  return EvenPart(problem.w[0], std::bit_floor<uint64_t>(std::max(fitting, least)), 32);
}

Ints TileSizes(const Problem& problem) {
  const size_t axis = BandAxis(problem);
  const int64_t spatial = axis - 2;
  const Window& window = problem.window;
  Ints tile = problem.y;
  tile[1] = FiltersPerTile(problem);
  const int64_t positions = ElementCount(std::span(problem.y).subspan(2));
  const int64_t image = ElementCount(std::span(problem.x).subspan(1)) + tile[1] * positions;
  const int64_t wanted = std::max(kTilePositions, kTileElements / DivideUp(image, positions));
  tile[0] = EvenPart(problem.y[0], wanted / positions);

  // A band must reach the input, and should not consist mostly of what it shares with its neighbours.
  const int64_t extent = window.Extent(spatial);
  if (std::max(problem.pads[spatial], problem.pads[window.rank() + spatial]) < extent) {
    int64_t bands = positions / wanted;
    // A few tiles share out evenly only if they are a power of two.
    if (bands < 8) bands = std::bit_ceil<uint64_t>(bands);
    bands = std::min(bands, problem.y[axis] / DivideUp(extent, window.strides[spatial]));
    tile[axis] = DivideUp(problem.y[axis], std::max<int64_t>(1, bands));
  }
  return tile;
}

// A tile, as a convolution of its own.
struct Geometry {
  Ints x;
  Ints y;
  Ints pads_before;
  Ints pads_after;
  int64_t groups;

  auto operator<=>(const Geometry&) const = default;
};

// oneDNN picks the layouts in which it convolves, so a tile that lies otherwise goes through scratch memory.
class DnnlConv {
 public:
  static DnnlConv For(const Problem& problem, const Geometry& geometry, const Ints& target_strides,
                      bool weights_are_packed) {
    Ints w = problem.w;
    w[0] = geometry.y[1] / geometry.groups;
    if (geometry.groups > 1) w.insert(w.begin(), geometry.groups);
    Ints gaps = problem.window.dilations;
    for (int64_t& gap : gaps) --gap;
    const auto any = dnnl::memory::format_tag::any;
    const OneOpenMpThread one_thread;
    const dnnl::convolution_forward::primitive_desc descriptor(
        DnnlEngine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
        FloatLayout(geometry.x, any), FloatLayout(w, any),
        problem.has_bias ? FloatLayout({geometry.y[1]}, dnnl::memory::format_tag::a) : DnnlLayout(),
        FloatLayout(geometry.y, any), problem.window.strides, gaps, geometry.pads_before, geometry.pads_after,
        DnnlAttributes(), /*allow_empty=*/true);
    if (!descriptor) {
      ThrowUnsupported("Conv: oneDNN can't convolve [{}] with [{}]", Join(problem.x, ","), Join(problem.w, ","));
    }
    return DnnlConv(descriptor, FloatLayout(geometry.x, problem.x_strides()), FloatLayout(w, DenseStrides(w)),
                    FloatLayout(geometry.y, target_strides), weights_are_packed);
  }

  int64_t scratch_bytes() const { return scratch_.bytes(); }
  Tensor Pack(PackedWeights& weights, int64_t offset) const { return weights.Get(offset, plain_w_, packed_w_); }

  void operator()(const void* x, const void* w, const void* bias, void* y, void* scratch) const {
    void* work = Advance(scratch, work_at_);
    if (pack_w_) {
      (*pack_w_)({w, Advance(scratch, w_at_)}, work);
      w = Advance(scratch, w_at_);
    }
    if (pack_x_) {
      (*pack_x_)({x, Advance(scratch, x_at_)}, work);
      x = Advance(scratch, x_at_);
    }
    convolve_({x, w, unpack_y_ ? Advance(scratch, y_at_) : y, bias}, work);
    if (unpack_y_) (*unpack_y_)({Advance(scratch, y_at_), y}, work);
  }

 private:
  DnnlConv(const dnnl::convolution_forward::primitive_desc& descriptor, const DnnlLayout& x, const DnnlLayout& w,
           const DnnlLayout& y, bool weights_are_packed)
      : plain_w_(w),
        packed_w_(descriptor.weights_desc()),
        convolve_(descriptor, descriptor.bias_desc().is_zero()
                                  ? std::vector{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}
                                  : std::vector{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_BIAS}) {
    int64_t work_bytes = convolve_.scratch_bytes();
    const auto add_reorder = [&](std::optional<DnnlPrimitive>& reorder, const DnnlLayout& from, const DnnlLayout& to) {
      reorder = DnnlPrimitive::Reorder(from, to);
      work_bytes = std::max(work_bytes, reorder->scratch_bytes());
    };
    if (!weights_are_packed) {
      add_reorder(pack_w_, plain_w_, packed_w_);
      w_at_ = scratch_.Reserve(packed_w_.get_size());
    }
    if (x != descriptor.src_desc()) {
      add_reorder(pack_x_, x, descriptor.src_desc());
      x_at_ = scratch_.Reserve(descriptor.src_desc().get_size());
    }
    if (y != descriptor.dst_desc()) {
      add_reorder(unpack_y_, descriptor.dst_desc(), y);
      y_at_ = scratch_.Reserve(descriptor.dst_desc().get_size());
    }
    work_at_ = scratch_.Reserve(work_bytes);
  }

  DnnlLayout plain_w_;
  DnnlLayout packed_w_;
  DnnlPrimitive convolve_;
  std::optional<DnnlPrimitive> pack_x_;
  std::optional<DnnlPrimitive> unpack_y_;
  std::optional<DnnlPrimitive> pack_w_;
  ScratchPlan scratch_;
  int64_t w_at_ = 0;
  int64_t x_at_ = 0;
  int64_t y_at_ = 0;
  int64_t work_at_ = 0;
};

// The geometry of the tile of these sizes at this origin, and the offset at which its input starts.
std::pair<Geometry, int64_t> Locate(const Problem& problem, const Ints& origin, const Ints& sizes) {
  const Window& window = problem.window;
  const auto middle = problem.pads.begin() + window.rank();
  Geometry geometry = {problem.x, sizes, Ints(problem.pads.begin(), middle), Ints(middle, problem.pads.end())};
  geometry.groups = problem.groups == 1 ? 1 : geometry.y[1] / problem.filters_per_group();
  geometry.x[0] = geometry.y[0];
  geometry.x[1] = geometry.groups * problem.w[1];
  const Ints strides = problem.x_strides();
  const int64_t first_channel = origin[1] / problem.filters_per_group() * problem.w[1];
  int64_t offset = origin[0] * strides[0] + first_channel * strides[1];

  const size_t axis = BandAxis(problem);
  const int64_t spatial = axis - 2;
  if (geometry.y[axis] < problem.y[axis]) {
    const int64_t begin = origin[axis] * window.strides[spatial] - problem.pads[spatial];
    const int64_t end = begin + (geometry.y[axis] - 1) * window.strides[spatial] + window.Extent(spatial);
    geometry.pads_before[spatial] = std::max<int64_t>(0, -begin);
    geometry.pads_after[spatial] = std::max<int64_t>(0, end - problem.x[axis]);
    geometry.x[axis] = std::min(end, problem.x[axis]) - std::max<int64_t>(0, begin);
    offset += std::max<int64_t>(0, begin) * strides[axis];
  }
  return {geometry, offset};
}

TileKernel CompileOnDnnl(const Problem& problem, const TileGrid& grid, const Ints& target_strides,
                         PackedWeights* weights) {
  struct Tile {
    const DnnlConv* conv;
    int64_t x_offset;
    int64_t first_filter;
    Tensor packed;
  };
  const auto convs = std::make_shared<std::map<Geometry, std::optional<DnnlConv>>>();
  std::vector<Tile> tiles;
  int64_t scratch_bytes = 0;
  for (int64_t tile = 0; tile < grid.count(); ++tile) {
    Ints origin(problem.y.size());
    for (size_t axis = 0; axis < origin.size(); ++axis) origin[axis] = grid.Origin(tile, axis);
    origin = problem.AlongY(origin);
    const auto [geometry, x_offset] = Locate(problem, origin, problem.AlongY(grid.SizesOfKind(grid.KindOf(tile))));
    std::optional<DnnlConv>& conv = (*convs)[geometry];
    if (!conv) conv = DnnlConv::For(problem, geometry, problem.AlongY(target_strides), weights != nullptr);
    const int64_t filter = origin[1];
    tiles.push_back({&*conv, x_offset, filter,
                     weights != nullptr ? conv->Pack(*weights, filter * problem.filter_size()) : Tensor()});
    scratch_bytes = std::max(scratch_bytes, conv->scratch_bytes());
  }
  const auto run = [convs, tiles = std::move(tiles), filter_size = problem.filter_size()](
                       const Operands& operands, int64_t index, void* target, void* scratch) {
    const Tile& tile = tiles[index];
    const auto at = [&](size_t operand, int64_t offset) {
      return operands[operand] != nullptr ? static_cast<const float*>(operands[operand]) + offset : nullptr;
    };
    (*tile.conv)(at(0, tile.x_offset), tile.packed ? tile.packed.data() : at(1, tile.first_filter * filter_size),
                 at(2, tile.first_filter), target, scratch);
  };
  return {run, scratch_bytes};
}

}  // namespace

bool CanRunChannelsLast(const Call& call) {
  return call.op.name() == "Conv" && call.Input(0).dtype == DType::kFloat32 && SuitsDnnl(ProblemOf(call));
}

Ints ChannelsLast(Ints by_axis) {
  std::rotate(by_axis.begin() + 1, by_axis.begin() + 2, by_axis.end());
  return by_axis;
}

TiledProduct TileConv(DType dtype, const Call& call, const ProductFusion& fusion,
                      const std::shared_ptr<PackedWeights>& weights) {
  Problem problem = ProblemOf(call);
  problem.reads_channels_last = fusion.reads_channels_last;
  problem.writes_channels_last = fusion.writes_channels_last;
  if (dtype == DType::kFloat64) return ConvInLoops<double>(problem);
  if (!SuitsDnnl(problem)) return ConvInLoops<float>(problem);
  const Ints tile = TileSizes(problem);
  const TileGrid grid =
      problem.writes_channels_last ? TileGrid(ChannelsLast(problem.y), ChannelsLast(tile)) : TileGrid(problem.y, tile);
  return {grid, problem.filter_size(),
          [=](const Ints& target_strides) { return CompileOnDnnl(problem, grid, target_strides, weights.get()); }};
}

}  // namespace opexpand::inline internal
