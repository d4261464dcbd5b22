#include "opexpand/verify/source_model.h"

#include <cmath>
#include <unordered_set>

#include "opexpand/formats/file.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

void AddOuterNames(const onnx::NodeProto& node, Strings& names) {
  for (const std::string& input : node.input()) {
    if (!input.empty()) names.push_back(input);
  }
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const onnx::GraphProto& body = attribute.g();
    std::unordered_set<std::string> known;
    Strings used;
    for (const auto& input : body.input()) known.insert(input.name());
    for (const auto& constant : body.initializer()) known.insert(constant.name());
    for (const auto& constant : body.sparse_initializer()) known.insert(constant.values().name());
    for (const onnx::NodeProto& inner : body.node()) {
      known.insert(inner.output().begin(), inner.output().end());
      AddOuterNames(inner, used);
    }
    for (const auto& output : body.output()) used.push_back(output.name());
    for (std::string& name : used) {
      if (known.insert(name).second) names.push_back(std::move(name));
    }
  }
}

const onnx::TensorProto* TensorOfConstant(const onnx::NodeProto& node) {
  const bool is_constant =
      OpName(node.domain(), node.op_type()) == "Constant" && node.attribute_size() == 1 && node.output_size() == 1;
  return is_constant && node.attribute(0).has_t() ? &node.attribute(0).t() : nullptr;
}

void ForEachTensor(const onnx::GraphProto& graph, const std::function<void(const onnx::TensorProto&)>& visit) {
  for (const onnx::TensorProto& constant : graph.initializer()) visit(constant);
  for (const onnx::NodeProto& node : graph.node()) {
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_t()) visit(attribute.t());
      if (attribute.has_g()) ForEachTensor(attribute.g(), visit);
    }
  }
}

int64_t ElementsOf(const onnx::TensorProto& tensor) {
  return ElementCount(Ints(tensor.dims().begin(), tensor.dims().end()));
}

}  // namespace

DType Coarser(DType a, DType b) {
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
    if (a == dtype || b == dtype) return dtype;
  }
  return DType::kFloat64;
}

void ForEachProto(const onnx::GraphProto& graph, const std::function<void(const onnx::NodeProto&)>& visit) {
  for (const onnx::NodeProto& node : graph.node()) {
    visit(node);
    for (const onnx::AttributeProto& attribute : node.attribute()) ForEachProto(attribute.g(), visit);
  }
}

struct SourceModel::Shared {
  std::unordered_map<std::string, std::shared_ptr<const OpSignature>> signatures;
  std::unordered_map<std::string, size_t> hashes;  // By the message of a tensor with external data.
};

std::string AddProtoNode(onnx::GraphProto& graph, const char* op, const Strings& inputs, const Attributes& attributes,
                         std::string output) {
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(op);
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  node.add_output(output);
  for (const auto& [name, attribute] : attributes) WriteAttribute(name, attribute, *node.add_attribute());
  return output;
}

SourceModel::SourceModel(onnx::ModelProto proto, const ValueFacts& facts)
    : SourceModel(std::move(proto), facts, std::make_shared<Shared>()) {}

SourceModel::SourceModel(onnx::ModelProto proto, const ValueFacts& facts, std::shared_ptr<Shared> shared)
    : proto_(std::make_shared<const onnx::ModelProto>(std::move(proto))), facts_(&facts), shared_(std::move(shared)) {
  for (const auto& output : graph().output()) outputs_.push_back(output.name());
  for (const onnx::TensorProto& constant : graph().initializer()) constants_[constant.name()] = &constant;
  for (const onnx::NodeProto& node : graph().node()) {
    if (const onnx::TensorProto* tensor = TensorOfConstant(node)) constants_[node.output(0)] = tensor;
    for (const std::string& output : node.output()) {
      if (!output.empty() && !constants_.contains(output)) producers_[output] = static_cast<int>(operands_.size());
    }
    AddOuterNames(node, operands_.emplace_back());
  }
}

int SourceModel::opset() const {
  for (const auto& import : proto_->opset_import()) {
    if (PlainDomain(import.domain()).empty()) return static_cast<int>(import.version());
  }
  return 0;
}

const OpSignature& SourceModel::SignatureOf(const onnx::NodeProto& node) const {
  const std::string name = OpName(node.domain(), node.op_type());
  std::shared_ptr<const OpSignature>& signature = shared_->signatures[name];
  if (!signature) signature = facts_->ops().Find(name);
  if (!signature) signature = OpSignature::Undeclared(PlainDomain(node.domain()), node.op_type());
  return *signature;
}

