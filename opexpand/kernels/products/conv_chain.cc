#include "opexpand/kernels/products/conv_chain.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "opexpand/kernels/products/chain_links.h"
#include "opexpand/kernels/products/tile_grid.h"
#include "opexpand/kernels/products/weights.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/thread_scratch.h"
#include "opexpand/loops/threads.h"

namespace opexpand::inline internal {
namespace {

// Of a band of the middle image, which should stay in the L2 cache.
constexpr int64_t kBandElements = int64_t{64} * 1024;
// Among ONNX's axes, and among those that lie channels last.
constexpr int kRowAxis = 2;
constexpr int kStoredRowAxis = 1;

bool IsDepthwise(const ConvWork& conv) { return conv.weights->filters->is_depthwise(); }

// Some rows of a Conv's result, and those of its image that they see.
struct Rows {
  Rows(const ConvWork& conv, int64_t first_result, int64_t result_count) : first(first_result), count(result_count) {
    const int64_t start = first * conv.window.strides[0] - conv.window.pads[0];
    const int64_t end = start + (count - 1) * conv.window.strides[0] + conv.window.Extent(0);
    first_seen = std::max<int64_t>(start, 0);
    seen = std::min(end, conv.x[kRowAxis]) - first_seen;
    padding = first_seen - start;
  }

  int64_t first;
  int64_t count;
  int64_t first_seen;
  int64_t seen;
  int64_t padding;  // Above them.
};

// One of the two, with a kernel for each kind of band.
class Link {
 public:
  Link(const ConvWork& conv, int inputs, bool is_middle)
      : input_moves_(InputMoves(conv, kStoredRowAxis + 1, inputs)),
        output_moves_(is_middle ? std::vector<AxisInts>(1) : OutputMoves(conv, conv.dtype, ChannelsLast(conv.y))),
        image_moves_(is_middle ? Moving(DenseAxisStrides(ChannelsLast(conv.x)), kStoredRowAxis + 1, conv.x_dtype)
                               : AxisInts()),
        is_middle_(is_middle) {}

  void AddBand(const ConvWork& conv, const Rows& rows) {
    const auto [entry, is_new] = kinds_.try_emplace({rows.count, rows.seen, rows.padding}, kernels_.size());
    bands_.push_back({entry->second, rows.first, rows.first_seen});
    if (!is_new) return;
    ConvWork band = conv;
    band.x[0] = band.y[0] = 1;
    band.x[kRowAxis] = rows.seen;
    band.y[kRowAxis] = rows.count;
    band.window.pads[0] = rows.padding;
    RestrictToBlock(band, ChannelsLast(band.y), is_middle_);
    kernels_.push_back(CompileConv(std::move(band)));
  }

  size_t input_count() const { return input_moves_.size(); }
  int64_t scratch_bytes() const {
    return kernel_at() +
           static_cast<int64_t>(std::ranges::max(kernels_, {}, &SizedKernel::scratch_bytes).scratch_bytes);
  }

  // The buffers are those of the whole Conv, but for the middle.
  void Run(const Buffers& whole, int64_t image, int64_t index, void* middle) const {
    const Band& band = bands_[index];
    const auto moved = [&](auto* buffer, const AxisInts& moves, int64_t row) {
      return moves.empty() ? buffer : Advance(buffer, image * moves[0] + row * moves[kStoredRowAxis]);
    };
    const std::span inputs(static_cast<const void**>(whole.scratch), input_moves_.size());
    const std::span outputs(static_cast<void**>(whole.scratch) + inputs.size(), output_moves_.size());
    for (size_t i = 1; i < inputs.size(); ++i) inputs[i] = moved(whole.inputs[i], input_moves_[i], band.first);
    inputs[0] = is_middle_ ? moved(whole.inputs[0], image_moves_, band.first_seen) : middle;
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = is_middle_ ? middle : moved(whole.outputs[i], output_moves_[i], band.first);
    }
    kernels_[band.kind].run({inputs, outputs, Advance(whole.scratch, kernel_at())});
  }

 private:
  struct Band {
    size_t kind;
    int64_t first;
    int64_t first_seen;
  };

  int64_t kernel_at() const {
    return RoundUp((std::ssize(input_moves_) + std::ssize(output_moves_)) * int64_t{sizeof(void*)}, kCacheLine);
  }

