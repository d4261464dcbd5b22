// Inference of whole graphs, and of the ops that hold subgraphs: If, Loop and Scan.
#include <algorithm>

#include "opexpand/infer/operands.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/interruption.h"

namespace opexpand {
namespace {

// Counts the passes over loop bodies within the outermost loop being inferred. A fixpoint takes two or more for each
// level of nesting, so once they are spent, loops settle for unknown shapes in a single pass.
class PassBudget {
 public:
  PassBudget() {
    if (depth++ == 0) passes_left = kPasses;
  }
  PassBudget(const PassBudget&) = delete;
  PassBudget& operator=(const PassBudget&) = delete;
  ~PassBudget() { --depth; }

  static bool Spend() { return passes_left-- > 0; }

 private:
  static constexpr int kPasses = 128;
  static inline thread_local int depth = 0;
  static inline thread_local int passes_left = 0;
};

Graph WithCaptures(const Call& call, std::string_view attribute) {
  Graph graph = call.op.GraphAttr(attribute);
  if (graph.captures.size() > call.captures.size()) {
    ThrowInvalid("{} captures {} values, but is given {}", attribute, graph.captures.size(), call.captures.size());
  }
  for (size_t i = 0; i < graph.captures.size(); ++i) graph.value(graph.captures[i]).abstract = *call.captures[i];
  return graph;
}

// The abstracts of the graph's outputs.
Abstracts InferResults(Graph& graph, const ExpanderInfer& infer) {
  for (NodeId id = 0; id < graph.node_count(); ++id) InferNode(graph, id, infer);
  Abstracts results;
  for (const GraphOutput& output : graph.outputs) {
    results.push_back(graph.value(output.value).abstract);
    results.back().constant = {};
  }
  return results;
}

Abstract EitherAbstract(const Abstract& a, const Abstract& b, std::string_view what) {
  if (a.dtype != b.dtype && a.dtype != DType::kUnknown && b.dtype != DType::kUnknown) {
    ThrowInvalid("{} is both {} and {}", what, a, b);
  }
  Abstract result{.dtype = a.dtype != DType::kUnknown ? a.dtype : b.dtype, .shape = Either(a.shape, b.shape)};
  if (result.dtype == DType::kUnknown) result.other_type = a.other_type ? a.other_type : b.other_type;
  if (a.elements && b.elements && a.shape == b.shape) {
    result.elements = a.elements;
    for (size_t i = 0; i < a.elements->size(); ++i) (*result.elements)[i] = Either((*a.elements)[i], (*b.elements)[i]);
  }
  return result;
}

void RequireCount(std::string_view what, size_t count, size_t needed) {
  if (count != needed) ThrowInvalid("has {} {}, but needs {}", count, what, needed);
}

// A branch that can't accept the operands is one that a valid run does not take: conditions guard shapes.
Abstracts InferIf(const Call& call, const ExpanderInfer& infer) {
  const Dim condition = ScalarInput(call, 0);
  std::optional<Abstracts> results;
  std::optional<Error> failure;
  for (const bool taken : {true, false}) {
    const char* name = taken ? "then_branch" : "else_branch";
    RequireCount(Format("inputs of {}", name), call.op.GraphAttr(name).inputs.size(), 0);
    RequireCount(Format("outputs of {}", name), call.op.GraphAttr(name).outputs.size(), call.outputs.size());
    if (taken ? condition.Is(0) : !condition.MayBe(0)) continue;
    Graph branch = WithCaptures(call, name);
    Abstracts outputs;
    try {
      outputs = InferResults(branch, infer);
    } catch (Error& error) {
      error.AddContext(name);
      if (error.kind() != ErrorKind::kInvalid) throw;
      failure = error;
      continue;
    }
    for (size_t i = 0; results && i < outputs.size(); ++i) {
      outputs[i] = EitherAbstract((*results)[i], outputs[i], Format("output {}", i));
    }
    results = std::move(outputs);
  }
  if (!results) throw Error(*failure);
  return *std::move(results);
}

// The body of a Loop or Scan, with inputs that hold in every iteration.
struct Body {
  Graph graph;
  Abstracts results;

  Abstract& Input(size_t index) { return graph.value(graph.inputs[index].value).abstract; }

