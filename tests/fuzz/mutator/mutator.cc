// Gives libFuzzer mutations of a ModelProto. Most changes to a model's bytes would only make it unparsable.
#include <array>

#include "tests/fuzz/mutator/mutations.h"

namespace opexpand::fuzz {
namespace {

using onnx::AttributeProto;
using onnx::GraphProto;
using onnx::NodeProto;

void CollectGraphs(GraphProto& graph, std::vector<GraphProto*>& graphs) {
  graphs.push_back(&graph);
  for (NodeProto& node : *graph.mutable_node()) {
    for (AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) CollectGraphs(*attribute.mutable_g(), graphs);
    }
  }
}

void Mutate(onnx::ModelProto& model) {
  static constexpr std::array kMutations = {
      ChangeAttribute, ChangeAttribute, AddAttribute,   AddAttribute, ChangeShape,    ChangeShape, ChangeEverySize,
      ChangeDType,     ChangeConstant,  ChangeConstant, FixInput,     FreeConstant,   Rewire,      ChangeOutputs,
      ChangeOp,        AppendNode,      ChangeOpset,    WrapInIf,     WrapInFunction, RemoveNode};
  do {
    std::vector<GraphProto*> graphs;
    CollectGraphs(*model.mutable_graph(), graphs);
    const Site site = {model, *Pick(graphs)};
    if (site.graph.node().empty()) AppendNode(site);
    Pick(kMutations)(site);
  } while (OneIn(2));
  // Or most changes would be refused for contradicting them.
  if (!OneIn(8)) {
    model.mutable_graph()->clear_value_info();
    for (auto& output : *model.mutable_graph()->mutable_output()) output.clear_type();
  }
}

// The size of the model's bytes, or 0 if they don't fit.
size_t Store(const onnx::ModelProto& model, uint8_t* data, size_t max_size) {
  const size_t size = model.ByteSizeLong();
  return size <= max_size && model.SerializeToArray(data, static_cast<int>(size)) ? size : 0;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  onnx::ModelProto model;
  if (seed % 10 == 0 || !model.ParseFromArray(data, static_cast<int>(size))) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  SeedDice(seed);
  Mutate(model);
  return Store(model, data, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size, const uint8_t* second,
                                            size_t second_size, uint8_t* data, size_t max_size, unsigned seed) {
  onnx::ModelProto model;
  onnx::ModelProto other;
  // libFuzzer would otherwise cross as often as it mutates, and models would only grow.
  if (seed % 8 != 0 || !model.ParseFromArray(first, static_cast<int>(first_size)) ||
      !other.ParseFromArray(second, static_cast<int>(second_size))) {
    return 0;
  }
  SeedDice(seed);
  Graft(*model.mutable_graph(), other.graph());
  return Store(model, data, max_size);
}

}  // namespace opexpand::fuzz
