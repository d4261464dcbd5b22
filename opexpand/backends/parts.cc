#include "opexpand/backends/parts.h"

#include <algorithm>

#include "opexpand/passes/quantized_units.h"

namespace opexpand::inline internal {
namespace {

bool Contains(const Nodes& nodes, NodeId node) { return std::ranges::binary_search(nodes, node); }

bool IsPlainFloat(DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kFloat16; }

}  // namespace

Parts::Parts(const Model& model, const Samples& samples, const Backend& backend, const Runtimes& runtimes)
    : model_(model),
      samples_(samples),
      backend_(backend),
      runtimes_(runtimes),
      from_input_(model.graph.value_count()),
      readers_(Readers(model.graph)) {
  for (const GraphInput& input : graph().inputs) {
    from_input_[input.value] = true;
    for (const Feeds& sample : samples.inputs) {
      known_[input.value].push_back(input.default_value ? input.default_value
                                                        : sample.at(graph().value(input.value).name));
    }
  }
  for (NodeId id = 0; id < graph().node_count(); ++id) {
    const Node& node = graph().node(id);
    const bool computes = std::ranges::any_of(node.Operands(), [&](ValueId operand) { return from_input_[operand]; });
    if (!computes && node.op.effect() == Effect::kPure) continue;
    all_.push_back(id);
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) from_input_[output] = true;
    }
  }
}

Nodes Parts::WithCompanions(const Nodes& nodes) const {
  std::set<NodeId> found(nodes.begin(), nodes.end());
  Nodes pending = nodes;
  const auto add = [&](NodeId id) {
    if (found.insert(id).second) pending.push_back(id);
  };
  for (const NodeId id : nodes) {
    const Node& node = graph().node(id);
    if (node.op.Is(OpTrait::kDequantizes) || node.outputs.empty() || node.outputs[0] == kNoValue) continue;
    for (const NodeId reader : readers_[node.outputs[0]]) {
      if (reader != kNoNode && graph().node(reader).op.Is(OpTrait::kQuantizes)) add(reader);
    }
  }
  while (!pending.empty()) {
    const Node& node = graph().node(pending.back());
    pending.pop_back();
    for (const ValueId operand : node.Operands()) {
      const GraphValue& value = graph().value(operand);
      if (value.producer == kNoNode) continue;
      const bool stands_alone =
          IsPlainFloat(value.abstract.dtype) && value.abstract.shape.has_rank() && from_input_[operand];
      if (!stands_alone || graph().node(value.producer).op.Is(OpTrait::kDequantizes)) add(value.producer);
    }
  }
  return {found.begin(), found.end()};
}

Nodes Parts::Cone(NodeId node, const Nodes& within) const {
  std::set<NodeId> cone = {node};
  for (auto each = cone.rbegin(); each != cone.rend(); ++each) {
    for (const ValueId operand : graph().node(*each).Operands()) {
      if (Contains(within, graph().value(operand).producer)) cone.insert(graph().value(operand).producer);
    }
  }
  return {cone.begin(), cone.end()};
}

Nodes Parts::Sinks(const Nodes& nodes) const {
  Nodes sinks;
  for (const ValueId result : ResultsOf(nodes)) sinks.push_back(graph().value(result).producer);
  sinks.erase(std::ranges::unique(sinks).begin(), sinks.end());
  return sinks;
}

ValueIds Parts::ResultsOf(const Nodes& nodes) const {
  ValueIds results;
  for (const NodeId id : nodes) {
    for (const ValueId output : graph().node(id).outputs) {
      if (output == kNoValue || readers_[output].empty()) continue;
      const bool is_read =
          std::ranges::any_of(readers_[output], [&](NodeId reader) { return Contains(nodes, reader); });
      if (!is_read || std::ranges::count(readers_[output], kNoNode) > 0) results.push_back(output);
    }
  }
  return results;
}

Parts::Cut Parts::CutOut(const Nodes& nodes, ValueIds outputs, Names names) const {
  Cut cut = {.model = {.opset = model_.opset, .other_opsets = model_.other_opsets}};
  Graph& part = cut.model.graph;
  std::map<ValueId, ValueId> twins = {{kNoValue, kNoValue}};
  std::set<std::string> taken;
  const auto interface_name = [&](const std::string& own, const char* kind) {
    const bool keeps = names == Names::kKept && !own.empty() && !taken.contains(own);
    return *taken.insert(keeps ? own : Format("part_{}{}", kind, taken.size())).first;
  };
  const auto add = [&](ValueId id) {
    const GraphValue& value = graph().value(id);
    return twins[id] = part.AddValue({names == Names::kKept ? value.name : "", value.abstract});
  };
  const auto read = [&](ValueId id) {
    if (twins.contains(id)) return twins.at(id);
    const GraphValue& value = graph().value(id);
    if (value.abstract.constant) return add(id);
    cut.inputs.push_back(id);
    return twins[id] = part.AddInput(interface_name(value.name, "input"), value.abstract.type());
  };
  for (const NodeId id : nodes) {
    Node node = graph().node(id);
    for (ValueId& operand : node.inputs) operand = read(operand);
    for (ValueId& operand : node.captures) operand = read(operand);
    for (ValueId& output : node.outputs) output = output == kNoValue ? output : add(output);
    if (names == Names::kNeutral) node.name.clear();
    node.origin = nullptr;
    node.extras = nullptr;
    part.AddNode(std::move(node));
  }
  for (const ValueId id : outputs) part.AddOutput(twins.at(id), interface_name(graph().value(id).name, "output"));
  return cut;
}

