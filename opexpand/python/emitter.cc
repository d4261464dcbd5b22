// The methods of Emitter and Value. Each function takes the number of a frame, or a Value, first.
#include "opexpand/python/bindings.h"
#include "opexpand/python/rule_frame.h"

namespace opexpand::python {
namespace {

using AttributeMap = std::map<std::string, Attribute>;

// Python writes 1 for 1.0.
Attribute OfKind(const Attribute& attribute, AttributeKind kind) {
  if (kind == AttributeKind::kFloat && attribute.As<int64_t>() != nullptr) {
    return static_cast<double>(*attribute.As<int64_t>());
  }
  const Ints* ints = attribute.As<Ints>();
  if (kind == AttributeKind::kFloats && ints != nullptr) return Floats(ints->begin(), ints->end());
  return kind == AttributeKind::kStrings && ints != nullptr && ints->empty() ? Strings() : attribute;
}

Values Emit(Emitter* e, const std::string& op, const std::vector<Operand>& inputs, const AttributeMap& given,
            int outputs) {
  constexpr int kMostOutputs = 1 << 16;
  if (outputs < 1 || outputs > kMostOutputs) ThrowInvalid("a node can't have {} outputs", outputs);
  const std::shared_ptr<const OpSignature> signature = e->ops().Get(op);
  Attributes attributes;
  for (const auto& [name, attribute] : given) {
    const AttributeSpec* spec = signature->FindAttribute(name);
    attributes.Set(name, spec != nullptr ? OfKind(attribute, spec->kind) : attribute);
  }
  return e->Emit(Operation(signature, std::move(attributes)), inputs, {}, outputs);
}

Values If(Emitter* e, Value condition, const Object& then_branch, const Object& else_branch) {
  return e->If(
      condition, [&] { return FromPython<Values>(Invoke(then_branch)); },
      [&] { return FromPython<Values>(Invoke(else_branch)); });
}

Values Loop(Emitter* e, Operand trip_count, Value condition, const Values& initial, const Object& body) {
  return e->Loop(trip_count, condition, initial, [&](Value iteration, const Values& carried) {
    const Object step = Invoke(body, iteration, carried);
    return Emitter::LoopStep{FromPython<Values>(step.Attr("carried")), FromPython<Values>(step.Attr("scanned")),
                             FromPython<Value>(step.Attr("go_on"))};
  });
}

// A number for a fixed size, and otherwise a formula or None.
Object ShapeOf(Value x) {
  std::vector<Object> dims;
  for (const Dim& dim : x.abstract().shape.dims()) {
    dims.push_back(dim.is_static()         ? ToPython(dim.size())
                   : dim.formula().empty() ? Object::Borrowed(Py_None)
                                           : ToPython(dim.formula()));
  }
  return ToPython(dims);
}

template <class Result, class... Parameters>
auto Method(Result (Emitter::*method)(Parameters...)) {
  return [method](Emitter* e, Parameters... arguments) { return (e->*method)(arguments...); };
}

template <class Result, class... Parameters>
auto Method(Result (Value::*method)(Parameters...) const) {
  return [method](Value x, Parameters... arguments) { return (x.*method)(arguments...); };
}

}  // namespace

void DefineEmitter(Module& module) {
  module.Define("emit", Emit);
  module.Define("require_op", [](Emitter* e, const std::string& op) { e->ops().Get(op); });
  module.Define("If", If);
  module.Define("Loop", Loop);
  module.Define("Reduce", [](Emitter* e, const std::string& op, Value x, const Ints& axes, bool keepdims) {
    return e->Reduce(op, x, axes, keepdims);
  });
  module.Define("Constant", Method(&Emitter::Constant));
  module.Define("Cast", Method(&Emitter::Cast));
  module.Define("CastLike", Method(&Emitter::CastLike));
  module.Define("List", Method(&Emitter::List));
  module.Define("ShapeOf", Method(&Emitter::ShapeOf));
  module.Define("SizeOf", Method(&Emitter::SizeOf));
  module.Define("Full", Method(&Emitter::Full));
  module.Define("Softmax", Method(&Emitter::Softmax));
  module.Define("ArgMax", Method(&Emitter::ArgMax));
  module.Define("CumSum", Method(&Emitter::CumSum));
  module.Define("Reshape", Method(&Emitter::Reshape));
  module.Define("ReshapeAxes", Method(&Emitter::ReshapeAxes));
  module.Define("MergeAxes", Method(&Emitter::MergeAxes));
  module.Define("Squeeze", Method(&Emitter::Squeeze));
  module.Define("Unsqueeze", Method(&Emitter::Unsqueeze));
  module.Define("Transpose", Method(&Emitter::Transpose));
  module.Define("SwapAxes", Method(&Emitter::SwapAxes));
  module.Define("MoveAxis", Method(&Emitter::MoveAxis));
  module.Define("Expand", Method(&Emitter::Expand));
  module.Define("Slice", Method(&Emitter::Slice));
  module.Define("Concat", Method(&Emitter::Concat));
  module.Define("Pad", Method(&Emitter::Pad));
  module.Define("Gather", Method(&Emitter::Gather));
  module.Define("GatherElements", Method(&Emitter::GatherElements));

  module.Define("shape", ShapeOf);
  module.Define("dtype", Method(&Value::dtype));
  module.Define("rank", Method(&Value::rank));
  module.Define("static_size", Method(&Value::static_size));
  module.Define("size", Method(&Value::size));
  module.Define("is_constant", Method(&Value::is_constant));
  module.Define("constant", Method(&Value::constant));
  module.Define("ints", Method(&Value::ints));
  module.Define("number", Method(&Value::number));
}

}  // namespace opexpand::python
