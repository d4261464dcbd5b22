#include "opexpand/formats/function_rules.h"

#include <algorithm>
#include <ranges>
#include <set>

#include <onnx/defs/schema.h>

#include "opexpand/formats/file.h"
#include "opexpand/formats/model_reader.h"
#include "opexpand/formats/parse.h"
#include "opexpand/formats/tensor_reader.h"
#include "opexpand/ops/op_versions.h"

namespace opexpand::inline internal {
namespace {

using onnx::AttributeProto;
using onnx::FunctionProto;

// The op as a node, whose attributes include the signature's defaults.
onnx::NodeProto NodeOf(const Op& op) {
  if (op.HasSubgraphs()) Decline("a function can't take a subgraph");
  onnx::NodeProto node;
  for (size_t i = 0; i < op.Inputs().size(); ++i) node.add_input(op.Has(i) ? Format("input{}", i) : "");
  for (size_t i = 0; i < op.output_count(); ++i) node.add_output(op.Wants(i) ? Format("output{}", i) : "");
  for (const AttributeSpec& spec : op.signature().attributes) {
    if (const Attribute* attribute = op.Find(spec.name)) WriteAttribute(spec.name, *attribute, *node.add_attribute());
  }
  return node;
}

// The function's body for this use of it, read as a model of one call. It has the op's present inputs and wanted
// outputs. A call of another function in it stays a node, for that function's own rule.
Graph Instantiate(const FunctionProto& function, const Op& op, const OpRegistry& ops) {
  constexpr std::string_view kDomain = "opexpand.function";
  onnx::ModelProto model;
  (*model.add_functions() = function).set_domain(kDomain);
  onnx::GraphProto& graph = *model.mutable_graph();
  onnx::NodeProto& call = *graph.add_node() = NodeOf(op);
  call.set_domain(kDomain);
  call.set_op_type(function.name());
  call.set_overload(function.overload());
  for (int i = 0; i < call.input_size(); ++i) {
    if (!op.Has(i)) continue;
    onnx::ValueInfoProto& input = *graph.add_input();
    input.set_name(call.input(i));
    WriteType(op.Input(i).abstract(), *input.mutable_type());
  }
  for (const std::string& output : call.output()) {
    if (!output.empty()) graph.add_output()->set_name(output);
  }
  return ModelFromProto(model, ops, "").graph;
}

// A constant as a C++ scalar, where that is what it stands for.
Operand Weakened(Value value) {
  if (!value.is_constant() || value.rank() != 0) return value;
  if (value.dtype() == DType::kFloat32) return value.number();
  return value.dtype() == DType::kInt64 ? Operand(value.ints()[0]) : Operand(value);
}

Values EmitFunction(const FunctionProto& function, Emitter& e, const Op& op, const OpRegistry& ops) {
  const Graph body = Instantiate(function, op, ops);
  Values values(body.values().size());
  auto input = body.inputs.begin();
  for (const Value value : op.Inputs()) {
    if (value.present()) values[(input++)->value] = value;
  }
  for (ValueId id = 0; id < body.value_count(); ++id) {
    if (const Tensor& constant = body.value(id).abstract.constant) values[id] = e.Constant(constant);
  }
  for (const Node& node : body.nodes()) {
    if (node.op.name() == "Constant") continue;
    const auto is_literal = [&](size_t i) {
      return node.inputs[i] == kNoValue || body.value(node.inputs[i]).abstract.constant;
    };
    const auto meets_tensor = [&](size_t i) {
      const OpSignature& signature = node.op.signature();
      if (!signature.declared() || signature.InputAt(i)->group.empty()) return false;
      for (size_t other = 0; other < node.inputs.size(); ++other) {
        if (!is_literal(other) && signature.InputAt(other)->group == signature.InputAt(i)->group) return true;
      }
      return false;
    };
    std::vector<Operand> operands;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value value = node.inputs[i] == kNoValue ? Value() : values[node.inputs[i]];
      operands.push_back(is_literal(i) && meets_tensor(i) ? Weakened(value) : value);
    }
    Values captures;
    for (const ValueId id : node.captures) captures.push_back(values[id]);
    const Values results = e.Emit(node.op, operands, captures, node.outputs.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (node.outputs[i] != kNoValue) values[node.outputs[i]] = results[i];
    }
  }
  Values results(op.output_count());
  auto output = body.outputs.begin();
  for (size_t i = 0; i < results.size(); ++i) {
    if (op.Wants(i)) results[i] = values[(output++)->value];
  }
  return results;
}

// An attribute without a default has the kind that its use states, or that the op which it is passed to expects.
std::optional<AttributeKind> KindFromUse(const std::string& name, const Repeated<onnx::NodeProto>& nodes,
                                         const OpRegistry& ops) {
  for (const onnx::NodeProto& node : nodes) {
    for (const AttributeProto& use : node.attribute()) {
      if (const auto kind = KindFromUse(name, use.g().node(), ops)) return kind;
      if (use.ref_attr_name() != name) continue;
      if (use.type() != AttributeProto::UNDEFINED) return KindOf(use.type());
      const auto signature = ops.Find(OpName(node.domain(), node.op_type()));
      if (const AttributeSpec* spec = signature ? signature->FindAttribute(use.name()) : nullptr) return spec->kind;
    }
  }
  return std::nullopt;
}

// Only a pure op may be merged with its twin, or folded. An op that is not declared yet may be random.
Effect EffectOf(const Repeated<onnx::NodeProto>& nodes, const OpRegistry& ops) {
  Effect effect = Effect::kPure;
  for (const onnx::NodeProto& node : nodes) {
    const auto signature = ops.Find(OpName(node.domain(), node.op_type()));
    effect = std::max(effect, signature ? signature->effect : Effect::kRandom);
    for (const AttributeProto& attribute : node.attribute()) {
      effect = std::max(effect, EffectOf(attribute.g().node(), ops));
    }
  }
  return effect;
}

// Functions leave their types open, so no input is cast on the way in.
void DeclareOp(const FunctionProto& function, RuleRegistry& rules) {
  const Effect effect = EffectOf(function.node(), rules.ops());
  OpSignature& signature = rules.Declare(OpName(function.domain(), function.name())).WithEffect(effect);
  for (const std::string& input : function.input()) signature.Input(input, "");
  for (const std::string& output : function.output()) {
    signature.Output(output, "", signature.outputs.empty() ? Arity::kRequired : Arity::kOptional);
  }
  for (const AttributeProto& attribute : function.attribute_proto()) {
    signature.Attr(attribute.name(),
                   attribute.has_t() ? TensorReader().Read(attribute.t()) : ReadPlainAttribute(attribute));
  }
  for (const std::string& attribute : function.attribute()) {
    const std::optional<AttributeKind> kind = KindFromUse(attribute, function.node(), rules.ops());
    if (!kind) ThrowInvalid("attribute '{}' is never used with a type; give it a default", attribute);
    signature.OptionalAttr(attribute, *kind);
  }
}

// Finds a misspelt name on loading; other faults show only with a node's attributes and types.
void CheckNames(const FunctionProto& function) {
  std::set<std::string_view> names(function.input().begin(), function.input().end());
  names.insert("");
  for (const onnx::NodeProto& node : function.node()) names.insert(node.output().begin(), node.output().end());
  for (const onnx::NodeProto& node : function.node()) {
    for (const std::string& input : node.input()) {
      if (!names.contains(input)) ThrowInvalid("{}: nothing produces its input '{}'", Describe(node), input);
    }
  }
  for (const std::string& output : function.output()) {
    if (!names.contains(output)) ThrowInvalid("nothing produces its output '{}'", output);
  }
}

// A sample is a comment "# sample: (inputs) => ...", with the comments that follow it.
Strings SamplesIn(const std::string& path) {
  if (!IsTextFile(path)) return {};
  const std::string text = PlainText(MappedFile(path).text());
  constexpr std::string_view kStart = "# sample:";
  Strings samples;
  bool is_open = false;
  for (const auto& range : std::views::split(text, '\n')) {
    std::string_view line(range.begin(), range.end());
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    if (line.starts_with(kStart) && line.find("=>") != std::string_view::npos) {
      samples.emplace_back(line.substr(kStart.size()));
      is_open = true;
    } else if (is_open && line.starts_with('#')) {
      samples.back().insert(0, std::string(line) + "\n");
    } else {
      is_open = false;
    }
  }
  return samples;
}

bool Calls(std::string sample, const std::string& op) {
  std::erase(sample, ' ');
  return sample.find("=" + op + "(") != std::string::npos || sample.find("=" + op + "<") != std::string::npos;
}

FunctionProto BodyOf(const onnx::OpSchema& schema, const Op& op) {
  if (!schema.HasContextDependentFunction()) return *schema.GetFunction(schema.function_opset_versions().back());
  const onnx::NodeProto node = NodeOf(op);
  std::vector<onnx::TypeProto> types(op.Inputs().size());
  for (size_t i = 0; i < types.size(); ++i) {
    if (op.Has(i)) WriteType(op.Input(i).abstract(), types[i]);
  }
  FunctionProto function;
  if (!schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(node, types), function,
                                            schema.context_dependent_function_opset_versions().back())) {
    Decline("ONNX has no body for these inputs and attributes");
  }
  return function;
}

}  // namespace