// From the values that are known already, so that no node runs twice.
void Parts::Compute(const std::set<ValueId>& values) {
  ValueIds wanted;
  std::ranges::copy_if(values, std::back_inserter(wanted), [&](ValueId id) { return !known_.contains(id); });
  if (wanted.empty()) return;
  std::set<NodeId> needed;
  for (const ValueId id : wanted) needed.insert(graph().value(id).producer);
  for (auto each = needed.rbegin(); each != needed.rend(); ++each) {
    for (const ValueId operand : graph().node(*each).Operands()) {
      const NodeId producer = graph().value(operand).producer;
      if (producer != kNoNode && !known_.contains(operand)) needed.insert(producer);
    }
  }
  const Cut cut = CutOut({needed.begin(), needed.end()}, wanted, Names::kNeutral);
  std::vector<Feeds> inputs(samples_.inputs.size());
  for (size_t sample = 0; sample < inputs.size(); ++sample) {
    for (size_t i = 0; i < cut.inputs.size(); ++i) {
      const Tensor& tensor = known_.at(cut.inputs[i])[sample];
      if (tensor) inputs[sample][cut.model.graph.value(cut.model.graph.inputs[i].value).name] = tensor;
    }
  }
  for (const std::vector<Tensor>& results : RunPart(cut.model, inputs, runtimes_)) {
    for (size_t i = 0; i < wanted.size(); ++i) known_[wanted[i]].push_back(results.empty() ? Tensor() : results[i]);
  }
}

std::optional<Exam> Parts::ExamOf(Cut cut) const {
  const Graph& part = cut.model.graph;
  std::vector<Feeds> inputs;
  std::vector<SampleKind> kinds;
  for (size_t sample = 0; sample < samples_.inputs.size(); ++sample) {
    const bool brings_nan =
        std::ranges::any_of(samples_.inputs[sample], [](const auto& each) { return HasNaN(each.second); });
    Feeds feeds;
    for (size_t i = 0; i < cut.inputs.size(); ++i) {
      const Tensor& tensor = known_.at(cut.inputs[i])[sample];
      const bool is_fit = IsCompute(tensor.dtype()) && tensor.dtype() != DType::kBFloat16;
      if (is_fit && (brings_nan || !HasNaN(tensor))) {
        feeds[part.value(part.inputs[i].value).name] = AsBackendHolds(tensor, backend_);
      }
    }
    if (feeds.size() < cut.inputs.size()) continue;
    inputs.push_back(std::move(feeds));
    kinds.push_back(samples_.kinds[sample]);
  }
  const bool is_random =
      std::ranges::any_of(part.nodes(), [](const Node& node) { return node.op.effect() == Effect::kRandom; });
  Results results = RunPart(cut.model, inputs, runtimes_);
  Exam exam = {.question = {std::move(cut.model)}};
  for (size_t sample = 0; sample < inputs.size(); ++sample) {
    if (results[sample].empty()) continue;
    for (Tensor& result : results[sample]) {
      result = is_random ? Tensor() : kinds[sample] == SampleKind::kOrdinary ? result : WithoutInfinities(result);
    }
    exam.question.samples.push_back(std::move(inputs[sample]));
    exam.expected.push_back(std::move(results[sample]));
    exam.kinds.push_back(kinds[sample]);
  }
  return exam.expected.empty() ? std::nullopt : std::optional(std::move(exam));
}

std::vector<std::optional<Exam>> Parts::ExamsOf(const std::vector<Nodes>& parts, Names names) {
  std::vector<Cut> cuts;
  std::set<ValueId> inputs;
  for (const Nodes& part : parts) {
    const Nodes nodes = WithCompanions(part);
    const Cut& cut = cuts.emplace_back(CutOut(nodes, ResultsOf(nodes), names));
    inputs.insert(cut.inputs.begin(), cut.inputs.end());
  }
  Compute(inputs);
  std::vector<std::optional<Exam>> exams;
  exams.reserve(cuts.size());
  for (Cut& cut : cuts) exams.push_back(ExamOf(std::move(cut)));
  return exams;
}

std::optional<Exam> Parts::StrainedExamOf(const Nodes& part) {
  constexpr double kGain = 4;
  std::optional<Exam> exam = std::move(ExamsOf({part}, Names::kNeutral)[0]);
  if (!exam || !std::ranges::all_of(exam->expected[0], [](const Tensor& each) { return bool{each}; })) {
    return std::nullopt;
  }
  Feeds inputs = exam->question.samples[0];
  for (auto& [name, tensor] : inputs) {
    if (!IsFloat(tensor.dtype())) continue;
    std::vector<double> values = tensor.ToDoubles();
    for (double& value : values) value *= kGain;
    tensor = AsBackendHolds(Tensor::FromDoubles(tensor.dtype(), tensor.sizes(), values), backend_);
  }
  std::vector<Tensor> expected = RunPart(exam->question.model, {inputs}, runtimes_)[0];
  if (expected.empty()) return std::nullopt;
  std::ranges::transform(expected, expected.begin(), WithoutInfinities);
  return Exam{{std::move(exam->question.model), {inputs}}, {expected}, {SampleKind::kStrain}};
}

}  // namespace opexpand::inline internal
