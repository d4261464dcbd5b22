#include "opexpand/formats/model_writer.h"

#include <algorithm>
#include <array>

#include "opexpand/formats/extras.h"
#include "opexpand/formats/name_table.h"
#include "opexpand/ir/error.h"
#include "opexpand/ops/op_versions.h"
#include "opexpand/opsets/canonical.h"
#include "opexpand/opsets/spelling.h"

namespace opexpand::inline internal {
namespace {

// What all the graphs of a model share.
struct Output {
  int opset;
  WriteFor purpose;
  ModelEncoder* encoder;
  std::map<std::string, int> other_opsets;
  DTypeSet dtypes;  // All that occur.
  std::vector<PendingTensor> pending;
};

// Puts what is now known into the type that the file had. An input takes the IR's names for its dims; any other value
// keeps the file's.
void UpdateType(const Abstract& type, bool is_model_input, onnx::TypeProto& proto) {
  if (type.dtype == DType::kUnknown) {
    if (proto.value_case() == onnx::TypeProto::VALUE_NOT_SET) WriteType(type, proto);
    return;
  }
  onnx::TypeProto::Tensor& tensor = *proto.mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(type.dtype));
  if (!type.shape.has_rank()) return;
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  if (shape.dim_size() != type.shape.rank()) shape.clear_dim();
  for (int axis = 0; axis < type.shape.rank(); ++axis) {
    const Dim& dim = type.shape[axis];
    auto& old = axis < shape.dim_size() ? *shape.mutable_dim(axis) : *shape.add_dim();
    const bool holds = !old.dim_param().empty() || (old.has_dim_value() && dim.MayBe(old.dim_value()));
    if (dim.is_static()) {
      old.set_dim_value(dim.min());
    } else if (!holds || (is_model_input && !(dim.formula().empty() && IsPlaceholder(old.dim_param())))) {
      old.clear_value();
      if (!dim.formula().empty()) old.set_dim_param(dim.formula());
    }
  }
}

void ShowBounds(const Abstract& type, onnx::TypeProto& proto) {
  if (!proto.tensor_type().has_shape() || !type.shape.has_rank()) return;
  auto& dims = *proto.mutable_tensor_type()->mutable_shape()->mutable_dim();
  for (int axis = 0; axis < std::min<int64_t>(dims.size(), type.shape.rank()); ++axis) {
    const Dim& dim = type.shape[axis];
    if (!dim.is_static() && dim.max() != Dim::kUnbounded) dims[axis].set_dim_param(ToString(dim));
    if (dim.min() > 0 && dim.max() == Dim::kUnbounded) dims[axis].set_dim_param(ToString(dim));
  }
}

// An older version of an op may have fewer optional outputs.
bool HasOutputSlot(const OpSignature& op, size_t index, int opset) {
  const OpHistory* history = op.standard && op.domain.empty() ? FindOpHistory(op.name) : nullptr;
  const OpVersion* version = history != nullptr ? history->At(opset) : nullptr;
  return version == nullptr || version->signature->OutputAt(index) != nullptr;
}

class GraphWriter {
 public:
  // `outer` writes the graph that holds `owner`, of which this is a subgraph.
  GraphWriter(const Graph& graph, Output& output, const GraphWriter* outer = nullptr, const Node* owner = nullptr)
      : graph_(graph),
        output_(output),
        is_main_(outer == nullptr),
        encoder_(is_main_ ? output.encoder : nullptr),
        table_(graph.values().size(), is_main_ ? nullptr : &outer->table_),
        node_table_(graph.nodes().size(), nullptr),
        names_(graph.values().size()),
        roles_(graph.values().size(), Role::kUnused) {
    for (size_t i = 0; owner != nullptr && i < graph.captures.size(); ++i) {
      names_[graph.captures[i]] = outer->names_[owner->captures.at(i)];
    }
  }

