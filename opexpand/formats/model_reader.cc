#include "opexpand/formats/model_reader.h"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include <boost/unordered/unordered_flat_map.hpp>

#include "opexpand/formats/extras.h"
#include "opexpand/formats/local_functions.h"
#include "opexpand/formats/node_checks.h"
#include "opexpand/formats/tensor_reader.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/limits.h"
#include "opexpand/ir/order.h"
#include "opexpand/opsets/canonical.h"

namespace opexpand::inline internal {
namespace {

using onnx::AttributeProto;
using onnx::NodeProto;
using Opsets = std::map<std::string, int, std::less<>>;
using Names = boost::unordered_flat_map<std::string_view, ValueId, std::hash<std::string_view>>;

// What the nodes of the main graph, or of one call of a function, have in common.
struct Frame {
  Opsets opsets;
  std::string prefix;  // Of the names of nodes and values.
  std::map<std::string_view, const AttributeProto*> attributes;
};

// The outer values that the subgraphs of one node use.
struct Captures {
  ValueIds values;
  std::unordered_map<ValueId, size_t> positions;
};

// The names that a graph, or a function inlined into it, defines.
struct Scope {
  Graph& graph;
  const Frame& frame;
  int depth = 0;                 // Of the graph among subgraphs.
  const Scope* outer = nullptr;  // Null for the main graph and for a function.
  Captures* captures = nullptr;
  Names names;

  // Nullopt if nothing has the name; kNoValue for an input that a function's caller left out.
  std::optional<ValueId> Find(std::string_view name) const {
    if (const auto found = names.find(name); found != names.end()) return found->second;
    const std::optional<ValueId> value = outer != nullptr ? outer->Find(name) : std::nullopt;
    if (!value || *value == kNoValue) return value;
    const auto [entry, added] = captures->positions.try_emplace(*value, captures->values.size());
    if (added) captures->values.push_back(*value);
    AddCaptures(graph, *captures, outer->graph);
    return graph.captures[entry->second];
  }

  void Define(std::string_view name, ValueId value) {
    if (name.empty()) ThrowInvalid("a value has no name");
    if (!names.try_emplace(name, value).second) ThrowInvalid("the name '{}' is defined twice", name);
  }

  static void AddCaptures(Graph& inner, const Captures& all, const Graph& enclosing) {
    while (inner.captures.size() < all.values.size()) {
      inner.captures.push_back(inner.AddValue({.name = enclosing.value(all.values[inner.captures.size()]).name}));
    }
  }
};

Opsets ReadOpsets(const Repeated<onnx::OperatorSetIdProto>& imports) {
  Opsets opsets;
  for (const auto& import : imports) {
    const std::string domain(PlainDomain(import.domain()));
    if (import.version() < (domain.empty() ? 1 : 0) || import.version() > std::numeric_limits<int>::max()) {
      ThrowInvalid("domain '{}' is imported with version {}", domain, import.version());
    }
    if (domain.empty() && import.version() > kNewestOpset) {
      ThrowUnsupported(
          "opset {} is newer than opexpand's newest, {}; export the model with an older one, or update opexpand",
          import.version(), kNewestOpset);
    }
    opsets[domain] = std::max(opsets[domain], static_cast<int>(import.version()));
  }
  return opsets;
}

// Null for an op that ONNX does not define.
const OpVersion* VersionOf(const std::string& name, const NodeProto& node, const Opsets& opsets) {
  const OpHistory* history = FindOpHistory(name);
  if (history == nullptr) return nullptr;
  const auto opset = opsets.find(PlainDomain(node.domain()));
  if (opset == opsets.end()) ThrowInvalid("no opset of domain '{}' is imported", node.domain());
  if (const OpVersion* version = history->At(opset->second)) return version;
  // ONNX Runtime had these in the default domain before ONNX did.
  if (name == "LayerNormalization" || name == "ThresholdedRelu") return &history->versions.back();
  ThrowInvalid("is not in opset {}; it came with {}", opset->second, history->versions.back().since);
}

class Reader {
 public:
  Reader(const onnx::ModelProto& model, const OpRegistry& ops, TensorReader tensors)
      : ops_(ops),
        functions_(model),
        tensors_(std::move(tensors)),
        inputs_have_defaults_(model.ir_version() >= 4 || model.ir_version() == 0) {}

