#include "opexpand/backends/parts.h"

#include <algorithm>

#include "opexpand/ir/excerpt.h"
#include "opexpand/ir/readers.h"
#include "opexpand/measure/graph_probe.h"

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
      sources_(TraceSources(model.graph)),
      readers_(Readers(model.graph)) {
  for (const Feeds& sample : samples.inputs) known_.push_back(ProbedGraph(graph(), model, nullptr).Known(sample));
  for (NodeId id = 0; id < graph().node_count(); ++id) {
    const auto varies = [&](ValueId output) { return output != kNoValue && sources_[output] != 0; };
    if (std::ranges::any_of(graph().node(id).outputs, varies)) all_.push_back(id);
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
          IsPlainFloat(value.abstract.dtype) && value.abstract.shape.has_rank() && sources_[operand] != 0;
      if (!stands_alone || graph().node(value.producer).op.Is(OpTrait::kDequantizes)) add(value.producer);
    }
  }
  return {found.begin(), found.end()};
}

Nodes Parts::Cone(NodeId node, const Nodes& within) const {
  return NodesBehind(graph(), {node}, [&](ValueId id) { return !Contains(within, graph().value(id).producer); });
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

Parts::Cut Parts::CutOut(const Nodes& nodes, Names names) const {
  Cut cut = {.model = {.opset = model_.opset, .other_opsets = model_.other_opsets}};
  std::set<std::string> taken;
  const auto interface_name = [&](const std::string& own, const char* kind) {
    const bool keeps = names == Names::kKept && !own.empty() && !taken.contains(own);
    return *taken.insert(keeps ? own : Format("part_{}{}", kind, taken.size())).first;
  };
  const auto bare = [&](const GraphValue& value) {
    return GraphValue{names == Names::kKept ? value.name : "", value.abstract};
  };
  const auto import = [&](Excerpt& part, ValueId id) {
    const GraphValue& value = graph().value(id);
    if (value.abstract.constant) return part.Adopt(id, bare(value));
    cut.inputs.push_back(id);
    return part.graph.inputs.emplace_back(part.Adopt(id, {interface_name(value.name, "input"), value.abstract.type()}))
        .value;
  };
  Excerpt part(graph(), import, bare);
  for (const NodeId id : nodes) {
    Node& node = part.Add(id);
    if (names == Names::kNeutral) node.name.clear();
    node.origin = nullptr;
    node.extras = nullptr;
  }
  for (const ValueId id : ResultsOf(nodes))
    part.graph.AddOutput(part.Read(id), interface_name(graph().value(id).name, "output"));
  cut.model.graph = std::move(part.graph);
  return cut;
}

// From the values that are known already, so that no node runs twice.
void Parts::Compute(const std::set<ValueId>& values) {
  Strings wanted;
  for (const ValueId id : values) {
    if (sought_.insert(id).second) wanted.push_back(ProbedGraph::Key(id));
  }
  ProbedGraph probed(graph(), model_, [&](const Model& part) { return OnEither(part, runtimes_); });
  for (Feeds& known : known_) known.merge(Probe(probed, known, {wanted}).At(0));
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
      const auto found = known_[sample].find(ProbedGraph::Key(cut.inputs[i]));
      const Tensor tensor = found != known_[sample].end() ? found->second : Tensor();
      if (IsCompute(tensor.dtype()) && (brings_nan || !HasNaN(tensor))) {
        feeds[part.value(part.inputs[i].value).name] = AsBackendHolds(tensor, backend_);
      }
    }
    if (feeds.size() < cut.inputs.size()) continue;
    inputs.push_back(std::move(feeds));
    kinds.push_back(samples_.kinds[sample]);
  }
  const bool is_random =
      std::ranges::any_of(part.nodes(), [](const Node& node) { return node.op.effect() == Effect::kRandom; });
  const Runner run = OnEither(cut.model, runtimes_);
  Exam exam = {.question = {std::move(cut.model)}};
  for (size_t sample = 0; sample < inputs.size(); ++sample) {
    const Attempt attempt = run(inputs[sample]);
    if (attempt.refusal) continue;
    std::vector<Tensor> results = InOrder(exam.question.model.graph, attempt.outputs);
    for (Tensor& result : results) {
      result = is_random ? Tensor() : kinds[sample] == SampleKind::kOrdinary ? result : WithoutInfinities(result);
    }
    exam.question.samples.push_back(std::move(inputs[sample]));
    exam.expected.push_back(std::move(results));
    exam.kinds.push_back(kinds[sample]);
  }
  return exam.expected.empty() ? std::nullopt : std::optional(std::move(exam));
}

std::vector<std::optional<Exam>> Parts::ExamsOf(const std::vector<Nodes>& parts, Names names) {
  std::vector<Cut> cuts;
  std::set<ValueId> inputs;
  for (const Nodes& part : parts) {
    const Cut& cut = cuts.emplace_back(CutOut(WithCompanions(part), names));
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
  const Attempt attempt = OnEither(exam->question.model, runtimes_)(inputs);
  if (attempt.refusal) return std::nullopt;
  std::vector<Tensor> expected = InOrder(exam->question.model.graph, attempt.outputs);
  std::ranges::transform(expected, expected.begin(), WithoutInfinities);
  return Exam{{std::move(exam->question.model), {inputs}}, {expected}, {SampleKind::kStrain}};
}

}  // namespace opexpand::inline internal
