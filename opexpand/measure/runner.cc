#include "opexpand/measure/runner.h"

#include "opexpand/formats/model_file.h"
#include "opexpand/measure/samples.h"

namespace opexpand::inline internal {
namespace {

void MakeStrict(Graph& graph) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Operation& op = graph.node(id).op;
    // Such an op runs only where it does not train.
    if (op.signature().effect == Effect::kRandom && !op.Is(OpTrait::kRandomToTrain)) {
      ThrowUnsupported("{} draws random numbers", graph.Describe(graph.node(id)));
    }
    if (const auto& latitude = op.traits().latitude) op.attributes().Set(latitude->first, latitude->second);
    for (const auto& [name, attribute] : Attributes(op.attributes())) {
      if (attribute.kind() != AttributeKind::kGraph) continue;
      Graph body = op.GraphAttr(name);
      MakeStrict(body);
      op.attributes().Set(name, std::make_shared<const Graph>(std::move(body)));
    }
  }
}

Executor StrictExecutor(Model model, const Context& context, const KernelRegistry& kernels, bool fuse) {
  MakeStrict(model.graph);
  return {model, context, kernels, {.fuse = fuse}};
}

// Only what InputsFor() and the outputs' names need.
Graph InterfaceOf(const Graph& graph) {
  Graph interface;
  for (const GraphInput& input : graph.inputs) {
    interface.AddInput(graph.value(input.value).name, graph.value(input.value).abstract);
  }
  interface.outputs = graph.outputs;
  return interface;
}

Runner Running(const Graph& graph, Executor executor) {
  return
      [interface = InterfaceOf(graph), shared = std::make_shared<Executor>(std::move(executor))](const Feeds& inputs) {
        return Try([&] {
          Feeds named;
          size_t index = 0;
          for (Tensor& output : shared->Run(InputsFor(interface, inputs)))
            named[interface.outputs[index++].name] = std::move(output);
          return named;
        });
      };
}

}  // namespace

Runner OnExecutor(const Model& model, const std::function<Executor()>& compile) {
  Runner runner;
  const Attempt compiled = Try([&] {
    runner = Running(model.graph, compile());
    return Feeds();
  });
  return runner ? runner : [compiled](const Feeds& /*inputs*/) { return Attempt(compiled); };
}

Runner OnStrictExecutor(const Model& model, const Context& context, const KernelRegistry& kernels, bool fuse) {
  return OnExecutor(model, [&] { return StrictExecutor(model, context, kernels, fuse); });
}

Runner OnEither(const Model& model, const Runtimes& runtimes, bool fuse) {
  return OnEither(model, runtimes.context, runtimes.kernels, [&]() -> OrtHost& { return runtimes.host; }, fuse);
}

Runner OnEither(const Model& model, const Context& context, const KernelRegistry& kernels,
                const std::function<OrtHost&()>& host, bool fuse) {
  try {
    return Running(model.graph, StrictExecutor(model, context, kernels, fuse));
  } catch (const Error&) {
    return [hosted = std::make_shared<HostedModel>(host(), ModelBytes(model)), interface = InterfaceOf(model.graph)](
               const Feeds& inputs) { return hosted->Run(InputsFor(interface, inputs)); };
  }
}

std::vector<Tensor> InOrder(const Graph& graph, const Feeds& outputs) {
  std::vector<Tensor> tensors;
  for (const GraphOutput& output : graph.outputs) {
    const auto found = outputs.find(output.name);
    tensors.push_back(found != outputs.end() ? found->second : Tensor());
  }
  return tensors;
}

}  // namespace opexpand::inline internal
