#include "opexpand/emitter/form.h"

#include <bit>

namespace opexpand::inline internal {
namespace {

template <class T>
std::string_view BytesOf(std::span<const T> items) {
  return {reinterpret_cast<const char*>(items.data()), items.size_bytes()};
}

}  // namespace

FormKey& FormKey::Add(int64_t number) {
  bytes_.append(BytesOf(std::span<const int64_t>(&number, 1)));
  return *this;
}

FormKey& FormKey::Add(std::string_view text) {
  Add(std::ssize(text));
  bytes_.append(text);
  return *this;
}

FormKey& FormKey::AddAddress(const void* address) { return Add(reinterpret_cast<intptr_t>(address)); }

FormKey& FormKey::Add(std::span<const ValueId> ids) { return Add(BytesOf(ids)); }

FormKey& FormKey::Add(const Dims& dims) {
  Add(std::ssize(dims));
  for (const Dim& dim : dims) {
    Add(dim.min()).Add(dim.max());
    // A symbol may be named like a formula.
    if (!dim.is_static()) Add(dim.formula()).Add(int64_t{dim.symbol().empty()});
  }
  return *this;
}

FormKey& FormKey::Add(const Tensor& tensor) {
  Add(static_cast<int64_t>(tensor.dtype())).Add(BytesOf<int64_t>(tensor.sizes()));
  return tensor.bytes().size() <= kSmallTensorBytes ? Add(BytesOf(tensor.bytes())) : Add(-1).AddAddress(tensor.data());
}

FormKey& FormKey::Add(const Abstract& abstract) {
  if (abstract.constant) return Add(-1).Add(abstract.constant);
  Add(static_cast<int64_t>(abstract.dtype)).Add(abstract.other_type ? std::string_view(*abstract.other_type) : "");
  abstract.shape.has_rank() ? Add(abstract.shape.dims()) : Add(-1);
  return abstract.elements ? Add(*abstract.elements) : Add(-1);
}

FormKey& FormKey::Add(const Operation& op) {
  const auto add_value = [this]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, float>) {
      Add(std::bit_cast<int32_t>(value));
    } else if constexpr (std::is_same_v<T, Subgraph> || std::is_same_v<T, Opaque>) {
      AddAddress(value.get());
    } else if constexpr (std::is_same_v<T, Ints> || std::is_same_v<T, Floats>) {
      Add(BytesOf<typename T::value_type>(value));
    } else if constexpr (std::is_same_v<T, Strings>) {
      Add(std::ssize(value));
      for (const std::string& text : value) Add(text);
    } else {
      Add(value);
    }
  };
  Add(op.name());
  for (const auto& [name, attribute] : op.attributes()) {
    Add(name).Add(static_cast<int64_t>(attribute.kind()));
    std::visit(add_value, attribute.value());
  }
  return Add(-1);
}

FormKey& FormKey::Add(const Call& call) {
  Add(call.op);
  for (const auto* operands : {&call.inputs, &call.captures}) {
    Add(std::ssize(*operands));
    for (const Abstract* operand : *operands) operand != nullptr ? Add(*operand) : Add(-2);
  }
  return Add(std::ssize(call.outputs));
}

}  // namespace opexpand::inline internal
