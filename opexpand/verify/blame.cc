#include "opexpand/verify/blame.h"

#include <filesystem>

#include "opexpand/formats/file.h"
#include "opexpand/formats/tensor_file.h"
#include "opexpand/ir/walk.h"

namespace opexpand::inline internal {
namespace {

// In the graph or a subgraph. An output goes by the name that the graph gives it.
std::pair<const Graph*, const Node*> ProducerOf(const Graph& graph, const std::string& value) {
  const auto output = std::ranges::find(graph.outputs, value, &GraphOutput::name);
  std::pair<const Graph*, const Node*> found;
  ForEachNode(graph, [&](const Graph& owner, const Node& node) {
    for (const ValueId id : node.outputs) {
      const bool is_output = &owner == &graph && output != graph.outputs.end() && output->value == id;
      if (id != kNoValue && (is_output || owner.value(id).name == value)) found = {&owner, &node};
    }
  });
  return found;
}

// Both sides of a piece get all its inputs, so that they correspond.
std::string WithInputs(const SourceModel& side, const SourceModel& other, const Feeds& inputs) {
  onnx::ModelProto model;
  ParseBinary(side.WholeBytes(), model);
  onnx::GraphProto& graph = *model.mutable_graph();
  Repeated<onnx::ValueInfoProto> declared = graph.input();
  declared.MergeFrom(other.graph().input());
  graph.clear_input();
  for (const auto& [name, tensor] : inputs) {
    const auto found = std::ranges::find(declared, name, &onnx::ValueInfoProto::name);
    if (found == declared.end()) continue;
    onnx::ValueInfoProto& input = *graph.add_input();
    input.set_name(name);
    WriteType(
        {.dtype = DTypeFromNumber(found->type().tensor_type().elem_type()), .shape = Shape::OfSizes(tensor.sizes())},
        *input.mutable_type());
  }
  return model.SerializeAsString();
}

}  // namespace

Divergence Blame(const Graph& original, const Graph& rewritten, const std::string& value, std::string mismatch,
                 std::string inputs) {
  Divergence divergence = {
      .value = value, .node = "an input or a constant", .mismatch = std::move(mismatch), .inputs = std::move(inputs)};
  if (const auto [owner, source] = ProducerOf(original, value); source != nullptr) {
    divergence.node = owner->Describe(*source);
  }
  const auto [owner, producer] = ProducerOf(rewritten, value);
  if (producer == nullptr || !producer->origin) return divergence;
  std::set<std::string> chains;
  for (const Node& node : owner->nodes()) {
    if (node.origin && node.origin->node == producer->origin->node) chains.insert(node.origin->rule);
  }
  divergence.rules.assign(chains.begin(), chains.end());
  return divergence;
}

void SaveDifference(const Difference& difference, const std::string& folder) {
  const std::filesystem::path data = std::filesystem::path(folder) / "test_data_set_0";
  MakeFolder(data);
  WriteWholeFile(data.parent_path() / "original.onnx",
                 WithInputs(difference.original, difference.rewritten, difference.inputs));
  WriteWholeFile(data.parent_path() / "rewritten.onnx",
                 WithInputs(difference.rewritten, difference.original, difference.inputs));
  const auto file = [&](size_t index) { return data / Format("input_{}.pb", index); };
  size_t count = 0;
  for (const auto& [name, tensor] : difference.inputs) {
    const auto takes = [&name](const SourceModel& side) {
      return std::ranges::count(side.graph().input(), name, &onnx::ValueInfoProto::name) > 0;
    };
    if (takes(difference.original) || takes(difference.rewritten)) WriteTensor({name, tensor}, file(count++));
  }
  // Those of an earlier failure would be read as more of this one's.
  while (std::filesystem::remove(file(count))) ++count;
}

}  // namespace opexpand::inline internal
