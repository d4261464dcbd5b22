#include "opexpand/quantize/range_search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>

#include "opexpand/analysis/unfolding.h"
#include "opexpand/emitter/emitter.h"
#include "opexpand/ir/readers.h"
#include "opexpand/loops/parallel.h"
#include "opexpand/ops/scaling.h"

namespace opexpand::inline internal {

namespace {

using enum OpTrait;

constexpr int64_t kBins = 4096;

int64_t CountOf(const Batch& batch) {
  int64_t count = 0;
  for (const Tensor& tensor : batch) count += tensor.element_count();
  return count;
}

// With the value of a function in the middle of each bin.
struct Histogram {
  Histogram(const Batch& batch, const Interval& range) : low(range.low), width((range.high - range.low) / kBins) {
    std::vector<std::array<int32_t, kBins + 1>> own(batch.size());
    ParallelFor(std::ssize(batch), std::ssize(batch[0].bytes()), [&](int64_t begin, int64_t end) {
      for (int64_t sample = begin; sample < end; ++sample) Count(batch[sample], own[sample]);
    });
    for (const auto& each : own)
      std::transform(counts.begin(), counts.end(), each.begin(), counts.begin(), std::plus());
    for (int64_t bin = 0; bin < kBins; ++bin) results[bin] = Middle(bin);
  }

  // Zeros, and what is not finite, go into the entry after the bins.
  void Count(const Tensor& tensor, std::array<int32_t, kBins + 1>& bins) const {
    constexpr int64_t kBlock = 1024;
    const auto start = static_cast<float>(low);
    const auto density = static_cast<float>(0.999999 / width);
    std::array<int32_t, kBlock> places{};
    for (int64_t first = 0, count = tensor.element_count(); first < count; first += kBlock) {
      const float* numbers = tensor.data<float>() + first;
      const int64_t size = std::min(kBlock, count - first);
#pragma omp simd
      for (int64_t i = 0; i < size; ++i) {
        const float place = (numbers[i] - start) * density;
        const float inside = place >= 0 ? place : kBins;
        places[i] = static_cast<int32_t>(numbers[i] != 0 && inside < kBins ? inside : kBins);
      }
      for (int64_t i = 0; i < size; ++i) bins[places[i]] += 1;
    }
  }

  int64_t BinOf(double number) const {
    return static_cast<int64_t>(std::clamp((number - low) / width, 0.0, kBins - 1.0));
  }
  double Middle(int64_t bin) const { return low + (static_cast<double>(bin) + 0.5) * width; }

  double ResultAt(double number) const {
    const int64_t bin = std::min(BinOf(number - width / 2), kBins - 2);
    return results[bin] + (results[bin + 1] - results[bin]) * (number - Middle(bin)) / width;
  }

  // If all its numbers were so many times as large.
  double ErrorOf(const Grid& grid, const Interval& growth, double clipping_weight) const {
    const Interval range = grid.range();
    double error = 0;
    for (int64_t bin = 0; bin < kBins; ++bin) {
      if (counts[bin] == 0) continue;
      const double number = Middle(bin) * (Middle(bin) < 0 ? growth.low : growth.high);
      const double nearest = std::nearbyint(number / grid.scale) * grid.scale;
      const double snapped = std::clamp(nearest, range.low, range.high);
      const double miss = ResultAt(snapped) - ResultAt(number);
      error += counts[bin] * miss * miss * (std::abs(snapped - nearest) > grid.scale / 2 ? clipping_weight : 1);
    }
    return error;
  }

