#include "opexpand/decoders/anatomy.h"

#include <algorithm>
#include <set>

#include "opexpand/expander/lower.h"
#include "opexpand/expander/rewriter.h"
#include "opexpand/ir/readers.h"
#include "opexpand/measure/seeding.h"
#include "opexpand/surgery/interface.h"

namespace opexpand::decoders {
namespace {

using enum OpTrait;

Graph Folded(const Graph& graph, const Context& context) {
  return Lower(graph, context, {.legality = [](const Call&) { return std::optional<std::string>(); }}).graph;
}

bool Passes(const Operation& op) { return op.Is(kIdentity) || op.Is(kCasts); }

ValueId BeforeCasts(const Graph& graph, ValueId id) {
  for (const Node* node = ProducerOf(graph, id); node != nullptr && Passes(node->op); node = ProducerOf(graph, id)) {
    id = node->inputs[0];
  }
  return id;
}

// Null unless the value is an input of a known rank, perhaps cast.
const GraphValue* InputBehind(const Graph& graph, ValueId id) {
  id = BeforeCasts(graph, id);
  const bool is_input = std::ranges::count(graph.inputs, id, &GraphInput::value) > 0;
  return is_input && graph.value(id).abstract.shape.has_rank() ? &graph.value(id) : nullptr;
}

// The one dynamic axis after the batch or, of several, the dynamic one that the output names differently.
std::optional<int64_t> GrowingAxis(const GraphValue& input, const Shape& output) {
  const Shape& shape = input.abstract.shape;
  const bool is_declared = output.has_rank() && output.rank() == shape.rank();
  if (shape.rank() < 3 || Mentions(input.name, "mask") || (output.has_rank() && !is_declared)) return std::nullopt;
  Ints axes = AxisRange(1, shape.rank());
  std::erase_if(axes, [&](int64_t axis) { return shape[axis].is_static(); });
  if (axes.size() > 1 && is_declared) {
    std::erase_if(axes,
                  [&](int64_t axis) { return output[axis].is_static() || ProvablyEqual(shape[axis], output[axis]); });
  }
  return axes.size() == 1 ? std::optional(axes[0]) : std::nullopt;
}

struct Caches {
  std::vector<Port> ports;
  bool are_certain = true;  // If not, some are only what an op takes and gives, which need not grow.
};

// An op that appends by itself, as attention may, gives its caches after its result, in the order of its inputs.
Caches FindCaches(const Graph& graph) {
  Caches caches;
  const auto is_new = [&](const GraphValue* input) {
    return input != nullptr && std::ranges::count(caches.ports, input->name, &Port::name) == 0;
  };
  std::map<ValueId, const GraphOutput*> outputs;
  for (const GraphOutput& output : graph.outputs) outputs.emplace(BeforeCasts(graph, output.value), &output);
  for (const Node& node : graph.nodes()) {
    for (size_t index = 0; index < node.outputs.size() && !node.op.HasSubgraphs(); ++index) {
      if (!outputs.contains(node.outputs[index])) continue;
      const GraphOutput& output = *outputs.at(node.outputs[index]);
      if (const GraphValue* input = node.op.Is(kJoins) ? InputBehind(graph, node.inputs[0]) : nullptr; is_new(input)) {
        const int64_t axis = NormalizeAxis(node.op.Int("axis"), input->abstract.shape.rank());
        if (input->abstract.shape[axis].is_static() || Mentions(input->name, "mask")) continue;
        caches.ports.push_back({input->name, Role::kCache, axis, output.name});
      }
      for (size_t operand = 1; index > 0 && operand < node.inputs.size(); ++operand) {
        const GraphValue* input = InputBehind(graph, node.inputs[operand]);
        const std::optional<int64_t> axis = is_new(input) ? GrowingAxis(*input, output.declared.shape) : std::nullopt;
        if (!axis) continue;
        caches.ports.push_back({input->name, Role::kCache, *axis, output.name});
        caches.are_certain = false;
        break;
      }
    }
  }
  return caches;
}

// The branch without a cache comes first.
std::vector<Branch> BranchesOf(const Model& model, const Context& context) {
  for (const Node& node : model.graph.nodes()) {
    const GraphValue* flag = node.op.name() == "If" ? InputBehind(model.graph, node.inputs[0]) : nullptr;
    if (flag == nullptr || !flag->abstract.shape.element_count().Is(1)) continue;
    std::vector<Branch> branches;
    for (const int64_t setting : {0, 1}) {
      const Tensor value = Tensor::FromInts(flag->abstract.dtype, flag->abstract.shape.sizes(), {setting});
      Model frozen = model;
      FreezeInput(frozen, flag->name, value);
      branches.push_back({Folded(frozen.graph, context), {{flag->name, value}}});
    }
    const auto has_cache = [](const Branch& branch) { return !FindCaches(branch.graph).ports.empty(); };
    if (has_cache(branches[0]) && has_cache(branches[1])) {
      ThrowUnsupported("input '{0}' picks a branch, and both have a cache; choose one with --const {0}=VALUE",
                       flag->name);
    }
    if (has_cache(branches[0])) std::swap(branches[0], branches[1]);
    return branches;
  }
  // An If whose input was frozen has yet to become its branch.
  const bool has_if = std::ranges::any_of(model.graph.nodes(), [](const Node& node) { return node.op.HasSubgraphs(); });
  return {{has_if ? Folded(model.graph, context) : model.graph}};
}

// The host's conventions are not in the graph, so masks and positions are known by their names.
class PortFinder {
 public:
  PortFinder(const Graph& graph, Anatomy& anatomy) : anatomy_(anatomy) {
    for (const GraphInput& input : graph.inputs) {
      const GraphValue& value = graph.value(input.value);
      if (!value.abstract.shape.has_rank()) ThrowUnsupported("the rank of input '{}' is not known", value.name);
      if (std::ranges::count(anatomy.ports, value.name, &Port::name) == 0) rest_.push_back(&value);
    }
  }

