#include "opexpand/accuracy/accuracy.h"

#include <algorithm>

#include "opexpand/verify/executor_check.h"
#include "opexpand/verify/interface_check.h"

namespace opexpand::inline internal {
namespace {

// A backend compiles the model anew for each question.
constexpr size_t kSamplesInQuestion = 16;
constexpr size_t kSamplesForBackendsLayers = 2;

// By name if all are there, or else by position.
Strings TwinOutputs(const Graph& original, const Graph& other) {
  Strings own = OutputNames(original);
  Strings theirs = OutputNames(other);
  if (std::ranges::all_of(own, [&](const std::string& name) { return std::ranges::count(theirs, name) > 0; }))
    return own;
  if (own.size() != theirs.size())
    ThrowInvalid("the original has the outputs {}, but the other model has {}", Join(own), Join(theirs));
  return theirs;
}

}  // namespace

AccuracyMeter::AccuracyMeter(const Subject& original, const Model& other, Backend* backend, const Runtimes& runtimes)
    : original_(original.model),
      other_(other),
      backend_(backend),
      runtimes_(runtimes),
      reference_(original, original.model, no_frozen_inputs_, runtimes),
      runner_(backend != nullptr ? OnBackend(other) : OnCpu(other)),
      twin_outputs_(TwinOutputs(original.model.graph, other.graph)),
      outputs_(twin_outputs_.size()) {
  if (backend != nullptr && !backend->runs())
    ThrowInvalid("backend {} only compiles, so there is nothing to compare", backend->name());
  report_.runner = backend != nullptr ? backend->name() : "the CPU";
}

// Fused, 16-bit floats would not be rounded after each op.
BatchRunner AccuracyMeter::OnCpu(const Model& model) const {
  return [run = OnEither(model, runtimes_, !HasHalves(model.graph))](const std::vector<Feeds>& samples) {
    std::vector<Feeds> results;
    for (const Feeds& sample : samples) {
      Attempt attempt = run(sample);
      if (attempt.refusal) throw Error(*attempt.refusal);
      results.push_back(std::move(attempt.outputs));
    }
    return results;
  };
}

BatchRunner AccuracyMeter::OnBackend(const Model& model) const {
  return [this, model](const std::vector<Feeds>& samples) {
    Question question = {model};
    for (const Feeds& sample : samples) {
      CheckInputs(model, question.samples.emplace_back(InputsFor(model.graph, sample)));
    }
    Answer answer;
    backend_->Ask({&question, 1}, std::nullopt, [&](size_t /*index*/, const Answer& given) { answer = given; });
    const Strings names = OutputNames(model.graph);
    const auto is_whole = [&](const std::vector<Tensor>& outputs) { return outputs.size() == names.size(); };
    if (answer.results.size() != samples.size() || !std::ranges::all_of(answer.results, is_whole)) {
      ThrowUnsupported("backend {} rejects it: {}", backend_->name(),
                       answer.rejection.value_or("some outputs are missing"));
    }
    std::vector<Feeds> results(samples.size());
    for (size_t sample = 0; sample < samples.size(); ++sample) {
      for (size_t i = 0; i < names.size(); ++i) results[sample][names[i]] = answer.results[sample][i];
    }
    return results;
  };
}

Feeds AccuracyMeter::Expected(const Sample& sample) {
  Attempt attempt = reference_.Run(sample.inputs);
  if (attempt.refusal && report_.samples == 0) {
    reference_.TurnToExecutor();
    if (Attempt second = reference_.Run(sample.inputs); !second.refusal) attempt = std::move(second);
  }
  if (attempt.refusal)
    throw Error(attempt.refusal->kind(), Format("{}: the original: {}", sample.label, attempt.refusal->what()));
  return attempt.outputs;
}

void AccuracyMeter::Add(Sample sample) {
  sample.expected = Expected(sample);
  ++report_.samples;
  pending_.push_back(std::move(sample));
  if (backend_ == nullptr || pending_.size() == kSamplesInQuestion) MeasurePending();
}

void AccuracyMeter::MeasurePending() {
  std::vector<Feeds> inputs;
  inputs.reserve(pending_.size());
  for (const Sample& sample : pending_) inputs.push_back(sample.inputs);
  const std::vector<Feeds> results =
      WithContext([&] { return pending_[0].label + ": the other model"; }, [&] { return runner_(inputs); });
  for (size_t sample = 0; sample < pending_.size(); ++sample) {
    const std::vector<Tensor> expected = InOrder(original_.graph, pending_[sample].expected);
    for (size_t i = 0; i < expected.size(); ++i) {
      const std::string& name = twin_outputs_[i];
      const Tensor actual = results[sample].contains(name) ? results[sample].at(name) : Tensor();
      if (!IsCompute(actual.dtype()) || !IsCompute(expected[i].dtype()))
        ThrowUnsupported("output '{}' is no tensor of numbers", name);
      if (actual.element_count() != expected[i].element_count()) {
        ThrowUnsupported("{}: output '{}' is [{}], not [{}]; cut both models before the size depends on the data",
                         pending_[sample].label, name, Join(actual.sizes(), ","), Join(expected[i].sizes(), ","));
      }
      outputs_[i].first.Add(actual, expected[i]);
      outputs_[i].second.Add(actual, expected[i]);
    }
  }
  pending_.clear();
  if (wants_layers_) MeasureLayers(std::move(inputs));
}

// A unit that is cut open is none, so a backend would compute it in another way.
void AccuracyMeter::MeasureLayers(std::vector<Feeds> samples) try {
  const bool has_units =
      std::ranges::any_of(other_.graph.nodes(), [](const Node& node) { return node.op.Is(OpTrait::kQuantizes); });
  const bool asks_backend = backend_ != nullptr && !has_units;
  if (!layers_) {
    const auto inferred = [&](Model model) {
      InferGraph(model.graph, runtimes_.context.infer);
      return model;
    };
    const BatchCompiler on_cpu = [this](const Model& model) { return OnCpu(model); };
    const BatchCompiler on_backend = [this](const Model& model) { return OnBackend(model); };
    layers_.emplace(inferred(original_), inferred(other_), samples[0], on_cpu, asks_backend ? on_backend : on_cpu);
    if (backend_ != nullptr && has_units)
      report_.notes.emplace_back("The layers of a quantised model are measured on the CPU.");
  }
  if (asks_backend) {
    samples.resize(std::min(samples.size(), kSamplesForBackendsLayers));
    wants_layers_ = false;
    report_.notes.push_back(Format("The layers were measured on the first {} of the samples.", samples.size()));
    return layers_->Add(samples);
  }
  for (const Feeds& sample : samples) layers_->Add({sample});
} catch (const Error& error) {
  wants_layers_ = false;
  layers_.reset();
  report_.notes = {Format("The layers can't be ranked: {}", error.what())};
}

AccuracyReport AccuracyMeter::Finish() && {
  if (!pending_.empty()) MeasurePending();
  report_.reference = reference_.description();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const auto& [nearness, agreement] = outputs_[i];
    report_.outputs.push_back(
        {original_.graph.outputs[i].name, nearness.snr_db(), nearness.cosine(), agreement.share()});
  }
  if (layers_) report_.layers = layers_->Ranked();
  return std::move(report_);
}

}  // namespace opexpand::inline internal

bool opexpand::AccuracyReport::accepted() const {
  return !min_snr_db ||
         std::ranges::all_of(outputs, [&](const OutputAccuracy& output) { return output.snr_db >= *min_snr_db; });
}