  double low;
  double width;
  std::vector<double> counts = std::vector<double>(kBins);  // Without zeros, which every grid holds.
  std::vector<double> results = std::vector<double>(kBins);
};

// Draws in each end in turn, to where the error is least.
Grid DrawIn(Interval range, DType dtype, bool symmetric, const std::function<double(const Grid&)>& error_of) {
  constexpr double kRatio = 0.94;
  constexpr int kSteps = 96;
  if (symmetric) range = Interval::Between(-range.largest(), range.largest());
  Grid best = Grid::Over(range, dtype, symmetric);
  double least = error_of(best);
  for (const bool is_low : {true, false}) {
    const Interval from = range;
    for (int step = 1; step <= kSteps && (is_low ? from.low < 0 && !symmetric : from.high > 0); ++step) {
      const double factor = std::pow(kRatio, step);
      const Interval trial = Interval::Between(is_low || symmetric ? from.low * factor : from.low,
                                               is_low ? from.high : from.high * factor);
      const Grid grid = Grid::Over(trial, dtype, symmetric);
      const double error = error_of(grid);
      if (error < least) std::tie(best, least, range) = std::tuple(grid, error, trial);
      // Clipping only gets worse from here.
      if (error > 4 * least) break;
    }
  }
  return best;
}

// By what share of itself an extreme grows when there are e times as many samples, if its tail is exponential.
double TailOf(std::vector<double> extremes) {
  std::ranges::sort(extremes, std::greater());
  const size_t count = std::max<size_t>(1, extremes.size() / 4);
  if (count >= extremes.size() || extremes[0] <= 0) return 0;
  const double mean = std::accumulate(extremes.begin(), extremes.begin() + static_cast<int64_t>(count), 0.0) /
                      static_cast<double>(count);
  return std::min(0.5, (mean - extremes[count]) / extremes[0]);
}

}  // namespace

RangeSearch::RangeSearch(const Model& model, const Lab& lab, bool is_bold)
    : model_(model), graph_(model.graph), lab_(lab), is_bold_(is_bold), readers_(Readers(graph_)) {}

RangeSearch::Sequel RangeSearch::SequelOf(ValueId id) const {
  constexpr size_t kLongest = 6;
  Sequel sequel;
  std::set<ValueId> inside = {id};
  std::set<NodeId> pending(readers_[id].begin(), readers_[id].end());
  while (!pending.empty() && sequel.nodes.size() < kLongest) {
    const NodeId next = pending.extract(pending.begin()).value();
    if (next == kNoNode) continue;
    const Node& node = graph_.node(next);
    const Call call = graph_.CallOf(node);
    const auto is_known = [&](ValueId operand) {
      return inside.contains(operand) || graph_.value(operand).abstract.constant;
    };
    if (!std::ranges::all_of(node.Operands(), is_known) || !call.HasOutput(0) ||
        call.Output(0).dtype != DType::kFloat32)
      continue;
    const bool is_rowwise = (node.op.Is(kFlattensOut) && node.op.Is(kAlongAxis)) || (is_bold_ && DegreeOf(call) == 0);
    if (!is_rowwise && !node.op.Is(kElementwise) && !node.op.Is(kOnlyReshapes)) continue;
    sequel.nodes.push_back(next);
    // What the others make of it counts for less: they pass it on to more of the same.
    if (is_rowwise) return {sequel.nodes, {node.outputs[0]}, false};
    const auto is_table = [](const Abstract* input) {
      return input != nullptr && input->constant && input->constant.element_count() > 1;
    };
    sequel.is_pointwise &= node.op.Is(kOnlyReshapes) || std::ranges::none_of(call.inputs, is_table);
    inside.insert(node.outputs[0]);
    pending.insert(readers_[node.outputs[0]].begin(), readers_[node.outputs[0]].end());
  }
  for (const ValueId value : inside) {
    const auto is_outside = [&](NodeId reader) { return std::ranges::count(sequel.nodes, reader) == 0; };
    if (std::ranges::any_of(readers_[value], is_outside)) sequel.exits.push_back(value);
  }
  const auto is_linear = [&](NodeId each) {
    const Node& node = graph_.node(each);
    return node.op.Is(kOnlyReshapes) || node.op.Is(kAdds) ||
           (node.op.Is(kMultiplies) && !IsSquare(graph_.CallOf(node)));
  };
  if (sequel.exits.size() != 1 || sequel.exits[0] == id || std::ranges::all_of(sequel.nodes, is_linear)) return {};
  return sequel;
}

Tensor RangeSearch::Tabulate(ValueId id, const Sequel& sequel, const Tensor& points) const {
  Emitter e(lab_.context.ops, lab_.context.infer);
  std::map<ValueId, Value> values = {{id, e.Input("x", Abstract::Of(points).type())}};
  for (const NodeId each : sequel.nodes) {
    const Node& node = graph_.node(each);
    std::vector<Operand> operands;
    for (const ValueId input : node.inputs) {
      const Tensor constant = input == kNoValue ? Tensor() : graph_.value(input).abstract.constant;
      operands.emplace_back(constant ? e.Constant(constant) : values[input]);
    }
    values[node.outputs[0]] = node.op.Is(kOnlyReshapes) ? operands[0].value : e.Emit(node.op, operands, {}, 1)[0];
  }
  Attempt attempt = lab_.compiler(/*fuse=*/false)({e.Finish(values.at(sequel.exits[0]), {"y"})})({{"x", points}});
  return attempt.refusal ? points : attempt.outputs.at("y");
}

Grid RangeSearch::DrawInByRuns(const Sequel& sequel, const Batch& batch, const Grid& start) const {
  constexpr int64_t kMostElements = 1 << 20;
  const auto count =
      std::clamp<size_t>(batch.size() * kMostElements / std::max<int64_t>(CountOf(batch), 1), 2, batch.size());
  const Batch some(batch.begin(), batch.begin() + static_cast<int64_t>(count));
  const NodeProgram program(model_, sequel.nodes, lab_, {}, sequel.exits);
  const auto results_of = [&](const Batch& values) {
    return program.Run([&](ValueId) -> const Batch& { return values; }, count)[0];
  };
  const Batch exact = results_of(some);
  const auto error_of = [&](const Grid& grid) {
    const Batch rounded = results_of(grid.Snap(some));
    double error = 0;
    for (size_t sample = 0; sample < count; ++sample) error += SquaredDistance(rounded[sample], exact[sample]);
    return error;
  };
  Grid best = start;
  double least = error_of(best);
  // The largest numbers are too rare for a few samples to speak for them, unless the search is bold.
  for (const bool is_low : is_bold_ ? std::vector{true, false} : std::vector{true}) {
    Interval range = best.range();
    double& end = is_low ? range.low : range.high;
    for (int step = 0; step < 24 && std::abs(end) > best.scale; ++step) {
      end *= 0.8;
      const Grid grid = Grid::Over(range, start.dtype, false);
      const double error = error_of(grid);
      if (error > 2 * least) break;
      if (error < 0.95 * least) std::tie(best, least) = std::pair(grid, error);
    }
  }
  return best;
}

Grid RangeSearch::Choose(ValueId id, const Batch& batch, DType dtype, bool symmetric, bool heeds_readers) const {
  std::vector<double> lows;
  std::vector<double> highs;
  for (const Tensor& tensor : batch) {
    const Interval own = Either(RangeOf({tensor}), Interval::Of(0));
    lows.push_back(-own.low);
    highs.push_back(own.high);
  }
  const Interval range = Interval::Between(-std::ranges::max(lows), std::ranges::max(highs));
  if (range.largest() < 1e-12) return Grid::Over(range, dtype, symmetric);
  const Sequel sequel = heeds_readers ? SequelOf(id) : Sequel();
  Histogram histogram(batch, range);
  if (!sequel.nodes.empty() && sequel.is_pointwise) {
    const std::vector<double> results =
        Tabulate(id, sequel, Tensor::FromDoubles(DType::kFloat32, {kBins}, histogram.results)).ToDoubles();
    if (std::ranges::all_of(results, [](double result) { return std::isfinite(result); })) histogram.results = results;
  }
  const auto first = histogram.results.begin();
  const auto zero = first + histogram.BinOf(0);
  const bool ignores_negatives = !symmetric && zero > first && range.high > 0 &&
                                 std::all_of(first, zero, [&](double result) { return result == *first; });
  const Interval heeded = Interval::Between(ignores_negatives ? 0 : range.low, range.high);
  const double low_tail = TailOf(lows);
  const double high_tail = TailOf(highs);
  const auto growth = [&](double tails) { return Interval::Between(1 + tails * low_tail, 1 + tails * high_tail); };
  if (BitWidth(dtype) > 8) {
    // So fine a grid can spare up to a bit for the inputs that no sample was. An extreme that hardly varies, as a
    // transformer's one huge channel, needs little of that.
    constexpr int64_t kEnoughForTail = 16;
    const auto room = [&](double tail) {
      return std::ssize(batch) < kEnoughForTail ? 2 : std::min(1.1 + 12 * tail, 2.0);
    };
    return Grid::Over(Interval::Between(heeded.low * room(low_tail), heeded.high * room(high_tail)), dtype, symmetric);
  }
  const Interval widest = Interval::Between(heeded.low * growth(1.5).low, heeded.high * growth(1.5).high);
  // Clipping errs the same way everywhere, and on the numbers that say most. Roundings cancel in the next sum.
  const double clipping_weight = is_bold_ ? 1 : 4;
  const Grid grid = DrawIn(widest, dtype, symmetric, [&](const Grid& each) {
    const auto error_at = [&](double tails) { return histogram.ErrorOf(each, growth(tails), clipping_weight); };
    return error_at(0) + (is_bold_ ? 0 : 0.5 * error_at(0.5) + 0.1 * error_at(1.5));
  });
  return sequel.is_pointwise || symmetric
             ? grid
             : DrawInByRuns(sequel, batch, Grid::Over(Interval::Between(widest.low, grid.range().high), dtype, false));
}

}  // namespace opexpand::inline internal
