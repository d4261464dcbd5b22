// Adds ops, rules, patterns and references that are written in Python to a toolkit.
#include "opexpand/python/bindings.h"
#include "opexpand/python/rule_frame.h"

namespace opexpand::python {
namespace {

// The package's Toolkit keeps the function alive. A reference from here would hide a cycle from the garbage collector.
class Callback {
 public:
  explicit Callback(const Object& function) : function_(function.get()) {}

  template <class... Arguments>
  Object operator()(const Arguments&... arguments) const {
    return Invoke(Object::Borrowed(function_), arguments...);
  }

 private:
  PyObject* function_;
};

// With the signature's defaults. None for one that has no value.
std::map<std::string, std::optional<Attribute>> AttributesOf(const Operation& op) {
  std::map<std::string, std::optional<Attribute>> attributes;
  for (const AttributeSpec& spec : op.signature().attributes) {
    const Attribute* value = op.Find(spec.name);
    attributes[spec.name] = value != nullptr ? std::optional(*value) : std::nullopt;
  }
  return attributes;
}

template <class T>
T Field(const Object& record, const char* name) {
  return FromPython<T>(record.Attr(name));
}

std::vector<Parameter> ParametersOf(const Object& list) {
  std::vector<Parameter> parameters;
  for (const Object& each : ItemsOf(list)) {
    parameters.push_back({Field<std::string>(each, "name"), Field<std::string>(each, "group"),
                          static_cast<Arity>(Field<int>(each, "arity"))});
  }
  return parameters;
}

OpTrait TraitNamed(const std::string& name) {
  using enum OpTrait;
  static const std::map<std::string, OpTrait> kTraits = {
      {"elementwise", kElementwise}, {"broadcasts", kBroadcasts},
      {"keeps_shape", kKeepsShape},  {"commutative", kCommutative},
      {"moves_data", kMovesData},    {"only_reshapes", kOnlyReshapes},
      {"selects", kSelects},         {"discontinuous", kDiscontinuous},
      {"bounded", kBounded},         {"grows_fast", kGrowsFast},
      {"periodic", kPeriodic}};
  Strings names;
  for (const auto& [known, trait] : kTraits) names.push_back(known);
  if (!kTraits.contains(name)) ThrowInvalid("the trait '{}' is none of {}", name, Join(names));
  return kTraits.at(name);
}

// All is read before the op is declared, so that a mistake leaves none half made.
void Declare(Toolkit& toolkit, const std::string& op, const Object& declaration) {
  OpSignature read = {.inputs = ParametersOf(declaration.Attr("inputs")),
                      .outputs = ParametersOf(declaration.Attr("outputs"))};
  for (const DType dtype : Field<std::vector<DType>>(declaration, "types")) {
    read.group_types["T"] = read.group_types["T"] | DTypeSet{dtype};
  }
  for (const auto& [name, value] : Field<std::map<std::string, Attribute>>(declaration, "defaults")) {
    read.Attr(name, value);
  }
  for (const auto& [name, example] : Field<std::map<std::string, Attribute>>(declaration, "required")) {
    read.RequiredAttr(name, example.kind());
  }
  for (const std::string& name : Field<Strings>(declaration, "traits")) read.Traits({TraitNamed(name)});
  if (Field<bool>(declaration, "random")) read.WithEffect(Effect::kRandom);
  OpSignature& signature = toolkit.rules().Declare(op);
  read.name = signature.name;
  read.domain = signature.domain;
  signature = std::move(read);
}

void AddRule(Toolkit& toolkit, const std::string& op, const Object& settings, const Callback& function) {
  Rule read;
  read.location = Field<std::string>(settings, "location");
  read.provider = Field<std::string>(settings, "provider");
  read.samples = Field<Strings>(settings, "samples");
  read.approximation = Field<std::string>(settings, "approximate");
  read.compute_in_float32 = Field<bool>(settings, "compute_in_float32");
  read.priority = Field<bool>(settings, "preferred") ? 1 : 0;
  read.opset = Field<std::optional<int>>(settings, "opset").value_or(kBaseOpset);
  read.op = op;
  read.name = Field<std::string>(settings, "name");
  read.body = [function](Emitter& e, const Op& node) {
    const Locked lock;
    const RuleFrame frame(e);
    return FromPython<Values>(function(frame.serial(), node.Inputs(), AttributesOf(node)));
  };
  for (const Rule* other : toolkit.rules().RulesFor(op)) {
    if (other->name == read.name) {
      ThrowInvalid("rule {} is registered twice: at {} and at {}", read.id(), other->location, read.location);
    }
  }
  Rule& added = toolkit.rules().Add(op, read.name, read.body);
  added = std::move(read);
}

PatternBody BodyOf(const Callback& function) {
  return [function](Emitter& e, const Values& variables) {
    const Locked lock;
    const RuleFrame frame(e);
    return FromPython<Value>(function(frame.serial(), variables, std::map<std::string, Attribute>()));
  };
}

}  // namespace

OpReference ReferenceOf(const Object& function) {
  if (function.is_none()) return nullptr;
  return [callback = Callback(function)](const Operation& op, const std::vector<Tensor>& inputs) {
    const Locked lock;
    return FromPython<std::vector<Tensor>>(callback(inputs, AttributesOf(op)));
  };
}

void DefineRegistration(Module& module) {
  module.Define("toolkit", [] { return std::make_shared<Workshop>(std::make_shared<Toolkit>()); });
  module.Define("load_plugin", [](const WorkshopHandle& shop, const std::string& path) {
    shop->Change([&](Toolkit& toolkit) { toolkit.LoadPlugin(path); });
  });
  module.Define("load_rules", [](const WorkshopHandle& shop, const std::string& path) {
    shop->Change([&](Toolkit& toolkit) { toolkit.LoadRules(path); });
  });
  // None for an op that is not declared.
  module.Define("attribute_names", [](const WorkshopHandle& shop, const std::string& op) {
    const auto signature = shop->Use([&](const Toolkit& toolkit) { return toolkit.ops().Find(op); });
    Strings names;
    for (const AttributeSpec& spec : signature ? signature->attributes : std::vector<AttributeSpec>()) {
      names.push_back(spec.name);
    }
    return signature ? std::optional(names) : std::nullopt;
  });
  module.Define("declare", [](const WorkshopHandle& shop, const std::string& op, const Object& declaration) {
    shop->Change([&](Toolkit& toolkit) { Declare(toolkit, op, declaration); });
  });
  module.Define("add_rule",
                [](const WorkshopHandle& shop, const std::string& op, const Object& settings, const Object& function) {
                  shop->Change([&](Toolkit& toolkit) { AddRule(toolkit, op, settings, Callback(function)); });
                });
  module.Define("set_reference", [](const WorkshopHandle& shop, const std::string& op, const Object& function) {
    shop->Change([&](Toolkit& toolkit) { toolkit.rules().SetReference(op, ReferenceOf(function)); });
  });
  module.Define("add_pattern", [](const WorkshopHandle& shop, const std::string& name, int variables,
                                  const Object& sought, const Object& replacement, const std::string& location) {
    shop->Change([&](Toolkit& toolkit) {
      toolkit.patterns().Add(name, variables, BodyOf(Callback(sought)), BodyOf(Callback(replacement)), location);
    });
  });
}

}  // namespace opexpand::python
