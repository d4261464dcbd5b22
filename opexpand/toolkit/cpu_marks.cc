#include "opexpand/toolkit/cpu_marks.h"

#include <map>
#include <set>

#include "opexpand/backends/backend.h"
#include "opexpand/ir/error.h"
#include "opexpand/measure/samples.h"

namespace opexpand::inline internal {

void MarkCpuParts(const Chain& chain, DrawingOptions& drawing) {
  for (const ModelPart& part : chain.parts) {
    drawing.on_cpu.insert(drawing.on_cpu.end(), part.model.graph.node_count(), !part.on_target);
  }
}

void MarkFallbacks(Model model, const BackendRequest& request, DrawingOptions& drawing) {
  Graph& graph = model.graph;
  std::map<std::string, NodeId> named;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    graph.node(id).name = graph.Label(graph.node(id));
    named[graph.node(id).name] = id;
  }
  Backend backend(request);
  const Question question = {model, {SeededSample(model, 0, {}).inputs}};
  Answer answer;
  backend.Ask({&question, 1}, std::nullopt, [&](size_t, const Answer& given) { answer = given; });
  if (answer.rejection) ThrowUnsupported("backend {} rejects the model: {}", backend.name(), *answer.rejection);
  if (answer.on_cpu.empty() && !backend.reports_placement()) {
    ThrowInvalid("backend {} does not tell where its nodes run", backend.name());
  }
  drawing.on_cpu.resize(graph.node_count());
  std::set<std::string> others;
  for (const auto& [op, name] : answer.on_cpu) {
    if (named.contains(name)) {
      drawing.on_cpu[named[name]] = true;
    } else {
      others.insert(op);
    }
  }
  if (!others.empty()) drawing.caption = "Also on the CPU, in nodes that the backend has made: " + Join(others);
}

}  // namespace opexpand::inline internal
