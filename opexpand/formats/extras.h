// What a file says around the computation: doc strings, metadata, origins and bounds. Private to formats/.
#pragma once

#include "opexpand/ir/model.h"
#include "opexpand/ops/proto.h"

namespace opexpand::inline internal {

// The fields that the IR has no place for, as a message of the same type, for Unpack. An initializer's are a
// ValueInfoProto, like those of any value. Null if there are none.
Opaque ExtrasOf(const onnx::ModelProto& model);
Opaque ExtrasOf(const onnx::GraphProto& graph);
Opaque ExtrasOf(const onnx::NodeProto& node);
Opaque ExtrasOf(const onnx::ValueInfoProto& value);
Opaque ExtrasOf(const onnx::TensorProto& initializer);
void RestoreExtras(const Opaque& extras, onnx::TensorProto& initializer);

// Null if the node records none. Shares `previous` if that is the same.
std::shared_ptr<const Origin> OriginOf(const onnx::NodeProto& node, const std::shared_ptr<const Origin>& previous);
void RecordOrigin(const Origin& origin, onnx::NodeProto& node);

NamedBounds BoundsOf(const onnx::ModelProto& model);
void RecordBounds(const NamedBounds& bounds, onnx::ModelProto& model);

}  // namespace opexpand::inline internal