  Graph ReadMainGraph(const onnx::GraphProto& proto, const Frame& frame) {
    for (const auto& input : proto.input()) {
      for (const auto& dim : input.type().tensor_type().shape().dim()) {
        if (!IsPlaceholder(dim.dim_param())) input_dims_.insert(dim.dim_param());
      }
    }
    Graph graph;
    Scope scope{graph, frame};
    ReadGraph(proto, scope);
    return SortTopologically(std::move(graph));
  }

  const Opsets& function_opsets() const { return function_opsets_; }
  bool has_external_data() const { return tensors_.has_external_data(); }

 private:
  void ReadGraph(const onnx::GraphProto& proto, Scope& scope) {
    Graph& graph = scope.graph;
    graph.name = proto.name();
    graph.extras = ExtrasOf(proto);
    scope.names.reserve(proto.node_size() + proto.initializer_size());
    ReadInitializers(proto, scope);
    for (const auto& input : proto.input()) {
      WithContext([&] { return Format("input '{}'", input.name()); }, [&] { ReadInput(input, scope); });
    }
    DefineOutputs(proto.node(), {}, scope);
    ReadValueInfo(proto.value_info(), scope);
    ReadNodes(proto.node(), scope);
    for (const auto& output : proto.output()) {
      WithContext([&] { return Format("output '{}'", output.name()); }, [&] { ReadOutput(output, scope); });
    }
  }

  void ReadInitializers(const onnx::GraphProto& proto, Scope& scope) {
    const auto add = [&](const onnx::TensorProto& named, const auto& read) {
      const Tensor tensor = WithContext([&] { return Format("initializer '{}'", named.name()); }, read);
      const ValueId id = scope.graph.AddConstant(tensor, scope.frame.prefix + named.name());
      scope.graph.value(id).extras = ExtrasOf(named);
      scope.Define(named.name(), id);
    };
    for (const auto& dense : proto.initializer()) add(dense, [&] { return TensorOf(dense); });
    for (const auto& sparse : proto.sparse_initializer()) {
      add(sparse.values(), [&] { return tensors_.Densify(sparse); });
    }
  }

  void ReadInput(const onnx::ValueInfoProto& input, Scope& scope) {
    Graph& graph = scope.graph;
    const auto initializer = scope.names.find(input.name());
    const bool has_default = initializer != scope.names.end() && graph.value(initializer->second).abstract.constant;
    if (has_default && !inputs_have_defaults_) return;
    if (has_default && scope.depth > 0) ThrowInvalid("is also an initializer, which ONNX forbids in a subgraph");
    const ValueId id = has_default ? initializer->second : graph.AddValue({.name = scope.frame.prefix + input.name()});
    if (!has_default) scope.Define(input.name(), id);
    GraphValue& value = graph.value(id);
    graph.inputs.push_back({.value = id, .default_value = value.abstract.constant});
    Abstract type = TypeOf(input);
    if (has_default) {
      if (type.dtype == DType::kUnknown) type = value.abstract.type();
      if (type.dtype != value.abstract.dtype || !Both(type.shape, value.abstract.shape)) {
        ThrowInvalid("is {}, but its initializer is {}", type, value.abstract);
      }
    }
    if (scope.depth == 0 && type.dtype == DType::kUnknown && !type.other_type) ThrowInvalid("has no type");
    const auto labelled = [](const std::string& name) { return Dim::Symbol(name); };
    const bool has_labels = scope.depth == 0 && input.type().tensor_type().elem_type() != 0;
    value.declared = std::make_shared<const Abstract>(has_labels ? ReadType(input.type(), labelled) : type);
    value.abstract = std::move(type);
    value.extras = Pack(input);
  }

  void ReadOutput(const onnx::ValueInfoProto& output, const Scope& scope) {
    const ValueId id = scope.Find(output.name()).value_or(kNoValue);
    if (id == kNoValue) ThrowInvalid("nothing produces it");
    const Abstract type = TypeOf(output);
    scope.graph.outputs.push_back({id, scope.frame.prefix + output.name(), type, Pack(output)});
    GraphValue& value = scope.graph.value(id);
    if (value.producer != kNoNode && (!value.declared || type.shape.has_rank() || type.other_type)) {
      value.declared = std::make_shared<const Abstract>(type);
    }
  }

