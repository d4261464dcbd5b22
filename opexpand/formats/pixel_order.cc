#include "opexpand/formats/pixel_order.h"

#include <algorithm>

#include "opexpand/ops/proto.h"

namespace opexpand::inline internal {
namespace {

constexpr std::string_view kKey = "opexpand.pixels";

}  // namespace

void RecordPixelOrder(PixelOrder order, GraphValue& input) {
  onnx::ValueInfoProto info;
  Unpack(input.extras, info);
  auto& entries = *info.mutable_metadata_props();
  const auto old = std::ranges::find(entries, kKey, &onnx::StringStringEntryProto::key);
  onnx::StringStringEntryProto& entry = old == entries.end() ? *entries.Add() : *old;
  entry.set_key(kKey);
  entry.set_value(order == PixelOrder::kBgr ? "bgr" : "rgb");
  input.extras = Pack(info);
}

std::optional<PixelOrder> PixelOrderOf(const GraphValue& input) {
  onnx::ValueInfoProto info;
  Unpack(input.extras, info);
  for (const auto& entry : info.metadata_props()) {
    if (entry.key() == kKey) return entry.value() == "bgr" ? PixelOrder::kBgr : PixelOrder::kRgb;
  }
  return std::nullopt;
}

}  // namespace opexpand::inline internal
