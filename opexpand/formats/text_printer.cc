#include "opexpand/formats/text_printer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_map>

#include <onnx/defs/parser.h>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

using onnx::AttributeProto;

template <class Range, class Print>
std::string List(const Range& items, const Print& print, std::string_view separator = ", ") {
  Strings texts;
  for (const auto& item : items) texts.push_back(print(item));
  return Join(texts, separator);
}

std::string Quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter;
  }
  return quoted + '"';
}

bool IsIdentifier(std::string_view name) {
  const auto is_word = [](unsigned char letter) {
    return letter < 128 && (std::isalnum(letter) != 0 || letter == '_');
  };
  return !name.empty() && (name[0] < '0' || name[0] > '9') && std::ranges::all_of(name, is_word);
}

// Quoted unless the parser would take it for a name.
std::string NameText(const std::string& name) {
  const bool reserved = onnx::PrimitiveTypeNameMap::Lookup(name) != 0 || name == "seq" || name == "map" ||
                        name == "optional" || name == "sparse_tensor";
  return IsIdentifier(name) && !reserved ? name : Quoted(name);
}

// Ops and attributes can't be quoted.
std::string Bare(const std::string& name) {
  for (size_t at = 0; at <= name.size(); at = std::min(name.find('.', at), name.size()) + 1) {
    if (!IsIdentifier(name.substr(at, name.find('.', at) - at))) ThrowUnsupported("ONNX text can't spell '{}'", name);
  }
  return name;
}

// The parser rejects a subnormal number unless it is given exactly.
template <class T>
std::string FloatText(T value) {
  if (std::fpclassify(value) == FP_SUBNORMAL) return Format("{:.767g}", static_cast<double>(value));
  std::string text = Format("{}", value);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

template <class T>
std::string Numbers(const std::string& bytes) {
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += sizeof(T)) {
    T value;
    std::memcpy(&value, &bytes[at], sizeof(T));
    if (at > 0) text += ", ";
    if constexpr (std::is_floating_point_v<T>) {
      text += FloatText(value);
    } else {
      text += std::to_string(value);
    }
  }
  return text;
}

// The narrow floats are given by their bits, and types narrower than a byte by their packed bytes.
std::string Elements(const onnx::TensorProto& tensor) {
  const std::string& bytes = tensor.raw_data();
  switch (DTypeFromNumber(tensor.data_type())) {
    case DType::kString: return List(tensor.string_data(), Quoted);
    case DType::kFloat32:
    case DType::kComplex64: return Numbers<float>(bytes);
    case DType::kFloat64:
    case DType::kComplex128: return Numbers<double>(bytes);
    case DType::kInt8: return Numbers<int8_t>(bytes);
    case DType::kInt16: return Numbers<int16_t>(bytes);
    case DType::kInt32: return Numbers<int32_t>(bytes);
    case DType::kInt64: return Numbers<int64_t>(bytes);
    case DType::kUInt16:
    case DType::kFloat16:
    case DType::kBFloat16: return Numbers<uint16_t>(bytes);
    case DType::kUInt32: return Numbers<uint32_t>(bytes);
    case DType::kUInt64: return Numbers<uint64_t>(bytes);
    default: return Numbers<uint8_t>(bytes);
  }
}

std::string DimText(const onnx::TensorShapeProto::Dimension& dim) {
  if (dim.has_dim_value()) return std::to_string(dim.dim_value());
  if (dim.dim_param().empty()) return "?";
  return IsIdentifier(dim.dim_param()) ? dim.dim_param() : Quoted(dim.dim_param());
}

template <class TensorType>
std::string TensorTypeText(const TensorType& type) {
  const std::string& element = onnx::PrimitiveTypeNameMap::ToString(type.elem_type());
  if (type.has_shape() && type.shape().dim().empty()) return element;
  return Format("{}[{}]", element, List(type.shape().dim(), DimText, ","));
}

std::string TypeText(const onnx::TypeProto& type) {
  if (type.has_tensor_type()) return TensorTypeText(type.tensor_type());
  if (type.has_sparse_tensor_type()) return Format("sparse_tensor({})", TensorTypeText(type.sparse_tensor_type()));
  if (type.has_sequence_type()) return Format("seq({})", TypeText(type.sequence_type().elem_type()));
  if (type.has_optional_type()) return Format("optional({})", TypeText(type.optional_type().elem_type()));
  if (!type.has_map_type()) ThrowUnsupported("ONNX text can't spell an opaque or missing type");
  return Format("map({}, {})", onnx::PrimitiveTypeNameMap::ToString(type.map_type().key_type()),
                TypeText(type.map_type().value_type()));
}

std::string InfoText(const onnx::ValueInfoProto& info) {
  if (info.type().value_case() == onnx::TypeProto::VALUE_NOT_SET) return NameText(info.name());
  return TypeText(info.type()) + " " + NameText(info.name());
}

std::string TensorTypeOf(const onnx::TensorProto& tensor) {
  const std::string& element = onnx::PrimitiveTypeNameMap::ToString(tensor.data_type());
  return tensor.dims().empty() ? element : Format("{}[{}]", element, Join(tensor.dims(), ","));
}

class Printer {
 public:
  explicit Printer(bool brief) : brief_(brief) {}