  void Write(onnx::GraphProto& proto) {
    Unpack(graph_.extras, proto);
    proto.set_name(graph_.name.empty() ? "graph" : graph_.name);
    SpellNodes();
    NameInterface();
    NameTheRest();
    for (const GraphInput& input : graph_.inputs) WriteInput(input, proto);
    for (const ValueId id : first_uses_) WriteValue(id, proto);
    for (ValueId id = 0; id < graph_.value_count(); ++id) {
      if (graph_.value(id).producer != kNoNode) WriteValue(id, proto);
    }
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      if (!IsAbsorbed(graph_.node(id))) WriteNode(id, proto);
    }
    for (size_t i = 0; i < graph_.outputs.size(); ++i) WriteOutput(graph_.outputs[i], output_names_[i], proto);
  }

 private:
  enum class Role : uint8_t {
    kUnused,
    kAbsorbed,  // Used only where the opset wants an attribute.
    kUsed,
    kInput,
    kCapture,
    kOutput,  // Written under the name of an output.
  };

  OpsetSpelling SpellOrThrow(const Call& call) const {
    OpsetSpelling spelling = Spell(call, output_.opset);
    if (spelling.obstacle.empty()) return spelling;
    if (output_.purpose == WriteFor::kRuntime) ThrowUnsupported("{}", spelling.obstacle);
    return {.attributes = call.op.attributes(), .input_count = call.inputs.size(), .obstacle = spelling.obstacle};
  }

