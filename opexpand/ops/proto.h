// Converts types, attributes and tensors between the IR and ONNX's messages.
#pragma once

#include <bit>
#include <functional>
#include <string>
#include <string_view>

#include <onnx/onnx_pb.h>

#include "opexpand/ir/attribute.h"

namespace opexpand::inline internal {

static_assert(std::endian::native == std::endian::little, "tensors are viewed in ONNX's byte order");

template <class Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

// Protobuf's limit is 2 GiB. The margin covers what is added around the parts that are counted.
inline constexpr size_t kLargestMessage = (size_t{1} << 31) - (size_t{1} << 24);

bool ParseBinary(std::string_view bytes, google::protobuf::MessageLite& message);
// Null for an empty message.
Opaque Pack(const google::protobuf::MessageLite& message);
// Merges what Pack made, if anything, into the message.
void Unpack(const Opaque& packed, google::protobuf::MessageLite& message);
void AddEntry(Repeated<onnx::StringStringEntryProto>& entries, std::string_view key, std::string_view value);

// The default domain has two names. This gives the empty one for both.
std::string_view PlainDomain(std::string_view domain);
// "Add" or "com.microsoft.FastGelu".
std::string OpName(std::string_view domain, std::string_view type);
// The node's name or, if it has none, that of its first output.
std::string Label(const onnx::NodeProto& node);
// "node 'ln1' (LayerNormalization)", for messages.
std::string Describe(const onnx::NodeProto& node);

// Whether it is what exporters call any dim that they don't know: "-1", "None", "?".
bool IsPlaceholder(std::string_view dim_name);

// Says what a dim's name stands for.
using DimLookup = std::function<Dim(const std::string& name)>;
Abstract ReadType(const onnx::TypeProto& proto, const DimLookup& lookup);
// A dynamic dim is named by its formula. Writes nothing if the dtype is unknown.
void WriteType(const Abstract& type, onnx::TypeProto& proto);

// The type and dims, without the elements.
void WriteTensorHeader(const Tensor& tensor, onnx::TensorProto& proto);
void WriteTensorProto(const Tensor& tensor, onnx::TensorProto& proto);

AttributeKind KindOf(onnx::AttributeProto::AttributeType type);
// For all kinds but tensors and graphs, which need their surroundings.
Attribute ReadPlainAttribute(const onnx::AttributeProto& proto);
// A graph is left empty.
void WriteAttribute(const std::string& name, const Attribute& attribute, onnx::AttributeProto& proto);

}  // namespace opexpand::inline internal
