#include "opexpand/ir/chain.h"

#include <algorithm>
#include <set>

#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

class Joiner {
 public:
  explicit Joiner(const Chain& chain)
      : chain_(chain), input_names_(chain.inputs.begin(), chain.inputs.end()), whole_{.opset = kOldestOpset} {}

  Model Run() && {
    for (const ModelPart& part : chain_.parts) {
      WithContext([&] { return Format("part {}", &part - chain_.parts.data()); }, [&] { Append(part.model); });
    }
    for (const std::string& name : chain_.inputs) {
      if (!inputs_.contains(name)) ThrowInvalid("no part takes the input '{}'", name);
      whole_.graph.inputs.push_back(inputs_.at(name));
    }
    for (const std::string& name : chain_.outputs) {
      if (!outputs_.contains(name)) ThrowInvalid("no part gives the output '{}'", name);
      whole_.graph.outputs.push_back(outputs_.at(name));
    }
    return std::move(whole_);
  }

 private:
  ValueId Connect(const GraphValue& value, const GraphInput& input) {
    if (input_names_.contains(value.name)) {
      if (!inputs_.contains(value.name)) inputs_[value.name] = {whole_.graph.AddValue(value), input.default_value};
      return inputs_.at(value.name).value;
    }
    if (!outputs_.contains(value.name)) ThrowInvalid("no earlier part gives its input '{}'", value.name);
    const GraphOutput& given = outputs_.at(value.name);
    const bool other_type = given.declared.dtype != DType::kUnknown && given.declared.dtype != value.abstract.dtype;
    if (other_type || !Both(given.declared.shape, value.abstract.shape)) {
      ThrowInvalid("it takes '{}' as {}, which is given as {}", value.name, value.abstract, given.declared);
    }
    // Inference may not see through the op that computes it.
    GraphValue& source = whole_.graph.value(given.value);
    if (!source.declared) source.declared = std::make_shared<const Abstract>(value.abstract.type());
    return given.value;
  }

  void Append(const Model& part) {
    const Graph& graph = part.graph;
    ValueIds twins(graph.value_count(), kNoValue);
    for (const GraphInput& input : graph.inputs) twins[input.value] = Connect(graph.value(input.value), input);
    const auto twin = [&](ValueId id) {
      if (id == kNoValue) return id;
      if (twins[id] == kNoValue) twins[id] = whole_.graph.AddValue(graph.value(id));
      return twins[id];
    };
    for (Node node : graph.nodes()) {
      for (ValueIds* ids : {&node.inputs, &node.captures, &node.outputs}) {
        std::ranges::transform(*ids, ids->begin(), twin);
      }
      whole_.graph.AddNode(std::move(node));
    }
    for (GraphOutput output : graph.outputs) {
      output.value = twin(output.value);
      outputs_[output.name] = output;
    }
    whole_.graph.name = graph.name;
    whole_.opset = std::max(whole_.opset, part.opset);
    whole_.ir_version = std::max(whole_.ir_version, part.ir_version);
    whole_.other_opsets.insert(part.other_opsets.begin(), part.other_opsets.end());
    whole_.bounds.insert(part.bounds.begin(), part.bounds.end());
    whole_.extras = part.extras;
    whole_.has_external_data |= part.has_external_data;
  }

  const Chain& chain_;
  std::set<std::string> input_names_;
  Model whole_;
  std::map<std::string, GraphInput> inputs_;
  std::map<std::string, GraphOutput> outputs_;
};

}  // namespace

Model JoinParts(const Chain& chain) { return Joiner(chain).Run(); }

}  // namespace opexpand