  void SpellNodes() {
    const auto raise = [this](ValueId id, Role role) {
      if (id == kNoValue) return;
      if (role == Role::kUsed && roles_[id] < role && graph_.value(id).producer == kNoNode) first_uses_.push_back(id);
      roles_[id] = std::max(roles_[id], role);
    };
    spellings_.reserve(graph_.nodes().size());
    for (const Node& node : graph_.nodes()) {
      const OpsetSpelling& spelling = spellings_.emplace_back(
          WithContext([&] { return graph_.Describe(node); }, [&] { return SpellOrThrow(graph_.CallOf(node)); }));
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        raise(node.inputs[i], i < spelling.input_count ? Role::kUsed : Role::kAbsorbed);
      }
      for (const ValueId id : node.captures) raise(id, Role::kUsed);
    }
    for (const GraphOutput& output : graph_.outputs) raise(output.value, Role::kUsed);
    for (const GraphInput& input : graph_.inputs) raise(input.value, Role::kInput);
    for (const ValueId id : graph_.captures) raise(id, Role::kCapture);
  }

  bool IsAbsorbed(const Node& node) const {
    return node.op.name() == "Constant" && roles_[node.outputs[0]] == Role::kAbsorbed;
  }

  bool IsWritten(ValueId id) const {
    const NodeId producer = graph_.value(id).producer;
    return producer == kNoNode ? roles_[id] >= Role::kUsed : !IsAbsorbed(graph_.node(producer));
  }

  // The model's inputs and outputs must get the names that they ask for. A subgraph's are known by position.
  Name InterfaceName(Name wanted, Name fallback) {
    if (table_.Claim(wanted)) return wanted;
    if (is_main_ && !wanted.empty()) ThrowInvalid("two of the model's inputs and outputs are named '{}'", wanted);
    return table_.Fresh(wanted.empty() ? fallback : wanted);
  }

  void NameInterface() {
    for (const GraphInput& input : graph_.inputs) {
      names_[input.value] = InterfaceName(graph_.value(input.value).name, "input");
    }
    for (const GraphOutput& output : graph_.outputs) {
      const ValueId id = output.value;
      const GraphValue& value = graph_.value(id);
      const Name wanted = output.name.empty() ? value.name : output.name;
      // Old opsets have no Identity for sequences.
      const bool passes_through =
          is_main_ ? wanted == names_[id] : roles_[id] == Role::kInput && value.abstract.other_type;
      if (passes_through && !names_[id].empty()) {
        output_names_.push_back(names_[id]);
        continue;
      }
      output_names_.push_back(output.name.empty() ? table_.Fresh(wanted.empty() ? "output" : wanted)
                                                  : InterfaceName(wanted, "output"));
      if (names_[id].empty() && (is_main_ || value.producer != kNoNode)) {
        names_[id] = output_names_.back();
        roles_[id] = Role::kOutput;
      }
    }
  }

  // Names that are asked for come before those that are made up.
  void NameTheRest() {
    node_names_.resize(graph_.nodes().size());
    for (const bool emitted : {false, true}) {
      for (NodeId id = 0; id < graph_.node_count(); ++id) {
        const Node& node = graph_.node(id);
        if ((node.origin != nullptr) == emitted && node_table_.Claim(node.name)) node_names_[id] = node.name;
      }
    }
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      if (node_names_[id].empty() && !graph_.node(id).name.empty()) {
        node_names_[id] = node_table_.Fresh(graph_.node(id).name);
      }
    }
    for (ValueId id = 0; id < graph_.value_count(); ++id) {
      if (names_[id].empty() && IsWritten(id) && table_.Claim(graph_.value(id).name)) {
        names_[id] = graph_.value(id).name;
      }
    }
    for (ValueId id = 0; id < graph_.value_count(); ++id) {
      if (names_[id].empty() && IsWritten(id)) names_[id] = MadeName(graph_.value(id));
    }
  }

  Name MadeName(const GraphValue& value) {
    if (!value.name.empty()) return table_.Fresh(value.name);
    if (value.producer == kNoNode) return table_.Numbered("constant");
    return node_names_[value.producer].empty() ? table_.Numbered(graph_.node(value.producer).op.signature().type())
                                               : table_.Fresh(node_names_[value.producer]);
  }

  void WriteTensor(const Tensor& tensor, onnx::TensorProto& proto) {
    // Runtimes read shapes and axes only from the model file itself.
    constexpr size_t kLarge = 1024;
    constexpr size_t kLongestList = size_t{1} << 20;
    const bool may_be_sizes = kIndexTypes.contains(tensor.dtype()) && tensor.rank() == 1;
    output_.dtypes = output_.dtypes | DTypeSet{tensor.dtype()};
    if (tensor.bytes().size() < (may_be_sizes ? kLongestList : kLarge) || tensor.dtype() == DType::kString) {
      return WriteTensorProto(tensor, proto);
    }
    WriteTensorHeader(tensor, proto);
    output_.pending.push_back({&proto, tensor});
  }

  onnx::TensorProto& WriteInitializer(Name name, const Tensor& tensor, onnx::GraphProto& graph) {
    onnx::TensorProto& proto = *graph.add_initializer();
    proto.set_name(name);
    WriteTensor(tensor, proto);
    return proto;
  }

  void WriteInfo(Name name, const Abstract& type, const Opaque& extras, bool is_model_input,
                 onnx::ValueInfoProto& info) const {
    Unpack(extras, info);
    info.set_name(name);
    if (type.dtype == DType::kUnknown && !type.other_type) return;
    UpdateType(type, is_model_input, *info.mutable_type());
    if (output_.purpose == WriteFor::kDisplay) ShowBounds(type, *info.mutable_type());
  }

  // What was inferred or, failing that, declared.
  static const Abstract& TypeOf(const GraphValue& value) {
    const bool unknown = value.abstract.dtype == DType::kUnknown && !value.abstract.other_type;
    return unknown && value.declared ? *value.declared : value.abstract;
  }

  void WriteInput(const GraphInput& input, onnx::GraphProto& graph) {
    const GraphValue& value = graph_.value(input.value);
    output_.dtypes = output_.dtypes | DTypeSet{TypeOf(value).dtype};
    WriteInfo(names_[input.value], TypeOf(value), value.extras, is_main_, *graph.add_input());
    if (input.default_value) WriteInitializer(names_[input.value], input.default_value, graph);
  }

  void WriteValue(ValueId id, onnx::GraphProto& graph) {
    const GraphValue& value = graph_.value(id);
    if (!IsWritten(id)) return;
    const Abstract& type = TypeOf(value);
    output_.dtypes = output_.dtypes | DTypeSet{type.dtype};
    if (roles_[id] == Role::kInput || roles_[id] == Role::kCapture) return;
    if (value.producer == kNoNode) {
      if (!value.abstract.constant) ThrowInvalid("nothing produces the value '{}'", names_[id]);
      RestoreExtras(value.extras, WriteInitializer(names_[id], value.abstract.constant, graph));
    } else if (roles_[id] != Role::kOutput && (type.dtype != DType::kUnknown || type.other_type)) {
      WriteInfo(names_[id], type, value.extras, false, encoder_ != nullptr ? spare_info_ : *graph.add_value_info());
      if (encoder_ == nullptr) return;
      encoder_->AddValueInfo(spare_info_);
      spare_info_.Clear();
    }
  }

  onnx::NodeProto& AddNodeMessage(onnx::GraphProto& graph) {
    if (encoder_ != nullptr) encoder_->ReserveNode();
    return *graph.add_node();
  }

  void WriteNode(NodeId id, onnx::GraphProto& graph) {
    const auto may_be_pending = [](const Attributes::Entry& entry) {
      return entry.second.kind() == AttributeKind::kTensor || entry.second.kind() == AttributeKind::kGraph;
    };
    if (encoder_ == nullptr || std::ranges::any_of(spellings_[id].attributes, may_be_pending)) {
      return FillNode(id, AddNodeMessage(graph), graph);
    }
    FillNode(id, spare_node_, graph);
    encoder_->AddNode(spare_node_);
    spare_node_.Clear();
  }

  void FillNode(NodeId id, onnx::NodeProto& proto, onnx::GraphProto& graph) {
    const Node& node = graph_.node(id);
    const OpsetSpelling& spelling = spellings_[id];
    const OpSignature& signature = node.op.signature();
    Unpack(node.extras, proto);
    Repeated<onnx::AttributeProto> described;
    if (proto.attribute_size() > 0) described.Swap(proto.mutable_attribute());
    if (!node_names_[id].empty()) proto.set_name(node_names_[id]);
    proto.set_op_type(signature.type());
    const bool is_canonical = !spelling.obstacle.empty() && output_.purpose == WriteFor::kSnapshot;
    if (const std::string_view domain = is_canonical ? kCanonicalDomain : signature.domain; !domain.empty()) {
      proto.set_domain(domain);
      output_.other_opsets.try_emplace(std::string(domain), 1);
    }
    const auto name_of = [this](ValueId value) { return value == kNoValue ? Name("") : names_[value]; };
    for (size_t i = 0; i < spelling.input_count; ++i) proto.add_input(name_of(node.inputs[i]));
    for (const auto& [index, tensor] : spelling.constants) {
      while (proto.input_size() <= index) proto.add_input();
      proto.set_input(static_cast<int>(index), WriteInitializer(table_.Numbered("empty"), tensor, graph).name());
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != kNoValue || HasOutputSlot(signature, i, output_.opset)) {
        proto.add_output(name_of(node.outputs[i]));
      }
    }
    for (const auto& [name, attribute] : spelling.attributes) {
      onnx::AttributeProto& written = *proto.add_attribute();
      if (const auto* tensor = attribute.As<Tensor>()) {
        written.set_name(name);
        written.set_type(onnx::AttributeProto::TENSOR);
        WriteTensor(*tensor, *written.mutable_t());
        continue;
      }
      WriteAttribute(name, attribute, written);
      if (const auto* subgraph = attribute.As<Subgraph>()) {
        WithContext([&] { return graph_.Describe(node); },
                    [&] { GraphWriter(**subgraph, output_, this, &node).Write(*written.mutable_g()); });
      }
    }
    for (const onnx::AttributeProto& each : described) {
      const auto written = std::ranges::find(*proto.mutable_attribute(), each.name(), &onnx::AttributeProto::name);
      if (written != proto.mutable_attribute()->end()) written->set_doc_string(each.doc_string());
    }
    if (node.origin) RecordOrigin(*node.origin, proto);
  }

  void WriteOutput(const GraphOutput& output, Name name, onnx::GraphProto& graph) {
    const Abstract& inferred = TypeOf(graph_.value(output.value));
    Abstract type = inferred.dtype == DType::kUnknown && !inferred.other_type ? output.declared : inferred.type();
    // The declared type has the sizes of the dims that were fixed since the file was read.
    if (!type.shape.has_rank()) type.shape = output.declared.shape;
    WriteInfo(name, type, output.extras, false, *graph.add_output());
    if (name == names_[output.value]) return;
    const Operation identity(FindOpHistory("Identity")->newest().signature);
    WithContext([&] { return Format("output '{}'", name); }, [&] { SpellOrThrow({identity, {&type}, {}, {&type}}); });
    onnx::NodeProto& node = AddNodeMessage(graph);
    node.set_op_type("Identity");
    node.add_input(names_[output.value]);
    node.add_output(name);
  }

  const Graph& graph_;
  Output& output_;
  bool is_main_;
  ModelEncoder* encoder_;
  NameTable table_;
  NameTable node_table_;
  ValueIds first_uses_;      // Values with no producer, in an order that survives reading the file back.
  std::vector<Name> names_;  // By value; empty until chosen.
  std::vector<Role> roles_;
  std::vector<Name> node_names_;
  std::vector<Name> output_names_;
  std::vector<OpsetSpelling> spellings_;
  // Reused on the way to the encoder.
  onnx::NodeProto spare_node_;
  onnx::ValueInfoProto spare_info_;
};