  std::vector<AxisInts> input_moves_;
  std::vector<AxisInts> output_moves_;
  AxisInts image_moves_;
  bool is_middle_;  // It gives the middle image.
  std::map<std::array<int64_t, 3>, size_t> kinds_;
  std::vector<SizedKernel> kernels_;
  std::vector<Band> bands_;
};

// Of the second's result; 0 if bands don't pay. The first computes anew the rows that two bands see.
int64_t RowsInBand(const ConvChain& chain) {
  const AxisInts& middle = chain.first.y;
  const Window& window = chain.second.window;
  const int64_t fitting = kBandElements / (middle[1] * middle.back());
  const int64_t shared = std::max<int64_t>(0, window.Extent(0) - window.strides[0]);
  const int64_t rows = std::max<int64_t>(1, (fitting - shared) / window.strides[0]);
  // Writing an element beyond the L2 cache and reading it takes as long as so many multiply-adds.
  constexpr int64_t kProductsPerElement = 6;
  const bool pays = shared * chain.first.w[1] <= kProductsPerElement * rows * window.strides[0];
  return pays && IsWorthBands(ElementCount(middle)) ? EvenPart(chain.second.y[kRowAxis], rows) : 0;
}

SizedKernel InBands(const ConvChain& chain, int64_t band_rows) {
  Link first(chain.first, chain.first_inputs, true);
  Link second(chain.second, chain.second_inputs, false);
  const int64_t height = chain.second.y[kRowAxis];
  int64_t most_seen = 0;
  for (int64_t row = 0; row < height; row += band_rows) {
    const Rows rows(chain.second, row, std::min(band_rows, height - row));
    first.AddBand(chain.first, Rows(chain.first, rows.first_seen, rows.seen));
    second.AddBand(chain.second, rows);
    most_seen = std::max(most_seen, rows.seen);
  }
  ScratchPlan per_worker;
  per_worker.Reserve(std::max(first.scratch_bytes(), second.scratch_bytes()));
  const int64_t middle_bytes =
      ByteCount(chain.second.x_dtype, AxisInts{most_seen, chain.first.y[1], chain.first.y.back()});
  const int64_t middle_at = per_worker.Reserve(middle_bytes);
  const int64_t bands = DivideUp(height, band_rows);
  const int64_t count = chain.second.y[0] * bands;
  const int workers = WorkersFor(count, middle_bytes);
  auto run = [=, first = std::move(first), second = std::move(second)](const Buffers& buffers) {
    const auto compute = [&](int64_t item, const ThreadScratch& scratch) {
      void* const own = scratch.data();
      const WorkerLimit alone(1);
      first.Run({buffers.inputs, {}, own}, item / bands, item % bands, Advance(own, middle_at));
      second.Run({buffers.inputs.subspan(first.input_count()), buffers.outputs, own}, item / bands, item % bands,
                 Advance(own, middle_at));
    };
    ForEachWithScratch(count, workers, per_worker.bytes(), compute);
  };
  return {std::move(run)};
}

}  // namespace

bool MayChain(const ConvWork& first, const ConvWork& second) {
  for (const ConvWork* conv : {&first, &second}) {
    const Window& window = conv->window;
    // Each result must see a row of its image.
    if (!conv->weights || conv->x_dtype != DType::kFloat32 || window.rank() != 2 ||
        window.auto_pad != AutoPad::kNotSet || window.dilations[0] > 1 ||
        std::max(window.pads[0], window.pads[2]) >= window.kernel[0]) {
      return false;
    }
  }
  const auto widens = [](const ConvWork& conv) { return conv.w[0] > conv.w[1]; };
  return (IsDepthwise(first) && IsPointwise(second) && !widens(second)) ||
         (IsPointwise(first) && widens(first) && IsDepthwise(second));
}

bool IsWorthBands(int64_t elements) { return elements > 4 * kBandElements; }

SizedKernel CompileChain(ConvChain chain) {
  if (const int64_t rows = RowsInBand(chain); rows > 0) return InBands(chain, rows);
  const int64_t middle_bytes = ByteCount(chain.second.x_dtype, chain.first.y);
  return InTurn(CompileConv(std::move(chain.first)), CompileConv(std::move(chain.second)), chain.first_inputs,
                chain.second_inputs, middle_bytes);
}

}  // namespace opexpand::inline internal