  void Run() && {
    TakeTokens();
    while (const GraphValue* positions = Take(IsPositions)) {
      anatomy_.ports.push_back({positions->name, Role::kPositions, positions->abstract.shape.rank() - 1});
    }
    if (const GraphValue* mask = Take([&](const GraphValue& input) { return IsOwnMask(input); })) {
      anatomy_.ports.push_back({mask->name, Role::kMask, 1});
    }
    for (const GraphValue* input : rest_) {
      if (IsInteger(input->abstract.dtype) && input->abstract.shape.rank() < 3 && !Mentions(input->name, "mask")) {
        ThrowUnsupported("nothing tells what input '{0}' must be at each step; freeze it with --const {0}=VALUE",
                         input->name);
      }
      anatomy_.ports.push_back({input->name, Role::kGiven});
    }
  }

 private:
  const GraphValue* Take(const std::function<bool(const GraphValue&)>& is_wanted) {
    const auto found = std::ranges::find_if(rest_, [&](const GraphValue* input) { return is_wanted(*input); });
    const GraphValue* input = found == rest_.end() ? nullptr : *found;
    std::erase(rest_, input);
    return input;
  }

  static bool IsPositions(const GraphValue& input) {
    return Mentions(input.name, "position") && IsInteger(input.abstract.dtype) && input.abstract.shape.rank() > 0;
  }

  // An encoder's mask is as long as what the encoder gives.
  bool IsOwnMask(const GraphValue& input) const {
    const Shape& shape = input.abstract.shape;
    if (!Mentions(input.name, "mask") || shape.rank() != 2 || shape[1].is_static()) return false;
    return std::ranges::none_of(rest_, [&](const GraphValue* other) {
      const auto is_same = [&](const Dim& dim) { return ProvablyEqual(dim, shape[1]); };
      return other != &input && std::ranges::any_of(other->abstract.shape.dims(), is_same);
    });
  }

