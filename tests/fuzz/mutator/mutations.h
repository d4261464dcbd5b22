// The random changes that can be made to a model.
#pragma once

#include <string>
#include <vector>

#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>

#include "tests/fuzz/mutator/dice.h"

namespace opexpand::fuzz {

struct Site {
  onnx::ModelProto& model;
  onnx::GraphProto& graph;  // The one that is being changed: the main graph, or a subgraph.
};

inline onnx::NodeProto& AnyNode(const Site& site) { return Pick(*site.graph.mutable_node()); }

// An op that was drawn at random, or one that exists only in older opsets, can get its attributes from here.
inline const std::vector<onnx::OpSchema>& Schemas() {
  static const std::vector<onnx::OpSchema> schemas = onnx::OpSchemaRegistry::get_all_schemas_with_history();
  return schemas;
}

// inputs.cc
void ChangeTensor(onnx::TensorProto& tensor);
std::string NewConstant(const Site& site);
void ChangeShape(const Site& site);
void ChangeEverySize(const Site& site);
void ChangeDType(const Site& site);
void ChangeConstant(const Site& site);
void FixInput(const Site& site);
void FreeConstant(const Site& site);

// attributes.cc
void SetAttribute(onnx::NodeProto& node, const std::string& name, onnx::AttributeProto::AttributeType type);
void ChangeAttribute(const Site& site);
void AddAttribute(const Site& site);

// structure.cc
void Rewire(const Site& site);
void ChangeOutputs(const Site& site);
void ChangeOp(const Site& site);
void AppendNode(const Site& site);
void RemoveNode(const Site& site);
void ChangeOpset(const Site& site);
void WrapInIf(const Site& site);
void WrapInFunction(const Site& site);
void Graft(onnx::GraphProto& graph, const onnx::GraphProto& other);

}  // namespace opexpand::fuzz
