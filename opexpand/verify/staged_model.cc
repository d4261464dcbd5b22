#include "opexpand/verify/staged_model.h"

#include <algorithm>

namespace opexpand::inline internal {
namespace {

constexpr int kNodesInStage = 2000;

bool GainsByStages(const SourceModel& model) {
  const auto gives_halves = [&](const onnx::NodeProto& node) {
    return node.output_size() > 0 && IsHalf(model.facts()[node.output(0)].type.dtype);
  };
  // A part takes a default for a constant.
  const auto has_default = [&](const onnx::ValueInfoProto& input) { return model.ConstantOf(input.name()) != nullptr; };
  return model.graph().node_size() > 2 * kNodesInStage && std::ranges::any_of(model.graph().node(), gives_halves) &&
         std::ranges::none_of(model.graph().input(), has_default);
}

// None if a value that would pass between two of them is no tensor of numbers.
std::vector<SourceModel> StagesOf(const SourceModel& model) {
  const std::vector<int> order = model.ConeOf(model.outputs()).nodes;
  std::vector<size_t> stage_of(model.graph().node_size());
  for (size_t place = 0; place < order.size(); ++place) stage_of[order[place]] = place / kNodesInStage;
  std::vector<std::set<std::string>> results(order.size() / kNodesInStage + 1);
  for (const int node : order) {
    for (const std::string& operand : model.OperandsOf(node)) {
      const int producer = model.ProducerOf(operand);
      if (producer < 0 || stage_of[producer] == stage_of[node]) continue;
      if (!IsCompute(model.facts()[operand].type.dtype)) return {};
      results[stage_of[producer]].insert(operand);
    }
  }
  for (const std::string& output : model.outputs()) {
    results[model.ProducerOf(output) < 0 ? 0 : stage_of[model.ProducerOf(output)]].insert(output);
  }
  std::vector<SourceModel> stages;
  for (size_t stage = 0; stage < results.size(); ++stage) {
    const Strings values(results[stage].begin(), results[stage].end());
    const auto is_earlier = [&](const std::string& value) { return stage_of[model.ProducerOf(value)] < stage; };
    if (!values.empty()) stages.push_back(model.Part(values, model.ConeOf(values, is_earlier)));
  }
  return stages;
}

}  // namespace

StagedModel::StagedModel(OrtHost& host, const SourceModel& model,
                         const std::function<std::string(const SourceModel&)>& bytes_of)
    : outputs_(model.outputs()) {
  for (const SourceModel& stage : GainsByStages(model) ? StagesOf(model) : std::vector<SourceModel>()) {
    stages_.emplace_back(host, bytes_of(stage));
    Strings& names = inputs_.emplace_back();
    for (const onnx::ValueInfoProto& input : stage.graph().input()) names.push_back(input.name());
  }
  if (stages_.empty()) stages_.emplace_back(host, bytes_of(model));
}

Attempt StagedModel::Run(const Feeds& inputs) {
  if (inputs_.empty()) return stages_[0].Run(inputs);
  Feeds values = inputs;
  const auto taken = [&](const Strings& names) {
    Feeds feeds;
    for (const std::string& name : names) {
      if (values.contains(name)) feeds[name] = values.at(name);
    }
    return feeds;
  };
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    Attempt attempt = stages_[stage].Run(taken(inputs_[stage]));
    if (attempt.refusal) return attempt;
    values.merge(attempt.outputs);
  }
  return {taken(outputs_)};
}

bool StagedModel::is_refused() const { return std::ranges::any_of(stages_, &HostedModel::is_refused); }

void StagedModel::Unload() { std::ranges::for_each(stages_, &HostedModel::Unload); }

}  // namespace opexpand::inline internal