  void ReadValueInfo(const Repeated<onnx::ValueInfoProto>& infos, const Scope& scope) {
    for (const auto& info : infos) {
      const auto found = scope.names.find(info.name());
      if (found == scope.names.end() || found->second == kNoValue) continue;
      GraphValue& value = scope.graph.value(found->second);
      if (value.declared || value.abstract.constant) continue;
      value.declared = std::make_shared<const Abstract>(
          WithContext([&] { return Format("value '{}'", info.name()); }, [&] { return TypeOf(info); }));
      value.extras = ExtrasOf(info);
    }
  }

  // All outputs come first, so that nodes may be in any order. Those in `given` have their values already.
  static void DefineOutputs(const Repeated<NodeProto>& nodes, const Names& given, Scope& scope) {
    for (const NodeProto& node : nodes) {
      for (const std::string& name : node.output()) {
        if (name.empty()) continue;
        const auto found = given.find(name);
        const ValueId id =
            found != given.end() ? found->second : scope.graph.AddValue({.name = scope.frame.prefix + name});
        WithContext([&] { return Describe(node); }, [&] { scope.Define(name, id); });
      }
    }
  }

  void ReadNodes(const Repeated<NodeProto>& nodes, const Scope& scope) {
    for (const NodeProto& node : nodes) WithContext([&] { return Describe(node); }, [&] { ReadNode(node, scope); });
  }

  static ValueIds Resolve(const Repeated<std::string>& names, const Scope& scope) {
    ValueIds values;
    values.reserve(names.size());
    for (const std::string& name : names) {
      const std::optional<ValueId> value = name.empty() ? kNoValue : scope.Find(name);
      if (!value) ThrowInvalid("nothing produces its input '{}'", name);
      values.push_back(*value);
    }
    return values;
  }

  void ReadNode(const NodeProto& proto, const Scope& scope) {
    if (proto.op_type().empty()) ThrowInvalid("has no op type");
    Node node{.inputs = Resolve(proto.input(), scope), .outputs = Resolve(proto.output(), scope)};
    if (const onnx::FunctionProto* function = functions_.Find(proto)) return Inline(*function, proto, node, scope);
    if (!proto.name().empty()) node.name = scope.frame.prefix + proto.name();
    node.origin = OriginOf(proto, last_origin_);
    node.extras = ExtrasOf(proto);
    last_origin_ = node.origin;
    const bool is_canonical = proto.domain() == kCanonicalDomain;
    const std::string name = OpName(is_canonical ? "" : proto.domain(), proto.op_type());
    Attributes attributes = ReadAttributes(proto, name == "Constant", scope, node.captures);

    const OpVersion* version = is_canonical ? nullptr : VersionOf(name, proto, scope.frame.opsets);
    node.op = {version != nullptr ? version->signature : SignatureOf(name, proto), std::move(attributes)};
    StandInForLaterForm(node);
    CheckArityAndAttributes(scope.graph.CallOf(node));
    CheckFlags(node.op);
    // LabelEncoder 1 has attributes of its own, and a rewrite leaves the opsets of other domains alone.
    if (version == nullptr || (version->since == 1 && name == "ai.onnx.ml.LabelEncoder")) {
      scope.graph.AddNode(std::move(node));
      return;
    }
    CheckVariadic(version->signature->inputs, node.inputs, "input");
    CheckVariadic(version->signature->outputs, node.outputs, "output");
    node.op = {ops_.Get(name), std::move(node.op.attributes())};
    AddCanonical(std::move(node), *version, ops_, scope.graph);
  }

  std::shared_ptr<const OpSignature> SignatureOf(const std::string& name, const NodeProto& proto) {
    auto& signature = other_signatures_[name];
    if (!signature) signature = ops_.Find(name);
    if (!signature) signature = OpSignature::Undeclared(PlainDomain(proto.domain()), proto.op_type());
    return signature;
  }

