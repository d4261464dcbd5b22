#include "opexpand/formats/runtime_model.h"

#include <algorithm>
#include <set>

#include "opexpand/formats/parse.h"
#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

void Stamp(google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports, int newest) {
  for (onnx::OperatorSetIdProto& import : imports) {
    if (PlainDomain(import.domain()).empty()) {
      import.set_version(std::min<int64_t>(import.version(), newest));
    }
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
  WithContext([&] { return path; }, [&] { ParseModelFile(path, model); });
  return Adapted(model, needs);
}

std::string RuntimeBytesOfText(std::string_view text, const RuntimeNeeds& needs) {
  onnx::ModelProto model;
  ParseText(text, model);
  return Adapted(model, needs);
}

}  // namespace opexpand