int SourceModel::ProducerOf(const std::string& value) const {
  const auto found = producers_.find(value);
  return found == producers_.end() ? -1 : found->second;
}

const onnx::TensorProto* SourceModel::ConstantOf(const std::string& value) const {
  const auto found = constants_.find(value);
  return found == constants_.end() ? nullptr : found->second;
}

// Each has a mapping of its own, so that no weights stay in memory.
Tensor SourceModel::Read(const onnx::TensorProto& constant) const { return TensorReader("/model").Read(constant); }

size_t SourceModel::HashOf(const onnx::TensorProto& constant) const {
  const auto hash = [&] {
    const Tensor tensor = Read(constant);
    return std::hash<std::string_view>()({tensor.data<char>(), tensor.bytes().size()}) ^
           std::hash<std::string>()(Format("{}[{}]", tensor.dtype(), Join(tensor.sizes())));
  };
  if (constant.external_data().empty()) return hash();
  const auto [entry, added] = shared_->hashes.try_emplace(constant.SerializeAsString());
  return added ? entry->second = hash() : entry->second;
}

Cone SourceModel::ConeOf(const Strings& values, const std::function<bool(const std::string&)>& stops) const {
  Cone cone;
  std::unordered_set<int> entered;
  std::unordered_set<std::string_view> met;
  const std::unordered_set<std::string_view> ends(values.begin(), values.end());
  std::vector<std::pair<int, size_t>> path;  // A node, and how many of its operands have been met.
  const auto meet = [&](const std::string& name, bool is_end, bool reads_contents) {
    const int producer = ProducerOf(name);
    if (producer >= 0 && (is_end || !stops || !stops(name))) {
      if (entered.insert(producer).second) path.emplace_back(producer, 0);
    } else if (ConstantOf(name) == nullptr) {
      if (met.insert(name).second) cone.frontier.push_back(name);
      if (reads_contents) cone.read_contents.insert(name);
    }
  };
  for (const std::string& value : values) {
    meet(value, true, true);
    while (!path.empty()) {
      const auto [node, done] = path.back();
      if (done == operands_[node].size()) {
        cone.nodes.push_back(node);
        path.pop_back();
        continue;
      }
      ++path.back().second;
      const std::string& operand = operands_[node][done];
      meet(operand, ends.contains(operand), !SignatureOf(graph().node(node)).traits.contains(OpTrait::kReadsOnlyShape));
    }
  }
  return cone;
}

onnx::ModelProto SourceModel::EmptyCopy() const {
  constexpr int64_t kFirstWithPlainInitializers = 4;
  onnx::ModelProto model;
  model.set_ir_version(std::max(proto_->ir_version(), kFirstWithPlainInitializers));
  *model.mutable_opset_import() = proto_->opset_import();
  *model.mutable_functions() = proto_->functions();
  model.mutable_graph()->set_name("part");
  return model;
}

SourceModel SourceModel::Part(const Strings& values, const Cone& cone, const Feeds& known) const {
  onnx::ModelProto model = EmptyCopy();
  onnx::GraphProto& part = *model.mutable_graph();
  std::unordered_set<std::string> given(cone.frontier.begin(), cone.frontier.end());
  const auto supply = [&](const std::string& name) {
    const onnx::TensorProto* constant = ConstantOf(name);
    if (constant != nullptr && given.insert(name).second) (*part.add_initializer() = *constant).set_name(name);
  };
  for (const int index : cone.nodes) {
    for (const std::string& operand : operands_[index]) supply(operand);
    onnx::NodeProto& node = *part.add_node() = graph().node(index);
    // A node may be needed for one output, while another comes from outside.
    for (std::string& output : *node.mutable_output()) {
      if (given.contains(output)) output += "/unused";
    }
  }
  for (const std::string& name : cone.frontier) {
    const auto sparse = std::ranges::find_if(graph().sparse_initializer(),
                                             [&](const auto& each) { return each.values().name() == name; });
    if (sparse != graph().sparse_initializer().end()) {
      *part.add_sparse_initializer() = *sparse;
      continue;
    }
    const DType dtype = facts()[name].type.dtype;
    onnx::ValueInfoProto& input = *part.add_input();
    input.set_name(name);
    WriteType({.dtype = dtype == DType::kUnknown && known.contains(name) ? known.at(name).dtype() : dtype},
              *input.mutable_type());
  }
  for (const std::string& name : values) {
    supply(name);
    part.add_output()->set_name(name);
  }
  return {std::move(model), *facts_, shared_};
}

