#include "opexpand/decoders/interface.h"

#include <algorithm>

#include "opexpand/ir/order.h"

namespace opexpand::decoders {

const Port* Interface::Find(Role role) const {
  const auto found = std::ranges::find(ports, role, &Port::role);
  return found == ports.end() ? nullptr : &*found;
}

const Port* Interface::Find(const std::string& name) const {
  const auto found = std::ranges::find(ports, name, &Port::name);
  return found == ports.end() ? nullptr : &*found;
}

const Abstract* TypeOfInput(const Graph& graph, const std::string& name) {
  for (const GraphInput& input : graph.inputs) {
    if (graph.value(input.value).name == name) return &graph.value(input.value).abstract;
  }
  return nullptr;
}

Graph Pruned(Graph graph, const std::function<bool(const std::string& input)>& stays) {
  graph = RemoveDeadNodes(std::move(graph));
  const std::vector<int> uses = graph.UseCounts();
  std::erase_if(graph.inputs, [&](const GraphInput& input) {
    return uses[input.value] == 0 && !(stays && stays(graph.value(input.value).name));
  });
  return RemoveDeadNodes(std::move(graph));
}

}  // namespace opexpand::decoders
