#include "opexpand/target/op_limits.h"

#include <algorithm>

#include "opexpand/ir/error.h"
#include "opexpand/target/conditions.h"

namespace opexpand {
namespace {

using Fault = std::optional<std::string>;

Fault TypeFault(DTypeSet types, DType dtype, const TypeMap& narrowed) {
  const auto substitute = narrowed.find(dtype);
  if (types.contains(dtype) || (substitute != narrowed.end() && types.contains(substitute->second))) {
    return std::nullopt;
  }
  return Format("is {}, not {}", dtype, types);
}

Fault ValueFault(const TensorLimits& limits, const Tensor& tensor) {
  const auto fault = [&](double value) -> Fault {
    if (limits.min && value < *limits.min) return Format("holds {}, below {}", value, *limits.min);
    if (limits.max && value > *limits.max) return Format("holds {}, above {}", value, *limits.max);
    return std::nullopt;
  };
  if (!IsCompute(tensor.dtype())) {
    const bool zeros = std::ranges::all_of(tensor.bytes(), [](std::byte byte) { return byte == std::byte{0}; });
    return zeros ? fault(0) : Format("holds {} values that can't be checked", tensor.dtype());
  }
  for (int64_t i = 0, count = tensor.element_count(); i < count; ++i) {
    if (Fault found = fault(tensor.DoubleAt(i))) return found;
  }
  return std::nullopt;
}

Fault TensorFault(const TensorLimits& limits, const Abstract& value, const TypeMap& narrowed) {
  const Shape& shape = value.shape;
  if (limits.absent) return "must be absent";
  if (limits.constant && !value.constant) return "must be a constant";
  if (limits.computed && value.constant) return "must not be a constant";
  if (limits.static_shape && !shape.is_static()) return Format("must have a fixed shape, not {}", shape);
  if ((limits.min_rank || limits.max_rank || limits.batch) && !shape.has_rank()) return "must have a known rank";
  if (limits.min_rank && shape.rank() < *limits.min_rank) {
    return Format("has rank {}, below {}", shape.rank(), *limits.min_rank);
  }
  if (limits.max_rank && shape.rank() > *limits.max_rank) {
    return Format("has rank {}, above {}", shape.rank(), *limits.max_rank);
  }
  if (limits.batch && shape.rank() >= 2 && !shape[0].Is(*limits.batch)) {
    return Format("has a batch of {}, not {}", shape[0], *limits.batch);
  }
  for (const Dim& dim : shape.has_rank() ? shape.dims() : Dims()) {
    if (dim.max() < limits.min_size.value_or(0) || dim.min() > limits.max_size.value_or(Dim::kUnbounded)) {
      return Format("has an axis of size {}", dim);
    }
  }
  if (Fault fault = limits.types ? TypeFault(*limits.types, value.dtype, narrowed) : std::nullopt) return fault;
  return (limits.min || limits.max) && value.constant ? ValueFault(limits, value.constant) : std::nullopt;
}

Fault NamedTensorFault(const std::string& name, const TensorLimits& limits, const Call& call, const TypeMap& narrowed) {
  const OpSignature& signature = call.op.signature();
  bool found = false;
  for (const bool input : {true, false}) {
    const auto& values = input ? call.inputs : call.outputs;
    for (size_t i = 0; i < values.size(); ++i) {
      const Parameter* parameter = input ? signature.InputAt(i) : signature.OutputAt(i);
      if (values[i] == nullptr || parameter == nullptr || parameter->name != name) continue;
      found = true;
      if (const Fault fault = TensorFault(limits, *values[i], narrowed)) {
        return Format("{} '{}' {}", input ? "input" : "output", name, *fault);
      }
    }
  }
  return limits.present && !found ? Fault(Format("'{}' must be given", name)) : std::nullopt;
}

Fault DataTypeFault(DTypeSet types, const Call& call, const TypeMap& narrowed) {
  const OpSignature& signature = call.op.signature();
  for (size_t i = 0; i < call.inputs.size() && !call.op.HasSubgraphs(); ++i) {
    const Parameter* parameter = signature.InputAt(i);
    const DTypeSet allowed = parameter != nullptr ? signature.TypesOf(parameter->group) : DTypeSet::All();
    if (!call.Has(i) || (allowed - kIndexTypes).empty() || allowed == DTypeSet{DType::kBool}) continue;
    const Fault fault = TypeFault(types, call.Input(i).dtype, narrowed);
    return fault ? Format("input {} {}", i, *fault) : fault;
  }
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (!call.HasOutput(i)) continue;
    if (const Fault fault = TypeFault(types, call.Output(i).dtype, narrowed)) return Format("output {} {}", i, *fault);
  }
  return std::nullopt;
}

std::vector<Attribute> ElementsOrSelf(const Attribute& attribute) {
  if (const auto* list = attribute.As<Ints>()) return {list->begin(), list->end()};
  if (const auto* list = attribute.As<Floats>()) return {list->begin(), list->end()};
  if (const auto* list = attribute.As<Strings>()) return {list->begin(), list->end()};
  return {attribute};
}

Fault AttributeFault(const std::string& name, const std::vector<Attribute>& allowed, const Operation& op) {
  const Attribute* value = allowed.empty() ? op.attributes().Find(name) : op.Find(name);
  if (value == nullptr) return std::nullopt;
  if (allowed.empty()) return Format("attribute '{}' must not be set", name);
  for (const Attribute& element : ElementsOrSelf(*value)) {
    const auto matches = [&](const Attribute& choice) {
      const auto* integer = choice.As<int64_t>();
      return choice == element || (integer != nullptr && Attribute(static_cast<float>(*integer)) == element);
    };
    if (std::ranges::none_of(allowed, matches)) {
      return Format("attribute '{}' is {}, not {}", name, *value, Join(allowed, " or "));
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> BrokenLimit(const OpLimits& limits, const Call& call, const TypeMap& narrowed) {
  if (Fault fault = limits.types ? DataTypeFault(*limits.types, call, narrowed) : std::nullopt) return fault;
  for (const auto& [name, allowed] : limits.attributes) {
    if (Fault fault = AttributeFault(name, allowed, call.op)) return fault;
  }
  for (const std::string& name : limits.stated) {
    if (call.op.attributes().Find(name) == nullptr) return Format("attribute '{}' must be stated", name);
  }
  for (const auto& [name, tensor] : limits.tensors) {
    if (Fault fault = NamedTensorFault(name, tensor, call, narrowed)) return fault;
  }
  for (const std::string& name : limits.conditions) {
    if (Fault fault = BrokenCondition(name, call)) return fault;
  }
  return std::nullopt;
}

}  // namespace opexpand
