#include "opexpand/executor/program.h"

#include <algorithm>

#include "opexpand/analysis/parameters.h"
#include "opexpand/executor/control_flow.h"
#include "opexpand/executor/early_rounding.h"
#include "opexpand/executor/loop_teams.h"
#include "opexpand/executor/moved_scales.h"
#include "opexpand/executor/other_batch.h"
#include "opexpand/executor/short_sums.h"
#include "opexpand/expander/fold.h"
#include "opexpand/expander/rewriter.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/excerpt.h"
#include "opexpand/ir/readers.h"
#include "opexpand/loops/crew.h"
#include "opexpand/ops/queries.h"

namespace opexpand::inline internal {
namespace {

constexpr std::string_view kTypeNotKnownYet = "the type of its input is not known";

// Readers of an Identity read its input, and readers of a node whose result is a known constant read that.
Graph WithoutTrivialNodes(Graph graph, const Context& context) {
  Rewriter rewriter(std::move(graph), context);
  for (const Node& node : rewriter.graph().nodes()) {
    for (const ValueId output : node.outputs) {
      if (output == kNoValue) continue;
      if (const Tensor& constant = rewriter.graph().value(output).abstract.constant) {
        rewriter.Forward(output, rewriter.AddConstant(constant));
      } else if (node.op.Is(OpTrait::kIdentity)) {
        rewriter.Forward(output, node.inputs[0]);
      }
    }
  }
  return std::move(rewriter).Finish();
}

// A graph of the one node, whose inputs are the values that are assumed, in that order.
Graph Isolated(const Graph& graph, NodeId id, const std::vector<Assumption>& assumptions) {
  Excerpt excerpt(
      graph, [&](Excerpt& part, ValueId value) { return part.graph.AddConstant(graph.value(value).abstract.constant); },
      [](const GraphValue& result) { return GraphValue{.name = result.name, .declared = result.declared}; });
  for (const Assumption& assumption : assumptions) {
    const ValueId value = assumption.value();
    const Abstract abstract = assumption.abstract();
    excerpt.graph.inputs.push_back({excerpt.Adopt(value, {graph.value(value).name, abstract.type()})});
    if (abstract.constant) excerpt.Adopt(value, {.abstract = abstract});
  }
  for (const ValueId output : excerpt.Add(id).outputs) {
    if (output != kNoValue) excerpt.graph.AddOutput(output);
  }
  return std::move(excerpt.graph);
}

}  // namespace

Lowered LowerToKernels(const Graph& graph, const Services& services) {
  const auto legality = [&](const Call& call) -> std::optional<std::string> {
    const std::string& op = call.op.name();
    if (IsControlFlow(call.op) || IsTrivial(call.op.signature()) || services.kernels.Find(call) != nullptr) {
      return std::nullopt;
    }
    if (KernelDType(call) == DType::kUnknown) return std::string(kTypeNotKnownYet);
    return Format("no kernel runs {} on {}", op, KernelDType(call));
  };
  if (!services.options.fuse) return Lower(graph, services.context, {.legality = legality, .folding = Folding::kAll});
  // These leave codes, scales and bytes in sight, for the products to take as they are. The last gives a view.
  Strings preferred = {"DequantizeLinear/broadcast-blocks", "DequantizeLinear/arithmetic", "ConvInteger/float64",
                       "com.microsoft.MatMulNBits/rounded-input", "Resize/repeat"};
  Lowered lowered =
      Lower(graph, services.context,
            {.legality = legality, .folding = Folding::kAllButWeights, .preferred_rules = std::move(preferred)});
  for (const auto pass : {WithShortSumsAdded, WithScalesMoved, WithBytesRoundedEarly}) {
    lowered.graph = pass(std::move(lowered.graph), services.context);
  }
  return lowered;
}

bool MayRun(const Lowered& lowered) {
  return std::ranges::none_of(lowered.decisions, [](const Decision& decision) {
    return decision.outcome == Decision::Outcome::kBlocked && decision.attempts.empty() &&
           decision.why_illegal != kTypeNotKnownYet;
  });
}

// A blocked node, lowered once more was known of its operands.
struct Program::LateNode {
  std::vector<Assumption> assumptions;
  std::unique_ptr<Program> program;
};

struct Program::NodeState {
  StagePlans stages;  // Those that begin here.
  RecentPlans<LateNode, 16> late;
  std::vector<std::unique_ptr<Program>> bodies;  // Then and else, or a Loop's body.
  NodeId end_of_team = 0;
};

Program::Program(Graph lowered, const Services& services, LoadedTensors& loaded,
                 const std::vector<bool>& captures_from_shapes)
    : services_(services),
      prepared_(PackWeights(WithLoopsSideBySide(WithoutTrivialNodes(std::move(lowered), services.context)), services,
                            loaded)),
      states_(graph().node_count()) {
  prepared_.kernels.resize(graph().node_count());
  const auto of_input = [&](ValueId value) {
    const size_t capture = std::ranges::find(graph().captures, value) - graph().captures.begin();
    return capture < captures_from_shapes.size() && captures_from_shapes[capture] ? kFromSizes : kFromData;
  };
  const GraphFacts<Sources> sources = TraceSources(graph(), {.of_input = of_input});
  const GraphFacts<char> parameters = TraceParameters(graph(), sources);
  const std::vector<std::vector<NodeId>> readers = Readers(graph());
  for (ValueId value = 0; value < graph().value_count(); ++value) {
    const NodeId producer = graph().value(value).producer;
    const bool is_output = !readers[value].empty() && readers[value].back() == kNoNode;
    prepared_.last_use.push_back(is_output                ? graph().node_count()
                                 : readers[value].empty() ? producer
                                                          : readers[value].back());
    prepared_.from_shapes.push_back((sources[value] & ~kFromSizes) == 0);
    prepared_.is_parameter.push_back(parameters[value] != 0);
    (graph().value(value).abstract.constant ? constants_ : variables_).push_back(value);
    if (producer != kNoNode) by_last_use_.push_back(value);
  }
  for (NodeId id = 0; id < graph().node_count(); ++id) {
    WithContext([&] { return DescribeSource(graph(), graph().node(id)); }, [&] { Prepare(id, loaded); });
  }
  std::ranges::sort(by_last_use_, {}, [&](ValueId value) { return prepared_.last_use[value]; });

  if (services.options.fuse) prepared_.growths = FindGrowths(graph());
}

Program::~Program() = default;

void Program::Prepare(NodeId id, LoadedTensors& loaded) {
  const Node& node = graph().node(id);
  const Call call = graph().CallOf(node);
  if (IsControlFlow(node.op)) {
    states_[id].end_of_team = EndOfTeam(graph(), id);
    std::vector<bool> flags;
    for (const ValueId capture : node.captures) flags.push_back(prepared_.from_shapes[capture]);
    for (const std::string& body : node.op.name() == "If" ? Strings{"then_branch", "else_branch"} : Strings{"body"}) {
      Graph inner = node.op.GraphAttr(body);
      for (size_t i = 0; i < node.captures.size(); ++i) {
        if (call.captures[i]->constant) inner.value(inner.captures[i]).abstract = *call.captures[i];
      }
      states_[id].bodies.push_back(std::make_unique<Program>(std::move(inner), services_, loaded, flags));
    }
  } else if (IsProduct(node.op) && prepared_.packed.contains(node.inputs[1])) {
    prepared_.kernels[id].packed = prepared_.packed[node.inputs[1]];
  } else if (const Kernel* kernel = services_.kernels.Find(call)) {
    const auto is_typed = [](const Abstract* value) { return value == nullptr || value->dtype != DType::kUnknown; };
    if (std::ranges::all_of(call.inputs, is_typed)) prepared_.kernels[id].kernel = (*kernel)(call);
  }
}

Frame Program::NewFrame() const {
  Frame frame(graph().value_count());
  for (const ValueId value : constants_) frame[value] = graph().value(value).abstract.constant;
  return frame;
}

void Program::Clear(Frame& frame) const {
  // Copied, not moved, so that each tensor keeps the memory for its sizes.
  const Tensor none;
  for (const ValueId value : variables_) frame[value] = none;
}

void Program::Release(NodeId begin, NodeId end, Frame& frame) const {
  const auto last_use = [&](ValueId value) { return prepared_.last_use[value]; };
  auto value = std::ranges::lower_bound(by_last_use_, begin, {}, last_use);
  for (; value != by_last_use_.end() && last_use(*value) < end; ++value) frame[*value] = {};
}

void Program::PlanBothBatches(const Frame& frame, Workspace& workspace) const {
  // Planning may fold a node, and a user's kernel should see no sizes but its caller's.
  const auto is_harmless = [](const Node& node) {
    const std::string& domain = node.op.signature().domain;
    return node.op.effect() == Effect::kPure && (domain.empty() || domain == "opexpand");
  };
  if (states_.empty() || !Crew::HasIdleThreads() || !growths().empty() ||
      !std::ranges::all_of(graph().nodes(), is_harmless)) {
    return;
  }
  const std::optional<Frame> other = WithOtherBatch(graph(), frame);
  if (!other) return;
  // Nobody asks for its result, since the model need not take that batch.
  const Chores ahead(1, [&](size_t) {
    Crew alone(1);
    const Crew::Shift shift(alone);
    states_[0].stages.PlanAhead(prepared_, *other, services_);
  });
  states_[0].stages.With(prepared_, 0, false, frame, services_, workspace, [](const SizedStage&) {});
}

void Program::Run(Frame& frame, Workspace& workspace, std::span<const Destination> destinations) const {
  for (NodeId begin = 0; begin < graph().node_count();) {
    NodeId end = begin;
    states_[begin].stages.With(prepared_, begin, false, frame, services_, workspace, [&](const SizedStage& sized) {
      sized.Run(frame, destinations, workspace);
      end = sized.stage->end;
    });
    if (end == graph().node_count()) return;

    const NodeId next = RunBetweenStages(end, frame, workspace);
    if (next < graph().node_count()) Release(begin, next, frame);
    begin = next;
  }
}

NodeId Program::RunBetweenStages(NodeId first, Frame& frame, Workspace& workspace) const {
  const auto store = [&](NodeId id, std::vector<Tensor> results) {
    const ValueIds& outputs = graph().node(id).outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] != kNoValue) frame[outputs[i]] = std::move(results[i]);
    }
  };
  const NodeId end = states_[first].end_of_team;
  if (end <= first + 1 || workspace.profiler != nullptr) {
    store(first, WithContext([&] { return DescribeSource(graph(), graph().node(first)); },
                             [&] { return RunAlone(first, frame, workspace); }));
    return first + 1;
  }
  std::vector<const Program*> bodies;
  for (NodeId id = first; id < end; ++id) bodies.push_back(states_[id].bodies[0].get());
  auto results = RunLoopsSideBySide(graph(), first, bodies, frame, workspace, services_.context.infer);
  for (NodeId id = first; id < end; ++id) store(id, std::move(results[id - first]));
  return end;
}

