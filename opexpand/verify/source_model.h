// A model as its file has it, from which parts can be cut. What runs on ONNX Runtime never passes through opexpand's
// reader or writer.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <unordered_map>

#include "opexpand/formats/tensor_reader.h"
#include "opexpand/measure/probe.h"
#include "opexpand/measure/value_facts.h"
#include "opexpand/ops/proto.h"

namespace opexpand::inline internal {

// Of two float types, the one that keeps fewer digits.
DType Coarser(DType a, DType b);

inline bool IsIf(const onnx::NodeProto& node) { return OpName(node.domain(), node.op_type()) == "If"; }

// Calls visit(node) on the nodes of the graph and of its subgraphs.
void ForEachProto(const onnx::GraphProto& graph, const std::function<void(const onnx::NodeProto&)>& visit);

// Appends a node of the default domain, and returns `output`.
std::string AddProtoNode(onnx::GraphProto& graph, const char* op, const Strings& inputs, const Attributes& attributes,
                         std::string output);

class SourceModel {
 public:
  // The message is as SkimModelFile() gives it. The facts must outlive the model.
  SourceModel(onnx::ModelProto proto, const ValueFacts& facts);

  const onnx::ModelProto& proto() const { return *proto_; }
  const onnx::GraphProto& graph() const { return proto_->graph(); }
  const ValueFacts& facts() const { return *facts_; }
  const Strings& outputs() const { return outputs_; }
  int opset() const;

  // Never null: an undeclared op has a stand-in.
  const OpSignature& SignatureOf(const onnx::NodeProto& node) const;
  // The index of the node that computes it; -1 for an input or a constant.
  int ProducerOf(const std::string& value) const;
  // An initializer, or the tensor of a Constant; otherwise null.
  const onnx::TensorProto* ConstantOf(const std::string& value) const;
  Tensor Read(const onnx::TensorProto& constant) const;
  // Equal for equal contents.
  size_t HashOf(const onnx::TensorProto& constant) const;
  // The node's inputs that are present, then the outer values that its subgraphs use.
  const Strings& OperandsOf(int node) const { return operands_[node]; }

  Cone ConeOf(const Strings& values, const std::function<bool(const std::string&)>& stops = nullptr) const;
  // A model that computes the values from the cone's frontier. `known` has the dtypes that the facts may lack.
  SourceModel Part(const Strings& values, const Cone& cone, const Feeds& known = {}) const;
  // The model with a branch of that If node in its place.
  SourceModel WithBranch(int node, std::string_view branch) const;

  // The coarsest float type that the value's computation rounds to; float64 if there is none.
  DType PrecisionOf(const std::string& value, bool with_constants) const;
  // Whether any node, in a subgraph too, has an op of which this holds.
  bool HasOp(const std::function<bool(const OpSignature&)>& holds) const;
  // The elements of its small constants, and its attributes' numbers.
  std::set<double> Numbers() const;
  int64_t ConstantElements() const;

  // Binary ONNX with all its weights.
  std::string WholeBytes() const;

 private:
  struct Shared;
  SourceModel(onnx::ModelProto proto, const ValueFacts& facts, std::shared_ptr<Shared> shared);
  onnx::ModelProto EmptyCopy() const;

  std::shared_ptr<const onnx::ModelProto> proto_;
  const ValueFacts* facts_;
  std::shared_ptr<Shared> shared_;  // With its parts.
  Strings outputs_;
  std::unordered_map<std::string, int> producers_;
  std::unordered_map<std::string, const onnx::TensorProto*> constants_;
  std::vector<Strings> operands_;
};

}  // namespace opexpand::inline internal