  // Where the operand's type is unknown or no tensor's, the body's own declaration says more.
  void Bind(size_t index, const Abstract& operand) {
    Abstract& input = Input(index);
    if (operand.dtype != DType::kUnknown) {
      input = operand.type();
    } else if (!input.other_type) {
      input = {.dtype = input.dtype, .shape = operand.shape, .other_type = operand.other_type};
    }
  }

  // Widens the inputs from `first_input` on until they cover the `count` results from `first_result` on.
  void Settle(size_t first_input, size_t first_result, size_t count, const ExpanderInfer& infer) {
    const PassBudget budget;
    for (bool changed = true; changed;) {
      const bool last = !PassBudget::Spend();
      for (size_t i = 0; last && i < count; ++i) Input(first_input + i).shape = {};
      results = WithContext([] { return "body"; }, [&] { return InferResults(graph, infer); });
      changed = false;
      for (size_t i = 0; i < count; ++i) {
        Abstract& state = Input(first_input + i);
        const Abstract either = EitherAbstract(state, results[first_result + i], Format("carried value {}", i));
        changed |= Loosen(state.shape, either.shape);
      }
    }
  }
};

// The iterations' values, stacked along a new axis.
Abstract Stacked(const Abstract& slice, const Dim& count, int64_t axis) {
  if (!slice.shape.has_rank()) return {.dtype = slice.dtype};
  Dims dims = slice.shape.dims();
  dims.insert(dims.begin() + NormalizeAxis(axis, slice.shape.rank() + 1), count);
  return {.dtype = slice.dtype, .shape = std::move(dims)};
}

size_t CarriedCount(const Call& call) { return std::max<size_t>(call.inputs.size(), 2) - 2; }

Body LoopBody(const Call& call, const ExpanderInfer& infer) {
  Body body{WithCaptures(call, "body")};
  const size_t carried = CarriedCount(call);
  RequireCount("inputs of its body", body.graph.inputs.size(), carried + 2);
  if (body.graph.outputs.size() < std::max(carried, call.outputs.size()) + 1) {
    RequireCount("outputs of its body", body.graph.outputs.size(), std::max(carried, call.outputs.size()) + 1);
  }
  // The iteration number and the condition are scalars, unless the body declares them as vectors.
  for (const size_t i : {0, 1}) {
    const Shape& declared = body.Input(i).shape;
    const bool vector = declared.has_rank() && declared.rank() == 1;
    body.Input(i) = {.dtype = i == 0 ? DType::kInt64 : DType::kBool, .shape = vector ? Dims{1} : Dims{}};
  }
  for (size_t i = 2; i < carried + 2; ++i) body.Bind(i, call.Input(i));
  body.Settle(2, 1, carried, infer);
  return body;
}

// Whether the body's condition is true, or else its input handed on.
bool NeverStops(const Body& body) {
  ValueId value = body.graph.outputs[0].value;
  for (NodeId id = body.graph.value(value).producer; id != kNoNode && body.graph.node(id).op.name() == "Identity";) {
    value = body.graph.node(id).inputs[0];
    id = body.graph.value(value).producer;
  }
  return value == body.graph.inputs[1].value || body.results[0].ints() == Ints{1};
}

Abstracts InferLoop(const Call& call, const ExpanderInfer& infer) {
  Body body = LoopBody(call, infer);
  const Dim limit = call.Has(0) ? Max(ScalarInput(call, 0), 0) : Dim();
  const bool starts = !call.Has(1) || !ScalarInput(call, 1).MayBe(0);
  const bool runs_once = starts && (!call.Has(0) || limit.min() > 0);
  const Dim count = starts && NeverStops(body) ? limit : Dim::Between(runs_once ? 1 : 0, limit.max());
  Abstracts results;
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const Abstract& last = body.results[i + 1];
    if (i >= CarriedCount(call)) {
      results.push_back(Stacked(last, count, 0));
    } else {
      results.push_back(EitherAbstract(last, runs_once ? last : body.Input(i + 2), "a carried value"));
    }
  }
  return results;
}

size_t StateCount(const Call& call) {
  const int64_t scanned = call.op.Int("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(call.inputs)) {
    ThrowInvalid("num_scan_inputs is {}, but it has {} inputs", scanned, call.inputs.size());
  }
  return call.inputs.size() - scanned;
}

Ints ScanAxes(const Call& call, const char* attribute, size_t count) {
  Ints axes = call.op.IntListOr(attribute, Ints(count));
  RequireCount(attribute, axes.size(), count);
  return axes;
}

// Also gives the number of iterations.
Body ScanBody(const Call& call, const ExpanderInfer& infer, Dim& count) {
  Body body{WithCaptures(call, "body")};
  const size_t states = StateCount(call);
  RequireCount("inputs of its body", body.graph.inputs.size(), call.inputs.size());
  RequireCount("outputs of its body", body.graph.outputs.size(), std::max(states, call.outputs.size()));
  const Ints axes = ScanAxes(call, "scan_input_axes", call.inputs.size() - states);
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    Abstract operand = call.Input(i).type();
    if (i >= states && operand.shape.has_rank()) {
      Dims dims = operand.shape.dims();
      const auto scanned = dims.begin() + NormalizeAxis(axes[i - states], operand.shape.rank());
      count = SameDim(count, *scanned, "the lengths of the scanned axes");
      dims.erase(scanned);
      operand.shape = std::move(dims);
    }
    body.Bind(i, operand);
  }
  body.Settle(0, 0, states, infer);
  return body;
}

