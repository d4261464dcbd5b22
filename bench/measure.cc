// Times one model on opexpand and on ONNX Runtime, beside a plain copy, and prints JSON for run.py.
//
//   opexpand_measure_ops MODEL SECONDS DIMS_AS_JSON THREADS...

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <functional>
#include <random>

#include <nlohmann/json.hpp>
#include <oneapi/tbb/task_arena.h>

#include "measuring.h"
#include "opexpand/ir/error.h"
#include "opexpand/kernels/strided_copy.h"
#include "opexpand/measure/compare.h"
#include "opexpand/measure/samples.h"
#include "opexpand/runtime/ort_session.h"
#include "opexpand/toolkit/toolkit.h"

namespace opexpand {
namespace {

// A shared machine changes speed from moment to moment, so the engines take many short turns, unless a run is long.
constexpr int kRounds = 8;
constexpr int kLeastRounds = 2;
constexpr double kSecondsForRounds = 1;
constexpr int kLeastWarmUpRuns = 2;  // ONNX Runtime plans its memory in the first run, and allocates it in the second.
constexpr int kLeastRunsPerRound = 3;

class Timings {
 public:
  // Runs for that long, after a warm-up in which the other engine's threads also stop spinning.
  void Add(double seconds, const std::function<void()>& run) {
    const auto cold = Clock::now();
    for (int runs = 0; runs < kLeastWarmUpRuns || SecondsSince(cold) < seconds / 2; ++runs) run();
    const auto start = Clock::now();
    for (int runs = 0; runs < kLeastRunsPerRound || SecondsSince(start) < seconds; ++runs) {
      const auto before = Clock::now();
      run();
      microseconds_.push_back(1e6 * SecondsSince(before));
    }
  }

  nlohmann::json Summary() {
    std::ranges::sort(microseconds_);
    return {{"median", microseconds_[microseconds_.size() / 2]}, {"minimum", microseconds_.front()}};
  }

 private:
  std::vector<double> microseconds_;
};

// A copy that writes as much as the model does, and moves at least as much in all. It is of whole pages, since memcpy
// slows down several times if its target lies a few bytes further into a page than its source.
int64_t CopiedBytes(const Feeds& inputs, const std::vector<Tensor>& outputs) {
  int64_t read = 0;
  int64_t written = 0;
  for (const auto& [name, input] : inputs) read += std::ssize(input.bytes());
  for (const Tensor& output : outputs) written += std::ssize(output.bytes());
  constexpr int64_t kPage = 4096;
  return std::max({written, (read + written) / 2, kPage}) / kPage * kPage;
}

// Large inputs repeat a stretch of random values, which is much faster to make.
Feeds LargeInputs(const Graph& graph) {
  constexpr int64_t kPeriod = 100'003;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): runs must repeat.
  std::normal_distribution<double> normal;
  Feeds inputs;
  for (const GraphInput& input : graph.inputs) {
    const GraphValue& value = graph.value(input.value);
    if (!value.abstract.shape.is_static() || value.abstract.shape.element_count().size() < 10 * kPeriod) continue;
    std::vector<double> values(kPeriod);
    std::ranges::generate(values, [&] { return normal(random); });
    const Tensor period = Tensor::FromDoubles(value.abstract.dtype, {kPeriod}, values);
    Tensor& tensor = inputs[value.name] = Tensor::Allocate(value.abstract.dtype, value.abstract.shape.sizes());
    for (size_t done = 0, all = tensor.bytes().size(); done < all; done += period.bytes().size()) {
      std::memcpy(tensor.mutable_data<std::byte>() + done, period.data(), std::min(period.bytes().size(), all - done));
    }
  }
  return inputs;
}

class Benchmark {
 public:
  Benchmark(std::string path, const DimSizes& sizes)
      : path_(std::move(path)),
        model_(toolkit_.Load(path_)),
        inputs_(SeededSample(model_, 0, sizes, LargeInputs(model_.graph)).inputs) {}

  nlohmann::json Measure(double seconds, int threads) {
    const Executor executor = toolkit_.Compile(model_, {.threads = threads});
    std::vector<Tensor> outputs = executor.Run(inputs_);
    if (first_outputs_.empty()) AllocateBuffers(outputs);
    const auto copy = [this, bytes = copy_memory_.sizes()[1]] {
      CopyBytes(copy_memory_.data(), copy_memory_.mutable_data<uint8_t>() + bytes, bytes);
    };

    Timings ours;
    Timings peer;
    Timings limit;
    const auto start = Clock::now();
    for (int round = 0; round < kRounds && (round < kLeastRounds || SecondsSince(start) < kSecondsForRounds); ++round) {
      ours.Add(seconds / kRounds, [&] { executor.RunInto(inputs_, outputs); });
      tbb::task_arena(threads).execute([&] { limit.Add(seconds / kRounds / 2, copy); });
      // A new session each time, since its threads spin for long while it lives.
      const OrtSession session = OrtSession::FromFile(path_, {.optimize = true, .threads = threads});
      peer.Add(seconds / kRounds, session.Bind(inputs_, peer_outputs_));
    }
    return {{"threads", threads},      {"opexpand", ours.Summary()},    {"onnxruntime", peer.Summary()},
            {"copy", limit.Summary()}, {"mismatch", Mismatch(outputs)}, {"version", OrtSession::Version()}};
  }

 private:
  void AllocateBuffers(const std::vector<Tensor>& outputs) {
    for (const Tensor& output : outputs) peer_outputs_.push_back(Tensor::Allocate(output.dtype(), output.sizes()));
    copy_memory_ = Tensor::Allocate(DType::kUInt8, {2, CopiedBytes(inputs_, outputs)});
    std::memset(copy_memory_.mutable_data(), 1, copy_memory_.bytes().size());
  }

  // The first outputs must agree with ONNX Runtime's, and later ones be the same bits.
  std::string Mismatch(const std::vector<Tensor>& outputs) {
    if (!first_outputs_.empty()) return outputs == first_outputs_ ? "" : "they depend on the thread count";
    first_outputs_ = outputs;
    std::string mismatch;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] != peer_outputs_[i]) mismatch += Compare(outputs[i], peer_outputs_[i]).mismatch;
    }
    return mismatch;
  }

  const Toolkit toolkit_;
  const std::string path_;
  const Model model_;
  const Feeds inputs_;
  std::vector<Tensor> first_outputs_;
  std::vector<Tensor> peer_outputs_;
  Tensor copy_memory_;
};

void Main(const Strings& arguments) {
  if (arguments.size() < 4) ThrowInvalid("usage: opexpand_measure_ops MODEL SECONDS DIMS_AS_JSON THREADS...");
  Benchmark benchmark(arguments[0], nlohmann::json::parse(arguments[2]).get<DimSizes>());
  nlohmann::json results;
  for (size_t i = 3; i < arguments.size(); ++i) {
    results.push_back(benchmark.Measure(std::stod(arguments[1]), std::stoi(arguments[i])));
  }
  std::puts(results.dump().c_str());
}

}  // namespace
}  // namespace opexpand

int main(int argc, char** argv) { return opexpand::RunMain(opexpand::Main, argc, argv); }
