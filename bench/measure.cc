// Times one model on opexpand and on ONNX Runtime, beside a plain copy, and prints JSON for run.py.
//
//   opexpand_measure MODEL SECONDS DIMS_AS_JSON THREADS...

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>

#include <nlohmann/json.hpp>
#include <oneapi/tbb/task_arena.h>

#include "opexpand/ir/error.h"
#include "opexpand/kernels/strided_copy.h"
#include "opexpand/toolkit/toolkit.h"
#include "opexpand/verify/compare.h"
#include "opexpand/verify/inputs.h"
#include "opexpand/verify/ort_session.h"

namespace opexpand {
namespace {

constexpr int kRounds = 2;
constexpr int kLeastRunsPerRound = 3;

using Clock = std::chrono::steady_clock;

double SecondsSince(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

class Timings {
 public:
  // Runs for that long, after a warm-up in which the other engine's threads also stop spinning.
  void Add(double seconds, const std::function<void()>& run) {
    for (const auto start = Clock::now(); SecondsSince(start) < seconds / 2;) run();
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

// A copy that writes as much as the model does, and moves at least as much in all.
int64_t CopiedBytes(const Feeds& inputs, const std::vector<Tensor>& outputs) {
  int64_t read = 0;
  int64_t written = 0;
  for (const auto& [name, input] : inputs) read += std::ssize(input.bytes());
  for (const Tensor& output : outputs) written += std::ssize(output.bytes());
  return std::max(written, (read + written) / 2);
}

nlohmann::json Measure(const Toolkit& toolkit, const Model& model, const std::string& path, const Feeds& inputs,
                       double seconds, int threads) {
  const Executor executor = toolkit.Compile(model, {.threads = threads});
  std::vector<Tensor> outputs = executor.Run(inputs);
  std::vector<Tensor> peer_outputs(outputs.size());
  std::ranges::transform(outputs, peer_outputs.begin(),
                         [](const Tensor& x) { return Tensor::Allocate(x.dtype(), x.sizes()); });

  const int64_t bytes = CopiedBytes(inputs, outputs);
  Tensor memory = Tensor::Allocate(DType::kUInt8, {2, bytes});
  std::fill_n(memory.mutable_data<uint8_t>(), 2 * bytes, 1);
  const auto copy = [&] { CopyBytes(memory.data(), memory.mutable_data<uint8_t>() + bytes, bytes); };

  Timings ours;
  Timings peer;
  Timings limit;
  for (int round = 0; round < kRounds; ++round) {
    ours.Add(seconds / kRounds, [&] { executor.RunInto(inputs, outputs); });
    tbb::task_arena(threads).execute([&] { limit.Add(seconds / kRounds / 2, copy); });
    // A new session each time, since its threads spin for long while it lives.
    const OrtSession session = OrtSession::FromFile(path, {.optimize = true, .threads = threads});
    peer.Add(seconds / kRounds, session.Bind(inputs, peer_outputs));
  }

  std::string mismatch;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] != peer_outputs[i]) mismatch += Compare(outputs[i], peer_outputs[i]).mismatch;
  }
  return {{"threads", threads},      {"opexpand", ours.Summary()}, {"onnxruntime", peer.Summary()},
          {"copy", limit.Summary()}, {"mismatch", mismatch},       {"version", OrtSession::Version()}};
}

void Main(const Strings& arguments) {
  if (arguments.size() < 4) ThrowInvalid("usage: opexpand_measure MODEL SECONDS DIMS_AS_JSON THREADS...");
  const Toolkit toolkit;
  const Model model = toolkit.Load(arguments[0]);
  nlohmann::json results;
  const nlohmann::json sizes = nlohmann::json::parse(arguments[2]);
  const Feeds inputs = SeededSample(model, 0, sizes.get<DimSizes>()).inputs;
  for (size_t i = 3; i < arguments.size(); ++i) {
    results.push_back(Measure(toolkit, model, arguments[0], inputs, std::stod(arguments[1]), std::stoi(arguments[i])));
  }
  std::puts(results.dump().c_str());
}

}  // namespace
}  // namespace opexpand

int main(int argc, char** argv) try {
  opexpand::Main({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
