#include "opexpand/backends/reference.h"

#include <algorithm>
#include <cmath>

#include "opexpand/backends/exam.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/formats/runtime_model.h"

namespace opexpand::inline internal {
namespace {

// From the file if there is one, so that a fault of the reader can't hide itself.
std::string BytesForOrt(const Subject& original) {
  if (original.path.empty()) return ModelBytes(original.model);
  onnx::ModelProto proto;
  SkimModelFile(original.path, proto);
  return proto.SerializeAsString();
}

}  // namespace

Original::Original(const Subject& original, const Model& prepared, const Feeds& frozen_inputs, const Runtimes& runtimes)
    : original_(original.model),
      prepared_(prepared),
      frozen_inputs_(frozen_inputs),
      runtimes_(runtimes),
      on_ort_(runtimes.host, BytesForOrt(original)) {}

Attempt Original::RunOnExecutor(const Feeds& inputs) {
  if (!on_executor_) on_executor_ = OnStrictExecutor(prepared_, runtimes_.context, runtimes_.kernels);
  return on_executor_(inputs);
}

// ONNX Runtime gives NaN in places where ONNX defines a number, as for a variance of 0. A NaN would hold the backend to
// nothing there.
void Original::FillGaps(Feeds& outputs, const Feeds& inputs) {
  const auto has_nan = [](const auto& each) { return HasNaN(each.second); };
  if (std::ranges::none_of(outputs, has_nan) || std::ranges::any_of(inputs, has_nan)) return;
  for (const auto& [name, second] : RunOnExecutor(inputs).outputs) {
    Tensor& output = outputs[name];
    if (!HasNaN(output) || second.sizes() != output.sizes()) continue;
    std::vector<double> values = output.ToDoubles();
    for (int64_t at = 0; at < std::ssize(values); ++at) {
      if (std::isnan(values[at]) && std::isfinite(second.DoubleAt(at))) values[at] = second.DoubleAt(at);
    }
    output = Tensor::FromDoubles(output.dtype(), output.sizes(), values);
  }
}

Attempt Original::Run(const Feeds& inputs) {
  Feeds all = frozen_inputs_;
  all.insert(inputs.begin(), inputs.end());
  Attempt attempt = uses_executor_ ? RunOnExecutor(inputs) : on_ort_.Run(InputsFor(original_.graph, all));
  if (attempt.refusal && refusal_.empty()) refusal_ = attempt.refusal->what();
  if (!uses_executor_) FillGaps(attempt.outputs, inputs);
  return attempt;
}

std::string Original::description() const {
  return uses_executor_ ? "opexpand's executor, since ONNX Runtime can't run it"
                        : "ONNX Runtime " + runtimes_.host.version();
}

}  // namespace opexpand::inline internal