void AddFunctionRules(const std::string& path, RuleRegistry& rules) {
  const auto add = [&] {
    const auto model = std::make_shared<onnx::ModelProto>();
    ParseFunctionsFile(path, *model);
    if (model->functions().empty()) ThrowInvalid("has no functions");
    const std::string file = path.substr(path.find_last_of('/') + 1);
    const OpRegistry& ops = rules.ops();
    const Strings samples = SamplesIn(path);
    std::set<std::string> unused(samples.begin(), samples.end());
    for (FunctionProto& function : *model->mutable_functions()) {
      const std::string op = OpName(function.domain(), function.name());
      const auto imports_default = [](const auto& import) { return PlainDomain(import.domain()).empty(); };
      if (std::ranges::none_of(function.opset_import(), imports_default)) {
        function.add_opset_import()->set_version(kBaseOpset);
      }
      const auto declare = [&] {
        CheckNames(function);
        if (!ops.Find(op)) DeclareOp(function, rules);
      };
      WithContext([&] { return "function " + op; }, declare);
      const std::string name = function.overload().empty() ? file.substr(0, file.rfind('.')) : function.overload();
      const auto body = [model, &function, &ops](Emitter& e, const Op& use) {
        return EmitFunction(function, e, use, ops);
      };
      Rule& rule = rules.Add(op, name, body).Preferred();
      rule.WrittenFor(static_cast<int>(
          std::min<int64_t>(std::ranges::find_if(function.opset_import(), imports_default)->version(), kNewestOpset)));
      rule.location = file;
      rule.provider = path;
      for (const std::string& sample : samples) {
        if (Calls(sample, op) && unused.erase(sample) > 0) rule.Sample(sample);
      }
    }
    if (!unused.empty()) ThrowInvalid("this sample calls none of its functions: {}", *unused.begin());
  };
  WithContext([&] { return path; }, add);
}

void AddOnnxFunctionBodies(RuleRegistry& rules) {
  const OpRegistry& ops = rules.ops();
  for (const std::string& name : ops.Names()) {
    const OpHistory* history = FindOpHistory(name);
    if (history == nullptr || !rules.RulesFor(name).empty()) continue;
    // Bernoulli's body draws a 1 with probability 1 - p, and SequenceMap's is built from a subgraph.
    if (name == "Bernoulli" || name == "SequenceMap") continue;
    const onnx::OpSchema& schema = *history->newest().schema;
    if (!schema.HasFunction() && !schema.HasContextDependentFunction()) continue;
    const auto body = [&schema, &ops](Emitter& e, const Op& op) {
      return EmitFunction(BodyOf(schema, op), e, op, ops);
    };
    rules.Add(name, "onnx-function", body).WrittenFor(kNewestOpset).Priority(std::numeric_limits<int>::min());
  }
}

}  // namespace opexpand::inline internal
