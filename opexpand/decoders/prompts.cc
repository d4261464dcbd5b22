#include "opexpand/decoders/prompts.h"

#include <algorithm>

#include "opexpand/decoders/host.h"
#include "opexpand/measure/given_inputs.h"

namespace opexpand::decoders {
namespace {

// It must show if it is read, but widen no range that is measured.
constexpr double kUnfilled = 0.5;

Abstract WithTokens(Abstract type, const Dim& tokens) {
  Dims dims = type.shape.dims();
  dims[1] = tokens;
  type.shape = std::move(dims);
  return type;
}

// The caches of each are held.
size_t MostPrompts(const FixedDecoder& decoder) {
  constexpr int64_t kMostBytes = int64_t{1} << 30;
  constexpr int64_t kFewest = 8;
  int64_t bytes = 1;
  for (const GraphInput& input : decoder.decode.graph.inputs) {
    const Abstract& type = decoder.decode.graph.value(input.value).abstract;
    bytes += 2 * ByteCount(type.dtype, type.shape.sizes());
  }
  return std::max(kMostBytes / bytes, kFewest);
}

}  // namespace

Graph PromptInputs(const FixedDecoder& decoder) {
  Graph graph;
  for (const Port& port : decoder.interface.ports) {
    const Abstract* type = TypeOfInput(decoder.prefill.graph, port.name);
    if (type == nullptr) type = TypeOfInput(decoder.decode.graph, port.name);
    if (type != nullptr && port.role == Role::kTokens)
      graph.AddInput(port.name, WithTokens(*type, Dim::Symbol("tokens")));
    if (type != nullptr && port.role == Role::kGiven) graph.AddInput(port.name, *type);
  }
  return graph;
}

Prompt PromptOf(const Sample& sample, const FixedDecoder& decoder) {
  const Model model = {PromptInputs(decoder)};
  Prompt prompt = {sample.label};
  WithContext([&] { return sample.label; },
              [&] {
                for (const GraphInput& input : model.graph.inputs) {
                  const GraphValue& value = model.graph.value(input.value);
                  if (!sample.inputs.contains(value.name)) ThrowInvalid("lacks input '{}'", value.name);
                  prompt.given[value.name] = AsInput(sample.inputs.at(value.name), value);
                }
                CheckInputs(model, prompt.given);
              });
  prompt.tokens = prompt.given.extract(decoder.interface.Find(Role::kTokens)->name).mapped();
  const int64_t count = prompt.tokens.sizes()[1];
  if (count < 1 || count > decoder.interface.length) {
    ThrowInvalid("{}: it has {} tokens, but must have from 1 to {}", sample.label, count, decoder.interface.length);
  }
  prompt.at_once = std::max<int64_t>(count - 1, 1);
  return prompt;
}

Prompt SeededPrompt(const FixedDecoder& decoder, int64_t at_once, int64_t tokens) {
  const std::string& name = decoder.interface.Find(Role::kTokens)->name;
  Feeds inputs;
  // The graphs' own nodes tell which tokens there are.
  for (Model model : {decoder.prefill, decoder.decode}) {
    std::erase_if(model.graph.inputs, [&](const GraphInput& input) {
      GraphValue& value = model.graph.value(input.value);
      if (value.name == name) value.abstract = WithTokens(value.abstract, tokens);
      return value.name != name && decoder.interface.Find(value.name)->role != Role::kGiven;
    });
    inputs.merge(SeededSample(model).inputs);
  }
  Prompt prompt = PromptOf({Format("a seeded prompt of {} and {} more", at_once, tokens - at_once), inputs}, decoder);
  prompt.at_once = at_once;
  return prompt;
}

StepSamples SamplesOfRuns(const FixedDecoder& decoder, const std::vector<Prompt>& prompts,
                          const std::function<Runner(const Model&)>& runner_of) {
  StepSamples samples;
  Runner prefill;
  Runner decode;
  for (const Prompt& prompt : std::span(prompts).first(std::min(prompts.size(), MostPrompts(decoder)))) {
    FixedHost host(decoder, prompt.given, kUnfilled);
    const auto keep = [&](bool prefills, int64_t count) {
      (prefills ? samples.prefill : samples.decode)
          .push_back({Format("{}, at token {}", prompt.label, host.filled()),
                      host.Inputs(prefills, Rows(prompt.tokens, 1, host.filled(), count))});
    };
    const int64_t total = prompt.tokens.sizes()[1];
    keep(true, std::min(total, decoder.interface.chunk));
    // A sequence's first token tends to have the largest activations.
    if (!decoder.interface.prefills_once && samples.decode.empty()) keep(false, 1);
    while (host.filled() < prompt.at_once) {
      const auto [prefills, count] = host.PlanFor(prompt.at_once - host.filled());
      if (prefills && host.filled() > 0 && host.filled() + count == prompt.at_once) keep(true, count);
      Runner& run = prefills ? prefill : decode;
      if (!run) run = runner_of(prefills ? decoder.prefill : decoder.decode);
      const Attempt attempt = run(host.Inputs(prefills, Rows(prompt.tokens, 1, host.filled(), count)));
      if (attempt.refusal)
        throw Error(attempt.refusal->kind(), Format("{}: {}", prompt.label, attempt.refusal->what()));
      host.Advance(attempt.outputs, count);
    }
    if (host.filled() < total) keep(false, 1);
  }
  return samples;
}

}  // namespace opexpand::decoders