  // Follows a reference to an attribute of the enclosing function. Null if its caller gave none.
  static const AttributeProto* Bound(const AttributeProto& attribute, const Frame& frame) {
    if (attribute.ref_attr_name().empty()) return &attribute;
    if (frame.prefix.empty()) ThrowInvalid("attribute '{}' is a reference outside a function", attribute.name());
    const auto found = frame.attributes.find(attribute.ref_attr_name());
    if (found == frame.attributes.end()) return nullptr;
    if (found->second->has_g()) ThrowUnsupported("attribute '{}' is a graph passed to a function", attribute.name());
    return found->second;
  }

  // Each inlined node gets a copy of the attributes that it refers to. Tensors are shared.
  void CountPassed(const AttributeProto& attribute) {
    constexpr size_t kMostBytes = size_t{1} << 26;
    if (attribute.type() != AttributeProto::TENSOR) passed_bytes_ += attribute.ByteSizeLong();
    if (passed_bytes_ > kMostBytes) {
      ThrowInvalid("the attributes that functions pass to their nodes exceed the limit of {} bytes", kMostBytes);
    }
  }

  Attributes ReadAttributes(const NodeProto& node, bool is_constant, const Scope& scope, ValueIds& captured) {
    constexpr int kMostAttributes = 1024;
    if (node.attribute_size() > kMostAttributes) ThrowInvalid("has more than {} attributes", kMostAttributes);
    Attributes attributes;
    Captures captures;
    std::vector<std::shared_ptr<Graph>> subgraphs;
    const auto read = [&](const AttributeProto& proto) -> Attribute {
      if (proto.type() == AttributeProto::TENSOR) return TensorOf(proto.t());
      if (is_constant && (proto.has_sparse_tensor() || proto.type() == AttributeProto::SPARSE_TENSOR)) {
        return tensors_.Densify(proto.sparse_tensor());
      }
      if (is_constant && (proto.has_s() || proto.type() == AttributeProto::STRINGS)) return StringTensor(proto);
      if (proto.type() != AttributeProto::GRAPH) return ReadPlainAttribute(proto);
      if (scope.depth >= limits::kSubgraphDepth) {
        ThrowInvalid("subgraphs nest deeper than the limit of {}", limits::kSubgraphDepth);
      }
      Scope inner{*subgraphs.emplace_back(std::make_shared<Graph>()), scope.frame, scope.depth + 1, &scope, &captures};
      ReadGraph(proto.g(), inner);
      return Subgraph(subgraphs.back());
    };
    for (const AttributeProto& given : node.attribute()) {
      const AttributeProto* proto = Bound(given, scope.frame);
      if (proto == nullptr) continue;
      if (proto != &given) CountPassed(*proto);
      Attribute value =
          WithContext([&] { return Format("attribute '{}'", given.name()); }, [&] { return read(*proto); });
      const std::string name = is_constant && value.kind() == AttributeKind::kTensor ? "value" : given.name();
      if (attributes.Find(name) != nullptr) ThrowInvalid("has attribute '{}' twice", name);
      attributes.Set(name, std::move(value));
    }
    for (const auto& subgraph : subgraphs) {
      Scope::AddCaptures(*subgraph, captures, scope.graph);
      *subgraph = SortTopologically(std::move(*subgraph));
    }
    captured = std::move(captures.values);
    return attributes;
  }

  Frame FrameOf(const onnx::FunctionProto& function, const NodeProto& call, const Frame& caller) {
    // Names stay short however deep the calls go; the writer tells twins apart.
    constexpr size_t kLongestPrefix = 256;
    Frame frame{.opsets = ReadOpsets(function.opset_import()), .prefix = caller.prefix + Label(call) + "/"};
    if (frame.prefix.size() > kLongestPrefix) frame.prefix = "inlined/";
    if (const auto inherited = caller.opsets.find(""); inherited != caller.opsets.end()) {
      frame.opsets.insert(*inherited);
    }
    function_opsets_.insert(frame.opsets.begin(), frame.opsets.end());
    for (const AttributeProto& attribute : function.attribute_proto()) frame.attributes[attribute.name()] = &attribute;
    for (const AttributeProto& attribute : call.attribute()) {
      if (const AttributeProto* bound = Bound(attribute, caller)) frame.attributes[attribute.name()] = bound;
    }
    return frame;
  }

