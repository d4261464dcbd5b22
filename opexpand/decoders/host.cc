#include "opexpand/decoders/host.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <tuple>

#include "opexpand/measure/compare.h"
#include "opexpand/measure/samples.h"
#include "opexpand/measure/value_kinds.h"

namespace opexpand::decoders {
namespace {

Tensor Zeros(DType dtype, const Ints& sizes) { return Tensor::FromInts(dtype, sizes, {0}); }

Ints WithSize(Ints sizes, int64_t axis, int64_t size) {
  sizes.at(axis) = size;
  return sizes;
}

// The two have the same dtype, and the same sizes on the other axes.
void CopyRows(const Tensor& from, int64_t axis, int64_t start, int64_t count, Tensor& to, int64_t place) {
  const std::span<const int64_t> sizes = from.sizes();
  if (WithSize(from.sizes(), axis, 0) != WithSize(to.sizes(), axis, 0) || start + count > sizes[axis]) {
    ThrowUnsupported("a tensor of shape [{}] does not fit into one of [{}]", Join(sizes, ","), Join(to.sizes(), ","));
  }
  const int64_t row = ByteCount(from.dtype(), sizes.subspan(axis + 1));
  for (int64_t outer = 0; row > 0 && outer < ElementCount(sizes.first(axis)); ++outer) {
    std::memcpy(to.mutable_data<std::byte>() + (outer * to.sizes()[axis] + place) * row,
                from.data<std::byte>() + (outer * sizes[axis] + start) * row, count * row);
  }
}

Tensor Positions(const Ints& sizes, int64_t filled) {
  return Filled(DType::kInt64, sizes, [&](int64_t at) { return filled + at % sizes.back(); });
}

// An input that neither graph reads has no type.
const Abstract* TypeOfPort(const FixedDecoder& decoder, const Port& port) {
  const Abstract* type = TypeOfInput(decoder.decode.graph, port.name);
  return type != nullptr ? type : TypeOfInput(decoder.prefill.graph, port.name);
}

}  // namespace

Tensor Rows(const Tensor& tensor, int64_t axis, int64_t start, int64_t count) {
  Tensor rows = Tensor::Allocate(tensor.dtype(), WithSize(tensor.sizes(), axis, count));
  CopyRows(tensor, axis, start, count, rows, 0);
  return rows;
}

Feeds LayoutInputs(const Graph& graph, const Interface& interface, int64_t filled, int64_t real_tokens) {
  Feeds inputs;
  for (const Port& port : interface.ports) {
    const Abstract* type = TypeOfInput(graph, port.name);
    if (type == nullptr) continue;
    const Ints sizes = type->shape.sizes();
    if (port.role == Role::kPositions) inputs[port.name] = Positions(sizes, filled);
    if (port.role == Role::kCacheLength) inputs[port.name] = Tensor::FromInts({filled});
    if (port.role != Role::kMask) continue;
    inputs[port.name] = Filled(DType::kInt64, sizes, [&](int64_t at) {
      const int64_t entry = at % sizes.back();
      return entry < interface.length ? entry < filled : entry - interface.length < real_tokens;
    });
  }
  return InputsFor(graph, inputs);
}

FixedHost::FixedHost(const FixedDecoder& decoder, Feeds given, double unfilled)
    : decoder_(decoder), values_(std::move(given)) {
  std::map<std::tuple<Role, DType, Ints>, Tensor> blanks;
  for (const Port& port : decoder.interface.ports) {
    const Abstract* type = TypeOfPort(decoder, port);
    if (type == nullptr || port.output.empty()) continue;
    const double fill = port.role == Role::kCache && IsFloat(type->dtype) ? unfilled : 0;
    Tensor& blank = blanks[{port.role, type->dtype, type->shape.sizes()}];
    if (!blank) blank = Tensor::FromDoubles(type->dtype, type->shape.sizes(), {fill});
    values_[port.name] = blank;
  }
}

FixedHost::Plan FixedHost::PlanFor(int64_t tokens) const {
  const Interface& interface = decoder_.interface;
  const bool prefills =
      interface.prefills_once ? filled_ == 0 : tokens > 1 && filled_ + interface.chunk <= interface.length;
  return {prefills, prefills ? std::min(tokens, interface.chunk) : 1};
}

Feeds FixedHost::Inputs(bool prefills, const Tensor& tokens) const {
  const Interface& interface = decoder_.interface;
  const Graph& graph = (prefills ? decoder_.prefill : decoder_.decode).graph;
  const int64_t count = tokens.sizes()[1];
  Feeds inputs = LayoutInputs(graph, interface, filled_, count);
  Tensor padded = Zeros(tokens.dtype(), WithSize(tokens.sizes(), 1, prefills ? interface.chunk : 1));
  CopyRows(tokens, 1, 0, count, padded, 0);
  inputs[interface.Find(Role::kTokens)->name] = padded;
  inputs.insert(values_.begin(), values_.end());
  return InputsFor(graph, inputs);
}

Feeds FixedHost::Advance(const Feeds& outputs, int64_t tokens) {
  const Interface& interface = decoder_.interface;
  for (const Port& port : interface.ports) {
    if (!outputs.contains(port.output) || !values_.contains(port.name)) continue;
    Tensor& value = values_[port.name];
    const Tensor output = Converted(outputs.at(port.output), value.dtype());
    // An earlier step's inputs may still be held.
    value = port.role == Role::kCache ? Rows(value, port.axis, 0, interface.length) : output;
    if (port.role == Role::kCache) CopyRows(output, port.axis, 0, tokens, value, filled_);
  }
  filled_ += tokens;
  Feeds results;
  for (const auto& [name, axis] : interface.results) {
    if (outputs.contains(name)) results[name] = axis ? Rows(outputs.at(name), *axis, 0, tokens) : outputs.at(name);
  }
  return results;
}

GrowingHost::GrowingHost(const FixedDecoder& decoder, const Anatomy& anatomy, Feeds given)
    : interface_(decoder.interface), anatomy_(anatomy), values_(std::move(given)) {
  for (const Port& port : anatomy.ports) {
    if (values_.contains(port.name)) continue;
    // The source wants all its inputs, also those that it does not read.
    const Abstract* fixed = TypeOfPort(decoder, port);
    const Abstract& type = fixed != nullptr ? *fixed : *TypeOfInput(anatomy.later.graph, port.name);
    Ints sizes;
    for (const Dim& dim : type.shape.dims()) sizes.push_back(dim.is_static() ? dim.size() : anatomy.batch);
    values_[port.name] = Zeros(type.dtype, port.role == Role::kCache ? WithSize(sizes, port.axis, 0) : sizes);
  }
}

Feeds GrowingHost::Inputs(const Tensor& tokens) const {
  const int64_t count = tokens.sizes()[1];
  Feeds inputs = (anatomy_.first && filled_ == 0 ? *anatomy_.first : anatomy_.later).setting;
  for (const Port& port : anatomy_.ports) {
    Tensor& input = inputs[port.name] = values_.at(port.name);
    if (port.role == Role::kTokens) input = tokens;
    if (port.role == Role::kPositions) input = Positions(WithSize(input.sizes(), port.axis, count), filled_);
    if (port.role == Role::kMask) input = Tensor::FromInts(DType::kInt64, {anatomy_.batch, filled_ + count}, {1});
  }
  return inputs;
}

void GrowingHost::Advance(const Feeds& outputs, int64_t tokens) {
  for (const Port& port : interface_.ports) {
    const auto output = outputs.find(port.output);
    if (output != outputs.end() && output->second.element_count() > 0) values_[port.name] = output->second;
  }
  filled_ += tokens;
}

}  // namespace opexpand::decoders
