#include "opexpand/decoders/states.h"

#include <algorithm>
#include <deque>
#include <tuple>

#include "opexpand/ir/readers.h"

namespace opexpand::decoders {
namespace {

constexpr int64_t kUnreached = Dim::kUnbounded;

// For each value, how many nodes lie between it and `result`.
Ints DistancesTo(const Graph& graph, ValueId result) {
  Ints distances(graph.value_count(), kUnreached);
  distances[result] = 0;
  for (std::deque<ValueId> queue = {result}; !queue.empty(); queue.pop_front()) {
    const Node* node = ProducerOf(graph, queue.front());
    for (const ValueId operand : node == nullptr ? ValueIds() : node->Operands()) {
      if (distances[operand] != kUnreached) continue;
      distances[operand] = distances[queue.front()] + 1;
      queue.push_back(operand);
    }
  }
  return distances;
}

int64_t SharedEnding(const std::string& a, const std::string& b) {
  return std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
}

// The input of the output's type that it is most directly computed from. The keys of a cross-attention come from no
// such input: they go to one that the first step leaves unread, and only names and order tell which.
Port* StateFor(const Graph& step, const GraphOutput& output, bool is_first, Interface& interface) {
  const Abstract& type = step.value(output.value).abstract;
  if (!type.shape.is_static()) return nullptr;
  const Ints distances = DistancesTo(step, output.value);
  const std::vector<int> uses = step.UseCounts();
  Port* best = nullptr;
  std::pair<int64_t, int64_t> best_rank;
  for (const GraphInput& input : step.inputs) {
    const GraphValue& value = step.value(input.value);
    Port& port = *std::ranges::find(interface.ports, value.name, &Port::name);
    if (port.role != Role::kGiven || value.abstract.dtype != type.dtype || value.abstract.shape != type.shape) continue;
    if (is_first ? uses[input.value] > 0 : distances[input.value] == kUnreached) continue;
    const std::pair rank = {distances[input.value], -SharedEnding(value.name, output.name)};
    if (best == nullptr || rank < best_rank) std::tie(best, best_rank) = std::pair(&port, rank);
  }
  return best;
}

Result AsResult(const std::string& name, const Shape& shape, const StepSizes& sizes) {
  Result result = {name};
  // Where there is only ever one token, its axis can't be seen.
  if (sizes.chunk == 1 && shape.has_rank() && shape.rank() > 1 && shape[1].Is(1)) result.axis = 1;
  for (int64_t axis = 0; shape.has_rank() && axis < shape.rank(); ++axis) {
    const std::optional<Extent> extent = sizes.AsSize(shape[axis]);
    // Of a size that is not known, the node to blame will be found.
    if (shape[axis].is_static() || shape[axis].formula().empty()) continue;
    if (result.axis || extent != Extent{.tokens = 1}) {
      ThrowUnsupported("output '{}' has the shape {}, but is no cache; leave it out with --to", name, shape);
    }
    result.axis = axis;
  }
  return result;
}

}  // namespace

void ClassifyOutputs(const Graph& step, const StepSizes& sizes, Interface& interface) {
  for (const GraphOutput& output : step.outputs) {
    if (std::ranges::count(interface.ports, output.name, &Port::output) > 0) continue;
    if (Port* state = StateFor(step, output, sizes.is_first, interface)) {
      *state = {state->name, Role::kState, 0, output.name};
    } else {
      interface.results.push_back(AsResult(output.name, step.value(output.value).abstract.shape, sizes));
    }
  }
}

void DropIdleOutputs(Graph& step, const Interface& interface) {
  std::erase_if(step.outputs, [&](const GraphOutput& output) {
    const ValueId id = PastIdentities(step, output.value);
    const Shape& shape = step.value(id).abstract.shape;
    const bool is_input = std::ranges::count(step.inputs, id, &GraphInput::value) > 0;
    const Port* port = is_input ? interface.Find(step.value(id).name) : nullptr;
    const bool repeats = port != nullptr && (port->role == Role::kGiven || port->output == output.name);
    return repeats || (shape.has_rank() && shape.element_count().Is(0));
  });
}

}  // namespace opexpand::decoders