  void Inline(const onnx::FunctionProto& function, const NodeProto& proto, const Node& call, const Scope& caller) {
    if (std::ssize(call.inputs) > function.input_size() || std::ssize(call.outputs) > function.output_size()) {
      ThrowInvalid("has {} inputs and {} outputs, but the function has {} and {}", call.inputs.size(),
                   call.outputs.size(), function.input_size(), function.output_size());
    }
    const Frame frame = FrameOf(function, proto, caller.frame);
    Scope scope{caller.graph, frame, caller.depth};
    for (int i = 0; i < function.input_size(); ++i) {
      scope.Define(function.input(i), i < std::ssize(call.inputs) ? call.inputs[i] : kNoValue);
    }
    Names results;
    for (int i = 0; i < std::ssize(call.outputs); ++i) {
      if (call.outputs[i] != kNoValue) results.try_emplace(function.output(i), call.outputs[i]);
    }
    DefineOutputs(function.node(), results, scope);
    ReadValueInfo(function.value_info(), scope);
    ReadNodes(function.node(), scope);
    for (int i = 0; i < std::ssize(call.outputs); ++i) {
      const ValueId result = scope.Find(function.output(i)).value_or(kNoValue);
      if (call.outputs[i] == kNoValue || call.outputs[i] == result) continue;
      if (result == kNoValue) ThrowInvalid("nothing produces the function's output '{}'", function.output(i));
      scope.graph.AddNode({.op = {ops_.Get("Identity")}, .inputs = {result}, .outputs = {call.outputs[i]}});
    }
  }

  // Each message is read once, however many calls of a function reach it, so its bytes can be taken.
  const Tensor& TensorOf(const onnx::TensorProto& proto) {
    Tensor& tensor = tensors_read_[&proto];
    if (!tensor) {
      tensor = proto.has_raw_data() ? tensors_.Take(const_cast<onnx::TensorProto&>(proto)) : tensors_.Read(proto);
    }
    return tensor;
  }

  Tensor StringTensor(const AttributeProto& attribute) {
    onnx::TensorProto proto;
    proto.set_data_type(onnx::TensorProto::STRING);
    if (attribute.has_s()) {
      proto.add_string_data(attribute.s());
    } else {
      *proto.mutable_string_data() = attribute.strings();
      proto.add_dims(attribute.strings_size());
    }
    return tensors_.Read(proto);
  }

  Abstract TypeOf(const onnx::ValueInfoProto& info) const {
    return ReadType(info.type(),
                    [this](const std::string& name) { return input_dims_.contains(name) ? Dim::Symbol(name) : Dim(); });
  }

  const OpRegistry& ops_;
  LocalFunctions functions_;
  TensorReader tensors_;
  bool inputs_have_defaults_;
  size_t passed_bytes_ = 0;
  std::set<std::string> input_dims_;
  Opsets function_opsets_;
  std::shared_ptr<const Origin> last_origin_;
  std::unordered_map<std::string, std::shared_ptr<const OpSignature>> other_signatures_;
  std::unordered_map<const onnx::TensorProto*, Tensor> tensors_read_;
};

}  // namespace

Model ModelFromProto(onnx::ModelProto& proto, const OpRegistry& ops, const std::string& path,
                     std::shared_ptr<const MappedFile> own_file) {
  if (!proto.has_graph()) ThrowInvalid("is not an ONNX model: it has no graph");
  Frame frame{.opsets = ReadOpsets(proto.opset_import())};
  // Opsets came with IR version 3.
  if (proto.ir_version() == 1 || proto.ir_version() == 2) frame.opsets.try_emplace("", 1);
  Model model{.ir_version = proto.ir_version()};
  Opsets opsets = frame.opsets;
  {
    Reader reader(proto, ops, TensorReader(path, std::move(own_file)));
    model.graph = reader.ReadMainGraph(proto.graph(), frame);
    model.has_external_data = reader.has_external_data();
    opsets.insert(reader.function_opsets().begin(), reader.function_opsets().end());
  }
  model.opset = opsets.try_emplace("", kOldestOpset).first->second;
  opsets.erase("");
  opsets.erase(std::string(kCanonicalDomain));
  model.other_opsets.insert(opsets.begin(), opsets.end());
  model.bounds = BoundsOf(proto);
  model.extras = ExtrasOf(proto);
  return model;
}

}  // namespace opexpand::inline internal