Abstracts InferScan(const Call& call, const ExpanderInfer& infer) {
  Dim count;
  Body body = ScanBody(call, infer, count);
  const size_t states = StateCount(call);
  const Ints axes = ScanAxes(call, "scan_output_axes", body.results.size() - states);
  Abstracts results;
  for (size_t i = 0; i < body.results.size(); ++i) {
    results.push_back(i < states ? body.Input(i) : Stacked(body.results[i], count, axes[i - states]));
  }
  return results;
}

void InferSubgraphs(Graph& graph, Node& node, const ExpanderInfer& infer) {
  const Operation op = node.op;
  const Call call = graph.CallOf(node);
  for (const auto& [name, attribute] : op.attributes()) {
    if (attribute.kind() != AttributeKind::kGraph) continue;
    Graph subgraph = BindSubgraph(call, name, infer);
    try {
      InferGraph(subgraph, infer);
    } catch (Error& error) {
      error.AddContext(graph.Describe(node) + ": " + name);
      // InferIf has accepted the node, so this is a branch that is not taken.
      if (op.name() != "If") throw;
    }
    node.op.attributes().Set(name, std::make_shared<const Graph>(std::move(subgraph)));
  }
}

}  // namespace

void InferNode(Graph& graph, NodeId node, const ExpanderInfer& infer) {
  const Node& inferred = graph.node(node);
  const std::string label = graph.Label(inferred);
  Abstracts results = WithContext([&] { return label.empty() ? "a node" : Format("node '{}'", label); },
                                  [&] {
                                    return AtNode([&] { return graph.Describe(inferred); },
                                                  [&] { return infer.Infer(graph.CallOf(inferred)); });
                                  });
  for (size_t i = 0; i < inferred.outputs.size(); ++i) {
    if (inferred.outputs[i] == kNoValue) continue;
    GraphValue& value = graph.value(inferred.outputs[i]);
    Abstract& result = value.abstract = std::move(results[i]);
    if (!value.declared || result.other_type) continue;
    if (result.dtype == DType::kUnknown) {
      result.dtype = value.declared->dtype;
      result.other_type = value.declared->other_type;
    }
    if (!result.shape.has_rank() && !inferred.op.signature().declared()) result.shape = value.declared->shape;
  }
}

void InferGraph(Graph& graph, const ExpanderInfer& infer) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    InferNode(graph, id, infer);
    if (graph.node(id).op.HasSubgraphs()) InferSubgraphs(graph, graph.node(id), infer);
  }
}

Graph BindSubgraph(const Call& call, std::string_view attribute, const ExpanderInfer& infer) {
  if (call.op.name() == "Loop") return LoopBody(call, infer).graph;
  if (Dim count; call.op.name() == "Scan") return ScanBody(call, infer, count).graph;
  return WithCaptures(call, attribute);
}

void internal::RegisterControlFlowInference(CppInfer& infer) {
  infer.Register("If", InferIf);
  infer.Register("Loop", InferLoop);
  infer.Register("Scan", InferScan);
}

}  // namespace opexpand
