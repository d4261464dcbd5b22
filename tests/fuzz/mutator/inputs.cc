// Changes the types, shapes and contents of a graph's inputs and constants.
#include <cstring>

#include "tests/fuzz/mutator/mutations.h"
#include "tests/support/support.h"

namespace opexpand::fuzz {
namespace {

using onnx::TensorProto;

void SetElement(TensorProto& tensor, size_t index, bool extreme) {
  const auto store = [&](auto value) {
    if ((index + 1) * sizeof(value) > tensor.raw_data().size()) return;
    std::memcpy(tensor.mutable_raw_data()->data() + index * sizeof(value), &value, sizeof(value));
  };
  const int64_t integer = extreme ? AnyInt() : Below(3);
  const float real = extreme ? AnyFloat() : static_cast<float>(Below(3));
  switch (tensor.data_type()) {
    case TensorProto::FLOAT: return store(real);
    case TensorProto::DOUBLE: return store(static_cast<double>(real));
    case TensorProto::INT64:
    case TensorProto::UINT64: return store(integer);
    case TensorProto::INT32:
    case TensorProto::UINT32: return store(static_cast<int32_t>(integer));
    default: return store(static_cast<int8_t>(integer));
  }
}

// Gives it the data that its type and shape need, unless that is much.
void Refill(TensorProto& tensor) {
  constexpr int64_t kMostBytes = 2048;
  TensorProto filled;
  filled.set_name(tensor.name());
  filled.set_data_type(tensor.data_type());
  *filled.mutable_dims() = tensor.dims();
  int64_t bytes = 0;
  test::ErrorOf([&] {
    bytes = ByteCount(DTypeFromNumber(tensor.data_type()), Ints(tensor.dims().begin(), tensor.dims().end()));
  });
  if (bytes < 0 || bytes > kMostBytes) return;
  filled.mutable_raw_data()->resize(bytes);
  const bool extreme = OneIn(3);
  for (int64_t index = 0; index < bytes; ++index) SetElement(filled, index, extreme);
  tensor = filled;
}

void ChangeDim(onnx::TensorShapeProto::Dimension& dim) {
  if (OneIn(10)) return dim.Clear();
  OneIn(4) ? dim.set_dim_param(OneIn(2) ? "n" : "m") : dim.set_dim_value(AnySize());
}

}  // namespace

void ChangeTensor(TensorProto& tensor) {
  if (OneIn(4)) {
    ChangeList(*tensor.mutable_dims(), [&] { return AnySize(); });
    if (!OneIn(8)) Refill(tensor);
  } else if (!tensor.int64_data().empty()) {
    Pick(*tensor.mutable_int64_data()) = AnyInt();
  } else if (!tensor.float_data().empty()) {
    Pick(*tensor.mutable_float_data()) = AnyFloat();
  } else if (tensor.raw_data().empty()) {
    Refill(tensor);
  } else {
    SetElement(tensor, Below(tensor.raw_data().size() / 8 + 1), /*extreme=*/true);
  }
}

std::string NewConstant(const Site& site) {
  TensorProto& tensor = *site.graph.add_initializer();
  tensor.set_name(NewName());
  tensor.set_data_type(OneIn(2) ? TensorProto::INT64 : AnyDType());
  for (int rank = Below(3); rank > 0; --rank) tensor.add_dims(Below(5));
  Refill(tensor);
  return tensor.name();
}

void ChangeShape(const Site& site) {
  if (site.graph.input().empty()) return;
  auto& type = *Pick(*site.graph.mutable_input()).mutable_type()->mutable_tensor_type();
  if (OneIn(10)) return type.clear_shape();
  auto& dims = *type.mutable_shape()->mutable_dim();
  if (dims.empty() || OneIn(6)) return ChangeDim(*dims.Add());
  OneIn(6) ? dims.RemoveLast() : ChangeDim(Pick(dims));
}

// Dims that were equal stay so, which gets the model past the checks that they agree.
void ChangeEverySize(const Site& site) {
  std::vector<onnx::TensorShapeProto::Dimension*> dims;
  for (auto& input : *site.graph.mutable_input()) {
    if (!input.type().tensor_type().has_shape()) continue;
    auto& shape = *input.mutable_type()->mutable_tensor_type()->mutable_shape();
    for (auto& dim : *shape.mutable_dim()) dims.push_back(&dim);
  }
  if (dims.empty()) return;
  auto changed = *Pick(dims);
  const std::string old = changed.SerializeAsString();
  ChangeDim(changed);
  for (auto* dim : dims) {
    if (dim->SerializeAsString() == old) *dim = changed;
  }
}

// Of one input, or of all the inputs and constants that share its type.
void ChangeDType(const Site& site) {
  if (site.graph.input().empty()) return;
  auto& chosen = *Pick(*site.graph.mutable_input()).mutable_type()->mutable_tensor_type();
  const int old = chosen.elem_type();
  chosen.set_elem_type(AnyDType());
  if (OneIn(3)) return;
  for (auto& input : *site.graph.mutable_input()) {
    if (input.type().tensor_type().elem_type() != old) continue;
    input.mutable_type()->mutable_tensor_type()->set_elem_type(chosen.elem_type());
  }
  for (TensorProto& constant : *site.graph.mutable_initializer()) {
    if (constant.data_type() != old) continue;
    constant.set_data_type(chosen.elem_type());
    Refill(constant);
  }
}

void ChangeConstant(const Site& site) {
  if (site.graph.initializer().empty()) return FixInput(site);
  ChangeTensor(Pick(*site.graph.mutable_initializer()));
}

// Turns an input into a constant.
void FixInput(const Site& site) {
  auto& inputs = *site.graph.mutable_input();
  if (inputs.empty()) return;
  const auto input = inputs.begin() + Below(inputs.size());
  TensorProto& constant = *site.graph.add_initializer();
  constant.set_name(input->name());
  constant.set_data_type(input->type().tensor_type().elem_type());
  for (const auto& dim : input->type().tensor_type().shape().dim()) {
    constant.add_dims(dim.has_dim_value() ? dim.dim_value() : 2);
  }
  Refill(constant);
  if (!OneIn(10)) inputs.erase(input);
}

// Turns a constant into an input.
void FreeConstant(const Site& site) {
  auto& constants = *site.graph.mutable_initializer();
  if (constants.empty()) return;
  const auto constant = constants.begin() + Below(constants.size());
  auto& input = *site.graph.add_input();
  input.set_name(constant->name());
  auto& type = *input.mutable_type()->mutable_tensor_type();
  type.set_elem_type(constant->data_type());
  auto& shape = *type.mutable_shape();
  for (const int64_t size : constant->dims()) shape.add_dim()->set_dim_value(size);
  constants.erase(constant);
}

}  // namespace opexpand::fuzz
