#include "opexpand/formats/spill.h"

#include <algorithm>
#include <exception>

#include "opexpand/formats/file.h"
#include "opexpand/formats/temporary_folder.h"

namespace opexpand::inline internal {
namespace {

constexpr size_t kWorthwhile = size_t{1} << 20;

// No tensor if there is no room.
Tensor Spilled(const Tensor& tensor) {
  try {
    const TemporaryFolder folder;
    WriteWholeFile(folder.File("weights"), {tensor.data<char>(), tensor.bytes().size()});
    const auto file = std::make_shared<const MappedFile>(folder.File("weights"));
    return {tensor.dtype(), tensor.sizes(), file, file->bytes()};
  } catch (const std::exception&) {
    return {};
  }
}

Tensor Owned(const Tensor& tensor) {
  if (!IsLent(tensor)) return tensor;
  const Tensor spilled = tensor.bytes().size() < kWorthwhile ? Tensor() : Spilled(tensor);
  ReleaseIfInFile(tensor);
  return spilled ? spilled : Kept(tensor);
}

}  // namespace

void SpillResults(const Call& call, std::vector<Tensor>& results) {
  if (std::ranges::none_of(call.inputs, [](const Abstract* input) { return input && IsInFile(input->constant); }))
    return;
  for (Tensor& result : results) {
    if (result.bytes().size() < kWorthwhile) continue;
    const Tensor spilled = Spilled(result);
    if (!spilled) return;
    result = spilled;
  }
}

void SpillConstants(Graph& graph) {
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    Tensor& constant = graph.value(id).abstract.constant;
    if (constant.bytes().size() < kWorthwhile || IsInFile(constant)) continue;
    if (const Tensor spilled = Spilled(constant)) constant = spilled;
  }
}

void SpillLentWeights(Graph& graph) {
  for (GraphInput& input : graph.inputs) input.default_value = Owned(input.default_value);
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    Tensor& constant = graph.value(id).abstract.constant;
    constant = Owned(constant);
  }
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Operation& op = graph.node(id).op;
    for (const auto& [name, attribute] : Attributes(op.attributes())) {
      if (const auto* tensor = attribute.As<Tensor>()) op.attributes().Set(name, Owned(*tensor));
      if (attribute.kind() != AttributeKind::kGraph) continue;
      Graph body = op.GraphAttr(name);
      SpillLentWeights(body);
      op.attributes().Set(name, std::make_shared<const Graph>(std::move(body)));
    }
  }
}

}  // namespace opexpand::inline internal
