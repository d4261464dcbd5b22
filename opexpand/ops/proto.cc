#include "opexpand/ops/proto.h"

#include <climits>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {

using onnx::AttributeProto;

bool ParseBinary(std::string_view bytes, google::protobuf::MessageLite& message) {
  return bytes.size() <= INT_MAX && message.ParseFromString(bytes);
}

Opaque Pack(const google::protobuf::MessageLite& message) {
  return message.ByteSizeLong() == 0 ? nullptr : std::make_shared<const std::string>(message.SerializeAsString());
}

void Unpack(const Opaque& packed, google::protobuf::MessageLite& message) {
  if (packed && !message.MergeFromString(*packed)) ThrowInvalid("extras are not an {}", message.GetTypeName());
}

void AddEntry(Repeated<onnx::StringStringEntryProto>& entries, std::string_view key, std::string_view value) {
  onnx::StringStringEntryProto& entry = *entries.Add();
  entry.set_key(key);
  entry.set_value(value);
}

std::string_view PlainDomain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

std::string OpName(std::string_view domain, std::string_view type) {
  return PlainDomain(domain).empty() ? std::string(type) : Format("{}.{}", domain, type);
}

std::string Label(const onnx::NodeProto& node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
}

std::string Describe(const onnx::NodeProto& node) {
  return Format("node '{}' ({})", Label(node), OpName(node.domain(), node.op_type()));
}

bool IsPlaceholder(std::string_view dim_name) {
  constexpr auto kWords =
      std::to_array<std::string_view>({"any", "dyn", "dynamic", "dynamicdim", "dynamicaxes", "dynamicaxis", "na", "nan",
                                       "nil", "none", "null", "undefined", "unk", "unknown", "variable"});
  std::string letters;
  for (const char each : dim_name) {
    if (each >= 'A' && each <= 'Z') letters += static_cast<char>(each - 'A' + 'a');
    if ((each >= 'a' && each <= 'z') || (each >= '0' && each <= '9') || static_cast<unsigned char>(each) > 127) {
      letters += each;
    }
  }
  const bool is_negative = dim_name.starts_with('-') && letters.find_first_not_of("0123456789") == std::string::npos;
  return letters.empty() || is_negative || std::ranges::count(kWords, letters) > 0;
}

Abstract ReadType(const onnx::TypeProto& proto, const DimLookup& lookup) {
  if (proto.value_case() == onnx::TypeProto::VALUE_NOT_SET) return {};
  if (!proto.has_tensor_type()) return {.other_type = Pack(proto)};
  Abstract type{.dtype = DTypeFromNumber(proto.tensor_type().elem_type())};
  if (!proto.tensor_type().has_shape()) return type;
  Dims dims;
  Ints fixed;
  for (const auto& dim : proto.tensor_type().shape().dim()) {
    // Some exporters write a dynamic dim as -1.
    if (dim.has_dim_value() && dim.dim_value() != -1) {
      dims.emplace_back(fixed.emplace_back(dim.dim_value()));
    } else {
      dims.push_back(dim.dim_param().empty() || dim.dim_param() == "?" ? Dim() : lookup(dim.dim_param()));
    }
  }
  ElementCount(fixed);  // Throws on negative and overflowing sizes.
  type.shape = std::move(dims);
  return type;
}

void WriteType(const Abstract& type, onnx::TypeProto& proto) {
  if (type.other_type) return Unpack(type.other_type, proto);
  if (type.dtype == DType::kUnknown) return;
  proto.mutable_tensor_type()->set_elem_type(static_cast<int>(type.dtype));
  if (!type.shape.has_rank()) return;
  onnx::TensorShapeProto& shape = *proto.mutable_tensor_type()->mutable_shape();
  for (const Dim& dim : type.shape.dims()) {
    auto& written = *shape.add_dim();
    if (dim.is_static()) {
      written.set_dim_value(dim.min());
    } else if (std::string formula = dim.formula(); !formula.empty()) {
      written.set_dim_param(std::move(formula));
    }
  }
}

void WriteTensorHeader(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  proto.mutable_dims()->Assign(tensor.sizes().begin(), tensor.sizes().end());
}

void WriteTensorProto(const Tensor& tensor, onnx::TensorProto& proto) {
  WriteTensorHeader(tensor, proto);
  const std::string_view bytes(tensor.data<char>(), tensor.bytes().size());
  if (tensor.dtype() != DType::kString) return proto.set_raw_data(bytes);
  // A string tensor's bytes are a TensorProto that has only string_data.
  if (!proto.MergeFromString(bytes)) ThrowInvalid("a string tensor's bytes are damaged");
}

AttributeKind KindOf(AttributeProto::AttributeType type) {
  switch (type) {
    case AttributeProto::INT: return AttributeKind::kInt;
    case AttributeProto::FLOAT: return AttributeKind::kFloat;
    case AttributeProto::STRING: return AttributeKind::kString;
    case AttributeProto::TENSOR: return AttributeKind::kTensor;
    case AttributeProto::GRAPH: return AttributeKind::kGraph;
    case AttributeProto::INTS: return AttributeKind::kInts;
    case AttributeProto::FLOATS: return AttributeKind::kFloats;
    case AttributeProto::STRINGS: return AttributeKind::kStrings;
    default: return AttributeKind::kOpaque;
  }
}

Attribute ReadPlainAttribute(const AttributeProto& proto) {
  switch (proto.type()) {
    case AttributeProto::INT: return proto.i();
    case AttributeProto::FLOAT: return proto.f();
    case AttributeProto::STRING: return proto.s();
    case AttributeProto::INTS: return Ints(proto.ints().begin(), proto.ints().end());
    case AttributeProto::FLOATS: return Floats(proto.floats().begin(), proto.floats().end());
    case AttributeProto::STRINGS: return Strings(proto.strings().begin(), proto.strings().end());
    case AttributeProto::UNDEFINED: ThrowInvalid("has no type");
    case AttributeProto::GRAPHS: ThrowUnsupported("is a list of graphs, which opexpand can't carry");
    default: return Attribute(Attribute::Variant(Pack(proto)));
  }
}

void WriteAttribute(const std::string& name, const Attribute& attribute, AttributeProto& proto) {
  if (const auto* integer = attribute.As<int64_t>()) {
    proto.set_type(AttributeProto::INT);
    proto.set_i(*integer);
  } else if (const auto* number = attribute.As<float>()) {
    proto.set_type(AttributeProto::FLOAT);
    proto.set_f(*number);
  } else if (const auto* text = attribute.As<std::string>()) {
    proto.set_type(AttributeProto::STRING);
    proto.set_s(*text);
  } else if (const auto* tensor = attribute.As<Tensor>()) {
    proto.set_type(AttributeProto::TENSOR);
    WriteTensorProto(*tensor, *proto.mutable_t());
  } else if (const auto* integers = attribute.As<Ints>()) {
    proto.set_type(AttributeProto::INTS);
    proto.mutable_ints()->Assign(integers->begin(), integers->end());
  } else if (const auto* numbers = attribute.As<Floats>()) {
    proto.set_type(AttributeProto::FLOATS);
    proto.mutable_floats()->Assign(numbers->begin(), numbers->end());
  } else if (const auto* texts = attribute.As<Strings>()) {
    proto.set_type(AttributeProto::STRINGS);
    proto.mutable_strings()->Assign(texts->begin(), texts->end());
  } else if (const auto* packed = attribute.As<Opaque>()) {
    Unpack(*packed, proto);
  } else {
    proto.set_type(AttributeProto::GRAPH);
    proto.mutable_g();
  }
  proto.set_name(name);
}

}  // namespace opexpand::inline internal