// The one that came with the opset, or with the newest of the element types.
int64_t IrVersion(const Output& output) {
  struct Release {
    int ir_version;
    int opset;
    DTypeSet dtypes;
  };
  constexpr auto kReleases = std::to_array<Release>({
      {14, 28, {DType::kFloat6E2M3, DType::kFloat6E3M2}},
      {13, 25, {DType::kInt2, DType::kUInt2}},
      {12, 24, {DType::kFloat8E8M0}},
      {11, 23, {DType::kFloat4E2M1}},
      {10, 21, {DType::kInt4, DType::kUInt4}},
      {9, 19, {DType::kFloat8E4M3FN, DType::kFloat8E4M3FNUZ, DType::kFloat8E5M2, DType::kFloat8E5M2FNUZ}},
      {8, 15, {}},
      {7, 12, {}},
  });
  for (const Release& release : kReleases) {
    if (output.opset >= release.opset || !(output.dtypes & release.dtypes).empty()) return release.ir_version;
  }
  return 6;
}

}  // namespace

std::vector<PendingTensor> ModelToProto(const Model& model, WriteFor purpose, onnx::ModelProto& proto,
                                        ModelEncoder* encoder) {
  if (model.opset > kNewestOpset) {
    ThrowInvalid("opset {} is newer than opexpand's newest, {}", model.opset, kNewestOpset);
  }
  Output output{.opset = std::max(model.opset, kOldestOpset),
                .purpose = purpose,
                .encoder = encoder,
                .other_opsets = model.other_opsets};
  Unpack(model.extras, proto);
  RecordBounds(model.bounds, proto);
  GraphWriter(model.graph, output).Write(*proto.mutable_graph());
  proto.set_ir_version(IrVersion(output));
  output.other_opsets[""] = output.opset;
  for (const auto& [domain, version] : output.other_opsets) {
    onnx::OperatorSetIdProto& import = *proto.add_opset_import();
    import.set_domain(domain);
    import.set_version(version);
  }
  return std::move(output.pending);
}

}  // namespace opexpand::inline internal