bool Program::RunGrowing(Frame& frame, Workspace& workspace, std::span<Grown> caches) const {
  bool is_whole = false;
  states_[0].stages.With(prepared_, 0, true, frame, services_, workspace, [&](const SizedStage& sized) {
    is_whole = sized.stage->end == graph().node_count();
    if (!is_whole) return;
    std::vector<Destination> destinations;
    for (size_t i = 0; i < caches.size(); ++i) {
      const Growth& growth = prepared_.growths[i];
      const auto& outputs = sized.stage->outputs;
      const auto output = std::ranges::lower_bound(outputs, growth.present, {}, &std::pair<ValueId, SlotId>::first);
      caches[i] = Extended(caches[i], growth.axis, sized.output_types[output - outputs.begin()].second[growth.axis]);
      destinations.push_back({growth.present, &caches[i].whole});
    }
    std::ranges::sort(destinations, {}, &Destination::value);
    sized.Run(frame, destinations, workspace);
  });
  return is_whole;
}

std::vector<Tensor> Program::RunAlone(NodeId id, Frame& frame, Workspace& workspace) const {
  const Node& node = graph().node(id);
  NodeState& state = states_[id];
  if (node.op.name() == "If") return RunIf(node, *state.bodies[0], *state.bodies[1], frame, workspace);
  if (node.op.name() == "Loop") return RunLoop(node, *state.bodies[0], frame, workspace, services_.context.infer);
  if (prepared_.kernels[id].kernel) return RunKernel(id, frame, workspace);

  auto late = state.late.Find([&](const LateNode& known) { return AllHold(known.assumptions, frame); });
  if (!late) late = state.late.Add(LowerLate(id, frame));
  const Graph& inner = late->program->graph();
  Frame inner_frame = late->program->NewFrame();
  for (size_t i = 0; i < inner.inputs.size(); ++i) {
    inner_frame[inner.inputs[i].value] = frame[late->assumptions[i].value()];
  }
  late->program->Run(inner_frame, workspace);
  std::vector<Tensor> results;
  auto next = inner.outputs.begin();
  for (const ValueId output : node.outputs) {
    results.push_back(output == kNoValue ? Tensor() : inner_frame[next++->value]);
  }
  return results;
}

