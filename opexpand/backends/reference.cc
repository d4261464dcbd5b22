#include "opexpand/backends/reference.h"

#include <algorithm>
#include <cmath>

#include "opexpand/backends/exam.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/formats/runtime_model.h"
#include "opexpand/verify/strict_executor.h"

namespace opexpand::inline internal {
namespace {

// From the file if there is one, so that a fault of the reader can't hide itself.
std::string BytesForOrt(const Subject& original) {
  if (original.path.empty()) return ModelBytes(original.model);
  onnx::ModelProto proto;
  SkimModelFile(original.path, proto);
  return proto.SerializeAsString();
}

std::vector<Tensor> InOrder(const Graph& graph, const Feeds& outputs) {
  std::vector<Tensor> tensors;
  for (const GraphOutput& output : graph.outputs) {
    const auto found = outputs.find(output.name);
    tensors.push_back(found != outputs.end() ? found->second : Tensor());
  }
  return tensors;
}

}  // namespace

Original::Original(const Subject& original, const Model& prepared, const Feeds& frozen_inputs, const Runtimes& runtimes)
    : original_(original.model),
      prepared_(prepared),
      frozen_inputs_(frozen_inputs),
      runtimes_(runtimes),
      on_ort_(runtimes.host, BytesForOrt(original)) {}

std::vector<Tensor> Original::RunOnExecutor(const Feeds& inputs) {
  if (!executor_) executor_ = StrictExecutor(prepared_, runtimes_.context, runtimes_.kernels);
  return executor_->Run(inputs);
}

// ONNX Runtime gives NaN in places where ONNX defines a number, as for a variance of 0. A NaN would hold the backend to
// nothing there.
void Original::FillGaps(std::vector<Tensor>& outputs, const Feeds& inputs) {
  const auto brings_nan = [](const auto& input) { return HasNaN(input.second); };
  if (std::ranges::none_of(outputs, HasNaN) || std::ranges::any_of(inputs, brings_nan)) return;
  Try([&] {
    const std::vector<Tensor> second = RunOnExecutor(inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!HasNaN(outputs[i]) || second[i].sizes() != outputs[i].sizes()) continue;
      std::vector<double> values = outputs[i].ToDoubles();
      for (int64_t at = 0; at < std::ssize(values); ++at) {
        if (std::isnan(values[at]) && std::isfinite(second[i].DoubleAt(at))) values[at] = second[i].DoubleAt(at);
      }
      outputs[i] = Tensor::FromDoubles(outputs[i].dtype(), outputs[i].sizes(), values);
    }
    return Feeds();
  });
}

std::optional<std::vector<Tensor>> Original::Run(const Feeds& inputs) {
  try {
    if (uses_executor_) return RunOnExecutor(inputs);
    Feeds all = frozen_inputs_;
    all.insert(inputs.begin(), inputs.end());
    const Attempt attempt = on_ort_.Run(InputsFor(original_.graph, all));
    if (attempt.refusal) throw Error(*attempt.refusal);
    std::vector<Tensor> outputs = InOrder(prepared_.graph, attempt.outputs);
    FillGaps(outputs, inputs);
    return outputs;
  } catch (const Error& error) {
    if (refusal_.empty()) refusal_ = error.what();
    return std::nullopt;
  }
}

std::string Original::description() const {
  return uses_executor_ ? "opexpand's executor, since ONNX Runtime can't run it"
                        : "ONNX Runtime " + runtimes_.host.version();
}

Results RunPart(const Model& part, const std::vector<Feeds>& samples, const Runtimes& runtimes) {
  std::optional<Executor> executor;
  std::optional<HostedModel> on_ort;
  try {
    executor = StrictExecutor(part, runtimes.context, runtimes.kernels);
  } catch (const Error&) {
    on_ort.emplace(runtimes.host, ModelBytes(part));
  }
  Results results;
  for (const Feeds& sample : samples) {
    std::vector<Tensor>& outputs = results.emplace_back();
    if (executor) {
      Try([&] {
        outputs = executor->Run(sample);
        return Feeds();
      });
    } else if (const Attempt attempt = on_ort->Run(sample); !attempt.refusal) {
      outputs = InOrder(part.graph, attempt.outputs);
    }
  }
  return results;
}

}  // namespace opexpand::inline internal
