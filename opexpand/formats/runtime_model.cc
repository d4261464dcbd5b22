#include "opexpand/formats/runtime_model.h"

#include <algorithm>
#include <set>

#include "opexpand/formats/parse.h"
#include "opexpand/formats/tensor_reader.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

void Stamp(Repeated<onnx::OperatorSetIdProto>& imports, int newest) {
  for (onnx::OperatorSetIdProto& import : imports) {
    if (PlainDomain(import.domain()).empty()) {
      import.set_version(std::min<int64_t>(import.version(), newest));
    }
  }
}

void Relocate(onnx::TensorProto& tensor, const std::string& path) {
  if (tensor.data_location() != onnx::TensorProto::EXTERNAL) return;
  for (onnx::StringStringEntryProto& entry : *tensor.mutable_external_data()) {
    if (entry.key() != "location") continue;
    const auto locate = [&] { return LocateDataFile(entry.value(), path); };
    entry.set_value(WithContext([&] { return Format("external data '{}'", entry.value()); }, locate).substr(1));
  }
}

void Relocate(onnx::SparseTensorProto& tensor, const std::string& path) {
  if (tensor.has_values()) Relocate(*tensor.mutable_values(), path);
  if (tensor.has_indices()) Relocate(*tensor.mutable_indices(), path);
}

void Relocate(onnx::GraphProto& graph, const std::string& path);

void Relocate(Repeated<onnx::AttributeProto>& attributes, const std::string& path) {
  for (onnx::AttributeProto& attribute : attributes) {
    if (attribute.has_t()) Relocate(*attribute.mutable_t(), path);
    if (attribute.has_sparse_tensor()) Relocate(*attribute.mutable_sparse_tensor(), path);
    if (attribute.has_g()) Relocate(*attribute.mutable_g(), path);
    for (auto& tensor : *attribute.mutable_tensors()) Relocate(tensor, path);
    for (auto& tensor : *attribute.mutable_sparse_tensors()) Relocate(tensor, path);
    for (auto& graph : *attribute.mutable_graphs()) Relocate(graph, path);
  }
}

void Relocate(onnx::GraphProto& graph, const std::string& path) {
  for (auto& tensor : *graph.mutable_initializer()) Relocate(tensor, path);
  for (auto& tensor : *graph.mutable_sparse_initializer()) Relocate(tensor, path);
  for (auto& node : *graph.mutable_node()) Relocate(*node.mutable_attribute(), path);
}

void Relocate(onnx::ModelProto& model, const std::string& path) {
  Relocate(*model.mutable_graph(), path);
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    Relocate(*function.mutable_attribute_proto(), path);
    for (auto& node : *function.mutable_node()) Relocate(*node.mutable_attribute(), path);
  }
}

std::string Adapted(onnx::ModelProto& model, const RuntimeNeeds& needs) {
  model.set_ir_version(std::min<int64_t>(model.ir_version(), needs.newest_ir_version));
  Stamp(*model.mutable_opset_import(), needs.newest_opset);
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    Stamp(*function.mutable_opset_import(), needs.newest_opset);
  }
  std::set<std::string> wanted(needs.exposed.begin(), needs.exposed.end());
  onnx::GraphProto& graph = *model.mutable_graph();
  for (const onnx::ValueInfoProto& output : graph.output()) wanted.erase(output.name());
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& name : node.output()) {
      if (wanted.erase(name) > 0) graph.add_output()->set_name(name);
    }
  }
  return model.SerializeAsString();
}

}  // namespace

std::string RuntimeBytesOfFile(const std::string& path, const RuntimeNeeds& needs) {
  onnx::ModelProto model;
  WithContext([&] { return path; },
              [&] {
                ParseModelFile(path, model);
                Relocate(model, path);
              });
  return Adapted(model, needs);
}

std::string RuntimeBytesOfText(std::string_view text, const RuntimeNeeds& needs) {
  onnx::ModelProto model;
  ParseText(text, model);
  return Adapted(model, needs);
}

}  // namespace opexpand::inline internal