  void TakeTokens() {
    const GraphValue* tokens = Take([](const GraphValue& input) {
      if (Mentions(input.name, "mask") || IsPositions(input)) return false;
      return IsInteger(input.abstract.dtype) ? input.abstract.shape.rank() == 2
                                             : input.abstract.shape.rank() == 3 && Mentions(input.name, "embed");
    });
    if (tokens == nullptr) ThrowUnsupported("no input takes tokens, as integers [batch,tokens] or as embeddings");
    const Shape& shape = tokens->abstract.shape;
    if (shape[1].is_static() && !shape[1].Is(1)) {
      ThrowUnsupported("input '{}' takes just {} tokens; leave that dim dynamic, and give --chunk", tokens->name,
                       shape[1]);
    }
    anatomy_.ports.push_back({tokens->name, Role::kTokens, 1});
    anatomy_.takes_one_token = shape[1].Is(1);
    anatomy_.batch = shape[0].is_static() ? shape[0].size() : 1;
  }

  Anatomy& anatomy_;
  std::vector<const GraphValue*> rest_;
};

// The inputs get these dims for their rows and tokens, and a fixed batch.
Graph Resized(Graph graph, const Anatomy& anatomy, const Dim& past, const Dim& tokens) {
  const Interface interface = {.ports = anatomy.ports};
  const Dim batch = TypeOfInput(graph, interface.Find(Role::kTokens)->name)->shape[0];
  for (const GraphInput& input : graph.inputs) {
    GraphValue& value = graph.value(input.value);
    const Port& port = *interface.Find(value.name);
    Dims dims = value.abstract.shape.dims();
    for (Dim& dim : dims) {
      if (ProvablyEqual(dim, batch)) dim = anatomy.batch;
    }
    if (port.role != Role::kGiven) {
      if (dims[0] == Dim() || (port.role == Role::kMask && !dims[0].is_static())) dims[0] = anatomy.batch;
      dims[port.axis] = port.role == Role::kCache ? past : port.role == Role::kMask ? past + tokens : tokens;
    }
    value.abstract.shape = std::move(dims);
  }
  return graph;
}

const Shape& ShapeOfOutput(const Graph& graph, const std::string& name) {
  return graph.value(std::ranges::find(graph.outputs, name, &GraphOutput::name)->value).abstract.shape;
}

// A window that slides within a cache of the user's size is a state.
void KeepGrowingCaches(Anatomy& anatomy, const Context& context) {
  const Dim past = Dim::Symbol("past");
  const Graph graph = Folded(Resized(anatomy.later.graph, anatomy, past, Dim::Symbol("tokens", 1)), context);
  for (Port& port : anatomy.ports) {
    if (port.role != Role::kCache) continue;
    const Shape& shape = ShapeOfOutput(graph, port.output);
    if (shape.has_rank() && ProvablyEqual(shape[port.axis], past)) port = {port.name, Role::kGiven};
  }
}

// A builder may leave the size of a head open, though the new rows show it.
void SettleDimsOfCaches(Anatomy& anatomy, const Context& context) {
  constexpr StepSizes kAny = {.length = 4, .chunk = 1};
  if (anatomy.first || DimNames(Resized(anatomy.later.graph, anatomy, 1, 1)).empty()) return;
  const Graph step = AsStep(anatomy.later, anatomy, kAny, context);
  NamedBounds settled;
  for (const Port& port : anatomy.ports) {
    if (port.role != Role::kCache) continue;
    const Shape& taken = TypeOfInput(step, port.name)->shape;
    const Shape& given = ShapeOfOutput(step, port.output);
    for (int64_t axis = 0; given.has_rank() && axis < std::min(taken.rank(), given.rank()); ++axis) {
      if (axis == port.axis || taken[axis].symbol().empty() || !given[axis].is_static()) continue;
      settled[taken[axis].symbol()] = {given[axis].size(), given[axis].size()};
    }
  }
  Model model = {std::move(anatomy.later.graph)};
  SetDims(model, settled);
  anatomy.later.graph = std::move(model.graph);
}

void ListOpenDims(Anatomy& anatomy) {
  const Graph graph = Resized(anatomy.later.graph, anatomy, 1, 1);
  anatomy.open_dims = DimNames(graph);
  const auto is_nameless = [](const Dim& dim) { return !dim.is_static() && dim.symbol().empty(); };
  for (const GraphInput& input : graph.inputs) {
    const GraphValue& value = graph.value(input.value);
    if (std::ranges::any_of(value.abstract.shape.dims(), is_nameless)) anatomy.open_inputs.push_back(value.name);
  }
}

// The sums along the mask's rows, if nothing else reads its contents.
std::vector<NodeId> OnlySumsOf(const Graph& graph, const std::string& mask) {
  std::vector<NodeId> sums;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    const auto is_mask = [&](ValueId operand) {
      const GraphValue* input = InputBehind(graph, operand);
      return input != nullptr && input->name == mask;
    };
    if (Passes(node.op) || node.op.Is(kReadsOnlyShape) || std::ranges::none_of(node.Operands(), is_mask)) continue;
    const Call call = graph.CallOf(node);
    const Ints axes = node.op.name() == "ReduceSum" && call.Has(1) ? call.Input(1).ints().value_or(Ints()) : Ints();
    if (axes != Ints{1} && axes != Ints{-1}) return {};
    sums.push_back(id);
  }
  return sums;
}

// A mask that is only summed is a way to state the length. Inference must know that, to see that a cache only grows.
Graph WithLengthsKnown(Graph graph, const std::string& mask, const Context& context) {
  const std::vector<NodeId> sums = OnlySumsOf(graph, mask);
  if (sums.empty()) return graph;
  Rewriter rewriter(std::move(graph), context);
  for (const NodeId id : sums) {
    rewriter.Expand(id, "length", [](Emitter& e, const Op& op) {
      const Value x = op.Input(0);
      const Value lengths = e.CastLike(e.List(Values(x.static_size(0), x.size(1))), x);
      return op.Flag("keepdims") ? e.Unsqueeze(lengths, {1}) : lengths;
    });
  }
  return Folded(std::move(rewriter).Finish(), context);
}

}  // namespace