std::vector<Tensor> Program::RunKernel(NodeId id, const Frame& frame, Workspace& workspace) const {
  const Node& node = graph().node(id);
  Call call = graph().CallOf(node);
  Abstracts inputs(node.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (call.Has(i)) call.inputs[i] = &(inputs[i] = Abstract::Of(frame[node.inputs[i]]));
  }
  const Abstracts outputs = services_.context.infer.Infer(call);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!call.HasOutput(i)) continue;
    if (!outputs[i].shape.is_static()) ThrowUnsupported("inference does not give the shape of output {}", i);
    call.outputs[i] = &outputs[i];
  }
  std::vector<Tensor> results;
  const auto run = [&] {
    std::optional<std::vector<Tensor>> without_kernel = FoldCall(call, nullptr);
    results = without_kernel ? *std::move(without_kernel) : EvaluatePrepared(call, prepared_.kernels[id].kernel);
  };
  if (workspace.profiler != nullptr) {
    workspace.profiler->Time(graph(), {id}, outputs.empty() ? Abstract() : outputs[0], run);
  } else {
    run();
  }
  return results;
}

std::shared_ptr<const Program::LateNode> Program::LowerLate(NodeId id, const Frame& frame) const {
  ValueIds operands = graph().node(id).Operands();
  std::erase_if(operands, [&](ValueId value) { return static_cast<bool>(graph().value(value).abstract.constant); });
  // The less that a plan assumes, the more runs it serves. So contents are given only as far as a rule needs them.
  enum class Contents { kOfShapes, kOfSmallIntegers, kOfSmall, kOfAll };
  Lowered lowered;
  for (const Contents level : {Contents::kOfShapes, Contents::kOfSmallIntegers, Contents::kOfSmall, Contents::kOfAll}) {
    std::vector<Assumption> assumptions;
    for (const ValueId value : operands) {
      const Tensor& tensor = frame[value];
      const Contents needed = prepared_.IsShapeLike(value, tensor)              ? Contents::kOfShapes
                              : tensor.element_count() > Abstract::kMaxElements ? Contents::kOfAll
                              : IsFloat(tensor.dtype())                         ? Contents::kOfSmall
                                                                                : Contents::kOfSmallIntegers;
      assumptions.emplace_back(value, tensor, level >= needed);
    }
    lowered = LowerToKernels(Isolated(graph(), id, assumptions), services_);
    if (lowered.complete()) {
      LoadedTensors loaded;
      return std::make_shared<const LateNode>(std::move(assumptions),
                                              std::make_unique<Program>(std::move(lowered.graph), services_, loaded));
    }
  }
  lowered.RequireComplete();
  return nullptr;
}

}  // namespace opexpand::inline internal