SourceModel SourceModel::WithBranch(int node, std::string_view branch) const {
  onnx::ModelProto model = *proto_;
  onnx::GraphProto& flat = *model.mutable_graph();
  flat.clear_node();
  for (int index = 0; index < graph().node_size(); ++index) {
    const onnx::NodeProto& each = graph().node(index);
    if (index != node) {
      *flat.add_node() = each;
      continue;
    }
    const onnx::GraphProto& body = std::ranges::find(each.attribute(), branch, &onnx::AttributeProto::name)->g();
    flat.mutable_node()->MergeFrom(body.node());
    flat.mutable_initializer()->MergeFrom(body.initializer());
    flat.mutable_sparse_initializer()->MergeFrom(body.sparse_initializer());
    for (int i = 0; i < std::min(body.output_size(), each.output_size()); ++i) {
      if (each.output(i).empty() || each.output(i) == body.output(i).name()) continue;
      onnx::NodeProto& identity = *flat.add_node();
      identity.set_op_type("Identity");
      identity.add_input(body.output(i).name());
      identity.add_output(each.output(i));
    }
  }
  for (onnx::NodeProto& each : *flat.mutable_node()) each.clear_name();  // Those of two graphs may clash.
  return {std::move(model), *facts_, shared_};
}

DType SourceModel::PrecisionOf(const std::string& value, bool with_constants) const {
  DType precision = DType::kFloat64;
  const auto add_results = [&](const onnx::NodeProto& node) {
    const OpTraits& traits = SignatureOf(node).traits;
    if (traits.contains(OpTrait::kMovesData) || traits.contains(OpTrait::kSelects) ||
        TensorOfConstant(node) != nullptr) {
      return;
    }
    for (const std::string& output : node.output()) precision = Coarser(precision, facts()[output].type.dtype);
  };
  for (const int index : ConeOf({value}).nodes) {
    add_results(graph().node(index));
    for (const onnx::AttributeProto& attribute : graph().node(index).attribute()) {
      ForEachProto(attribute.g(), add_results);
    }
    for (const std::string& operand : operands_[index]) {
      if (with_constants && ConstantOf(operand) != nullptr) {
        precision = Coarser(precision, DTypeFromNumber(ConstantOf(operand)->data_type()));
      }
    }
  }
  return Coarser(precision, facts()[value].type.dtype);
}

bool SourceModel::HasOp(const std::function<bool(const OpSignature&)>& holds) const {
  bool found = false;
  ForEachProto(graph(), [&](const onnx::NodeProto& node) { found = found || holds(SignatureOf(node)); });
  return found;
}

std::set<double> SourceModel::Numbers() const {
  constexpr int64_t kFewElements = 8;
  std::set<double> numbers;
  const auto add = [&](double number) {
    if (std::isfinite(number)) numbers.insert(number);
  };
  ForEachTensor(graph(), [&](const onnx::TensorProto& constant) {
    if (ElementsOf(constant) > kFewElements || !IsCompute(DTypeFromNumber(constant.data_type()))) return;
    std::ranges::for_each(Read(constant).ToDoubles(), add);
  });
  ForEachProto(graph(), [&](const onnx::NodeProto& node) {
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_f()) add(attribute.f());
      if (attribute.has_i()) add(static_cast<double>(attribute.i()));
      for (const int64_t each : attribute.ints()) add(static_cast<double>(each));
    }
  });
  return numbers;
}

int64_t SourceModel::ConstantElements() const {
  int64_t elements = 0;
  ForEachTensor(graph(), [&](const onnx::TensorProto& constant) { elements += ElementsOf(constant); });
  return elements;
}

std::string SourceModel::WholeBytes() const {
  onnx::ModelProto model = *proto_;
  ForEachTensor(model.graph(), [&](const onnx::TensorProto& constant) {
    if (constant.external_data().empty()) return;
    const Tensor tensor = Read(constant);
    auto& inlined = const_cast<onnx::TensorProto&>(constant);
    inlined.clear_external_data();
    inlined.clear_data_location();
    WriteTensorProto(tensor, inlined);
  });
  if (model.ByteSizeLong() > kLargestMessage) ThrowUnsupported("it has more than 2 GiB of weights");
  for (onnx::ValueInfoProto& output : *model.mutable_graph()->mutable_output()) {
    if (!output.has_type()) WriteType({.dtype = facts()[output.name()].type.dtype}, *output.mutable_type());
  }
  return model.SerializeAsString();
}

}  // namespace opexpand::inline internal