  std::string GraphText(const onnx::GraphProto& graph, const std::string& indent) const {
    const std::string inner = indent + "  ";
    std::unordered_map<std::string_view, const onnx::ValueInfoProto*> types;
    Strings declarations;
    for (const auto& tensor : graph.initializer()) {
      declarations.push_back(Format("{} {} = {}", TensorTypeOf(tensor), NameText(tensor.name()), Contents(tensor)));
    }
    for (const auto& info : graph.value_info()) {
      if (brief_) {
        types[info.name()] = &info;
      } else {
        declarations.push_back(InfoText(info));
      }
    }
    std::string text = Format("{} ({}) => ({})", NameText(graph.name()), List(graph.input(), InfoText),
                              List(graph.output(), InfoText));
    if (!declarations.empty()) text += Format(" <\n{}{}\n{}>", inner, Join(declarations, ",\n" + inner), indent);
    text += " {\n";
    for (const onnx::NodeProto& node : graph.node()) {
      Strings results;
      for (const std::string& output : node.output()) {
        if (const auto found = types.find(output); found != types.end()) {
          results.push_back(TypeText(found->second->type()));
        }
      }
      text += Format("{}{}{}{}\n", inner, NodeText(node, inner), results.empty() ? "" : "  # ", Join(results));
    }
    return text + indent + "}";
  }

 private:
  std::string Contents(const onnx::TensorProto& tensor) const {
    constexpr int64_t kShown = 16;
    if (brief_ && ElementCount(tensor.dims()) > kShown) return "{...}";
    return "{" + Elements(tensor) + "}";
  }

  std::string AttributeText(const AttributeProto& attribute, const std::string& indent) const {
    const auto tensor_text = [this](const onnx::TensorProto& tensor) {
      return TensorTypeOf(tensor) + " " + Contents(tensor);
    };
    // Only an empty list needs its type said.
    const auto list = [&](std::string_view type, const std::string& items) {
      return Format("{}{} = [{}]", attribute.name(), items.empty() ? type : "", items);
    };
    const std::string start = (brief_ ? attribute.name() : Bare(attribute.name())) + " = ";
    switch (attribute.type()) {
      case AttributeProto::INT: return start + std::to_string(attribute.i());
      case AttributeProto::FLOAT: return start + FloatText(attribute.f());
      case AttributeProto::STRING: return start + Quoted(attribute.s());
      case AttributeProto::TENSOR: return start + tensor_text(attribute.t());
      case AttributeProto::GRAPH: return Format("{}: graph = {}", attribute.name(), GraphText(attribute.g(), indent));
      case AttributeProto::INTS: return list(": ints", Join(attribute.ints()));
      case AttributeProto::FLOATS: return list(": floats", List(attribute.floats(), FloatText<float>));
      case AttributeProto::STRINGS: return list(": strings", List(attribute.strings(), Quoted));
      case AttributeProto::TYPE_PROTO: return Format("{}: type_proto = {}", attribute.name(), TypeText(attribute.tp()));
      default:
        if (brief_) return start + "...";
        ThrowUnsupported("ONNX text can't spell attribute '{}', of type {}", attribute.name(),
                         AttributeProto::AttributeType_Name(attribute.type()));
    }
  }

  std::string NodeText(const onnx::NodeProto& node, const std::string& indent) const {
    const std::string op = node.domain().empty() ? node.op_type() : node.domain() + "." + node.op_type();
    const std::string attributes =
        List(node.attribute(), [&](const auto& attribute) { return AttributeText(attribute, indent); });
    // People need a node's name only where its output doesn't tell it.
    const bool named =
        !node.name().empty() && !(brief_ && !node.output().empty() && node.output(0).starts_with(node.name()));
    return Format("{}{} = {}{} ({})", named ? "[" + NameText(node.name()) + "] " : "", List(node.output(), NameText),
                  brief_ ? op : Bare(op), attributes.empty() ? "" : " <" + attributes + ">",
                  List(node.input(), NameText));
  }

  bool brief_;
};

}  // namespace

std::string PrintText(const onnx::ModelProto& model, bool brief) {
  const auto import = [](const auto& opset) { return Format("{}: {}", Quoted(opset.domain()), opset.version()); };
  const auto property = [](const auto& entry) { return Quoted(entry.key()) + ": " + Quoted(entry.value()); };
  Strings header = {Format("ir_version: {}", model.ir_version()),
                    Format("opset_import: [{}]", List(model.opset_import(), import))};
  if (!model.producer_name().empty()) header.push_back("producer_name: " + Quoted(model.producer_name()));
  if (!model.producer_version().empty()) header.push_back("producer_version: " + Quoted(model.producer_version()));
  if (!model.domain().empty()) header.push_back("domain: " + Quoted(model.domain()));
  if (model.model_version() != 0) header.push_back(Format("model_version: {}", model.model_version()));
  if (!model.doc_string().empty()) header.push_back("doc_string: " + Quoted(model.doc_string()));
  if (!model.metadata_props().empty()) {
    header.push_back(Format("metadata_props: [{}]", List(model.metadata_props(), property)));
  }
  std::string text = Format("<\n  {}\n>\n{}\n", Join(header, ",\n  "), Printer(brief).GraphText(model.graph(), ""));
  if (!brief && text.find('\0') != std::string::npos) ThrowUnsupported("ONNX text can't hold a zero byte in a string");
  return text;
}

}  // namespace opexpand::inline internal