Anatomy Dissect(Model model, const Context& context) {
  Strings defaulted;
  for (const GraphInput& input : model.graph.inputs) {
    if (input.default_value) defaulted.push_back(model.graph.value(input.value).name);
  }
  for (const std::string& name : defaulted) FreezeInput(model, name);
  std::vector<Branch> branches = BranchesOf(model, context);
  Anatomy anatomy = {.later = std::move(branches.back())};
  if (branches.size() > 1) anatomy.first = std::move(branches[0]);
  const Caches caches = FindCaches(anatomy.later.graph);
  anatomy.ports = caches.ports;
  const auto require_cache = [&] {
    if (std::ranges::count(anatomy.ports, Role::kCache, &Port::role) > 0) return;
    ThrowUnsupported(
        "the model has no cache that grows: no output is an input with more rows after it. Export it with its past, "
        "and leave the past's length dynamic");
  };
  require_cache();
  PortFinder(anatomy.later.graph, anatomy).Run();
  if (!caches.are_certain) KeepGrowingCaches(anatomy, context);
  require_cache();
  SettleDimsOfCaches(anatomy, context);
  ListOpenDims(anatomy);
  return anatomy;
}

Graph AsStep(const Branch& branch, const Anatomy& anatomy, const StepSizes& sizes, const Context& context) {
  Graph graph = Folded(Resized(branch.graph, anatomy, sizes.is_first ? 0 : sizes.past(), sizes.tokens()), context);
  const auto mask = std::ranges::find(anatomy.ports, Role::kMask, &Port::role);
  return mask == anatomy.ports.end() ? graph : WithLengthsKnown(std::move(graph), mask->name, context);
}

}  // namespace opexpand::decoders
