#include "opexpand/target/op_limits.h"

#include <algorithm>

#include "opexpand/ir/error.h"
#include "opexpand/ir/graph.h"

namespace opexpand {
namespace {

using Fault = std::optional<std::string>;

bool HasSymmetricPads(const Call& call) {
  const Ints pads = call.op.IntListOr("pads", {});
  return std::equal(pads.begin(), pads.begin() + pads.size() / 2, pads.begin() + pads.size() / 2);
}

template <class List>
bool HalvesAreEqual(const Call& call, const char* attribute) {
  const Attribute* found = call.op.Find(attribute);
  const List* list = found != nullptr ? found->As<List>() : nullptr;
  if (list == nullptr) return true;
  const auto middle = list->begin() + list->size() / 2;
  return std::equal(list->begin(), middle, middle, list->end());
}

bool HasSameActivationsBothWays(const Call& call) {
  return !call.op.HasAttr("direction") || call.op.String("direction") != "bidirectional" ||
         (HalvesAreEqual<Strings>(call, "activations") && HalvesAreEqual<Floats>(call, "activation_alpha") &&
          HalvesAreEqual<Floats>(call, "activation_beta"));
}

bool IsPlainEinsum(const Call& call) {
  const std::string& equation = call.op.String("equation");
  if (equation.find('.') != std::string::npos) return false;
  std::map<char, Dim> sizes;
  std::string term;
  size_t input = 0;
  for (const char letter : equation.substr(0, equation.find('-'))) {
    if (letter == ' ') continue;
    if (letter == ',') {
      term.clear();
      ++input;
      continue;
    }
    const Shape& shape = call.Input(input).shape;
    if (term.find(letter) != std::string::npos || !shape.has_rank()) return false;
    const Dim& size = shape[std::ssize(term)];
    const auto [seen, added] = sizes.try_emplace(letter, size);
    if (!added && !ProvablyEqual(seen->second, size) && (seen->second.MayBe(1) || size.MayBe(1))) return false;
    term += letter;
  }
  return true;
}

bool HasStaticAxis(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  return shape.has_rank() && shape[call.op.Int("axis")].is_static();
}

bool SecondAxisIsOne(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  return shape.has_rank() && shape.rank() > 1 && shape[1].Is(1);
}

bool HasRealSignal(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  return shape.has_rank() && (shape.rank() < 3 || shape[-1].Is(1));
}

bool HasRankedOutputs(const Call& call) {
  return std::ranges::all_of(call.outputs, [](const Abstract* out) { return out == nullptr || out->shape.has_rank(); });
}

bool HasFixedLoopShapes(const Call& call) {
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (!call.HasOutput(i)) continue;
    const Shape& shape = call.Output(i).shape;
    if (!shape.has_rank() || !(call.Has(i + 2) ? shape == call.Input(i + 2).shape : shape[0].is_static())) return false;
  }
  return true;
}

bool HasConstantScalesOrAllAxes(const Call& call) {
  if (!call.Has(2) || call.Input(2).constant || !call.op.HasAttr("axes")) return true;
  const Shape& shape = call.Input(0).shape;
  return shape.has_rank() && NormalizeAxes(call.op.IntList("axes"), shape.rank()) == AxisRange(0, shape.rank());
}

bool ResizesOnlyLastTwoAxes(const Call& call) {
  const Shape& from = call.Input(0).shape;
  const Shape& to = call.Output(0).shape;
  if (!from.has_rank() || !to.has_rank()) return false;
  return std::ranges::all_of(AxisRange(0, from.rank() - 2),
                             [&](int64_t axis) { return ProvablyEqual(from[axis], to[axis]); });
}

struct Condition {
  std::string_view name;
  bool (*holds)(const Call& call);
  std::string_view demand;
};

constexpr Condition kConditions[] = {
    {"constant_scales_or_all_axes", HasConstantScalesOrAllAxes, "scales that are not constant must cover all axes"},
    {"fixed_loop_shapes", HasFixedLoopShapes, "carried shapes and the length of scan outputs must be fixed"},
    {"last_two_axes_only", ResizesOnlyLastTwoAxes, "only the last two axes may change size"},
    {"plain_einsum", IsPlainEinsum, "the equation must have no ellipsis, diagonal or broadcast"},
    {"ranked_outputs", HasRankedOutputs, "each output must have one known rank"},
    {"real_signal", HasRealSignal, "the signal must be real"},
    {"same_activations_both_ways", HasSameActivationsBothWays, "both directions must have the same activations"},
    {"second_axis_is_one", SecondAxisIsOne, "axis 1 of the first input must have size 1"},
    {"static_axis", HasStaticAxis, "the size of the axis must be fixed"},
    {"symmetric_pads", HasSymmetricPads, "pads must be the same on both sides"},
};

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
    const Condition* condition = std::ranges::find(kConditions, name, &Condition::name);
    if (condition == std::end(kConditions)) ThrowInvalid("unknown condition '{}'", name);
    if (!condition->holds(call)) return std::string(condition->demand);
  }
  return std::nullopt;
}

Strings ConditionNames() {
  Strings names;
  for (const Condition& condition : kConditions) names.emplace_back(condition.name);
  return names;
}

}  // namespace opexpand
