// Sequences to run a decoder on, and the inputs of its two graphs on the way.
#pragma once

#include "opexpand/decoders/interface.h"
#include "opexpand/measure/runner.h"
#include "opexpand/measure/samples.h"

namespace opexpand::decoders {

struct Prompt {
  std::string label;
  Tensor tokens;
  int64_t at_once;  // So many are fed together, and the others one by one.
  Feeds given;
};

// A graph that has only the inputs which a prompt gives: its tokens, of any number, and those that stay the same.
Graph PromptInputs(const FixedDecoder& decoder);
// Throws unless the sample has those inputs, and its tokens fit into the cache.
Prompt PromptOf(const Sample& sample, const FixedDecoder& decoder);
Prompt SeededPrompt(const FixedDecoder& decoder, int64_t at_once, int64_t tokens);

struct StepSamples {
  std::vector<Sample> prefill;
  std::vector<Sample> decode;
};

// What the graphs are given at the start of each prompt, and at its end. With large caches, only of the first prompts.
StepSamples SamplesOfRuns(const FixedDecoder& decoder, const std::vector<Prompt>& prompts,
                          const std::function<Runner(const Model&)>& runner_of);

}  // namespace opexpand::decoders
