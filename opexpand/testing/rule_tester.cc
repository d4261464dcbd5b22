#include "opexpand/testing/rule_tester.h"

#include <algorithm>
#include <functional>

#include "opexpand/expander/apply_rule.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/formats/temporary_folder.h"
#include "opexpand/measure/compare.h"
#include "opexpand/passes/rewrite.h"
#include "opexpand/runtime/ort_session.h"
#include "opexpand/testing/rule_cases.h"

namespace opexpand {
namespace {

using Tensors = std::vector<Tensor>;

template <class Body>
auto UnlessRefused(const Body& body) -> std::optional<decltype(body())> {
  try {
    return body();
  } catch (const Error&) {
    return std::nullopt;
  }
}

// The inferred model, with each node of the rule's op replaced by the rule's patch. A rule without a body stands for
// the op's kernel, which the executor prefers.
Model Expanded(const Model& model, const Rule& rule, const Context& context) {
  if (!rule.body) return model;
  const Graph& graph = model.graph;
  Emitter e(context.ops, context.infer);
  Values values(graph.value_count());
  for (const GraphInput& input : graph.inputs) {
    values[input.value] = e.Input(graph.value(input.value).name, graph.value(input.value).abstract);
  }
  const auto look_up = [&](const ValueIds& ids) {
    Values found;
    for (const ValueId id : ids) {
      if (id != kNoValue && !values[id].present()) values[id] = e.Constant(graph.value(id).abstract.constant);
      found.push_back(id == kNoValue ? Value() : values[id]);
    }
    return found;
  };
  for (const Node& node : graph.nodes()) {
    ValueIds outputs = node.outputs;
    Values results;
    if (node.op.name() == rule.op) {
      std::vector<bool> wanted;
      for (const ValueId id : outputs) wanted.push_back(id != kNoValue);
      std::erase(outputs, kNoValue);
      results =
          e.Inline(BuildPatch(rule, graph.CallOf(node), wanted, context.ops, context.infer), look_up(node.Operands()));
    } else {
      results = e.Emit(node.op, IntList(look_up(node.inputs)).items, look_up(node.captures), outputs.size());
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] != kNoValue) values[outputs[i]] = results[i];
    }
  }
  ValueIds ids;
  Strings names;
  for (const GraphOutput& output : graph.outputs) {
    ids.push_back(output.value);
    names.push_back(output.name);
  }
  return {.graph = e.Finish(look_up(ids), names), .other_opsets = model.other_opsets};
}

void CheckInferred(const Graph& graph, const Tensors& actual, const DimSizes& sizes) {
  for (size_t i = 0; i < actual.size(); ++i) {
    const Abstract& inferred = graph.value(graph.outputs[i].value).abstract;
    const Abstract real = {.dtype = actual[i].dtype(), .shape = Shape::OfSizes(actual[i].sizes())};
    bool holds =
        (inferred.dtype == real.dtype || inferred.dtype == DType::kUnknown) && Both(inferred.shape, real.shape);
    for (int64_t axis = 0; holds && inferred.shape.has_rank() && axis < real.shape.rank(); ++axis) {
      const auto named = sizes.find(inferred.shape[axis].symbol());
      holds = named == sizes.end() || real.shape[axis].Is(named->second);
    }
    if (!holds) ThrowInvalid("'{}' is inferred as {}, but is {}", graph.outputs[i].name, inferred, real);
  }
}

// Inputs, and what is known of their outputs.
struct Case {
  DimSizes sizes;
  Feeds inputs;
  bool is_extreme = false;
  bool may_be_invalid = false;  // Then a rule may refuse it.
  std::string reference;        // Who gave `expected`; empty if nobody has yet.
  bool is_independent = false;
  Tensors expected;
  DType precision = DType::kFloat64;  // The coarsest type that the reference computed in.

  bool is_empty() const {
    return std::ranges::any_of(sizes, [](const auto& size) { return size.second == 0; });
  }
  int64_t element_count() const {
    int64_t count = 0;
    for (const auto& [name, tensor] : inputs) count += tensor.element_count();
    return count;
  }
};

// Tests all the rules of one op.
class OpTester {
 public:
  OpTester(std::string_view op, const Context& context, const KernelRegistry& kernels, Strings libraries,
           OpReference reference)
      : context_(context),
        kernels_(kernels),
        op_(*context.ops.Get(op)),
        rules_(context.rules.RulesFor(op)),
        kernel_{.op = op_.name, .name = "kernel", .location = "a kernel"},
        reference_(reference ? std::move(reference) : context.rules.ReferenceFor(op)),
        ort_options_{.op_libraries = std::move(libraries)} {
    if (std::ranges::count(OpsWithUsersKernels(kernels, context.ops), op_.name) > 0) rules_.push_back(&kernel_);
    smallest_failure_.resize(rules_.size(), INT64_MAX);
    for (const Rule* rule : rules_) tests_.push_back({.rule = rule->id(), .location = rule->location});
  }

  std::vector<RuleTest> Run() {
    for (const std::string& text : SamplesOf(op_.name, context_.rules)) {
      try {
        for (const DType dtype : DTypesToTry(text, op_, context_.ops)) {
          const TypedSample sample(text, op_, dtype, context_.ops);
          if (sample.HoldsStatedValues()) TestSample(sample);
        }
      } catch (const Error& error) {
        for (size_t i = 0; i < rules_.size(); ++i) Fail(i, 0, Format("bad sample: {}", error.what()), text + "\n");
      }
    }
    return tests_;
  }

 private:
  void Fail(size_t rule, int64_t size, std::string failure, std::string text) {
    if (size >= smallest_failure_[rule]) return;
    smallest_failure_[rule] = size;
    tests_[rule].failure = std::move(failure);
    tests_[rule].failing_case = std::move(text);
  }

  // Unfused, the executor rounds 16-bit floats after each node, as a backend would.
  Executor Compile(const Model& model, DType dtype) const {
    return {model, context_, kernels_, {.threads = 1, .fuse = !IsHalf(dtype)}};
  }

  Model Inferred(Model model, const DimSizes& fixed) const {
    NamedBounds bounds;
    for (const auto& [name, size] : fixed) bounds[name] = {size, size};
    SetDims(model, bounds);
    InferGraph(model.graph, context_.infer);
    return model;
  }

  // ONNX Runtime is asked in float32 where it lacks the float type, and always for the 16-bit ones.
  void AskOrt(const TypedSample& sample, std::vector<Case>& cases) const {
    for (const DType dtype : {sample.dtype(), DType::kFloat32}) {
      if (IsHalf(dtype) || (dtype != sample.dtype() && !IsFloat(sample.dtype()))) continue;
      const TypedSample twin = sample.As(dtype);
      const auto session = UnlessRefused([&] { return OrtSession::FromText(twin.text(), ort_options_); });
      if (!session) continue;
      for (Case& each : cases) {
        if (each.is_empty()) continue;  // It gets some empty shapes wrong, and crashes on others.
        const auto run = [&] { return session->Run(InputsFor(twin.model().graph, each.inputs)); };
        const std::optional<Tensors> outputs = UnlessRefused(run);
        each.may_be_invalid = !outputs;
        if (!outputs || (op_.effect != Effect::kPure && UnlessRefused(run) != outputs)) continue;
        each.expected = *outputs;
        each.reference = "ONNX Runtime";
        each.is_independent = true;
        each.precision = dtype;
      }
      return;
    }
  }

  // For a sample that is just one node.
  void AskReference(const Graph& graph, std::vector<Case>& cases) const {
    const auto node = std::ranges::find(graph.nodes(), op_.name, [](const Node& each) { return each.op.name(); });
    const auto is_given = [&](ValueId id) {
      return graph.value(id).producer == kNoNode || graph.value(id).abstract.constant;
    };
    const auto is_result = [&](const GraphOutput& output) {
      return std::ranges::count(node->outputs, output.value) > 0;
    };
    if (node == graph.nodes().end() || !std::ranges::all_of(node->Operands(), is_given) ||
        !std::ranges::all_of(graph.outputs, is_result)) {
      return;
    }
    const auto widened = [](const Tensor& tensor) {
      return IsFloat(tensor.dtype()) ? Converted(tensor, DType::kFloat64) : tensor;
    };
    for (Case& each : cases) {
      if (each.is_empty()) continue;
      Tensors inputs;
      for (const ValueId id : node->inputs) {
        const bool is_input = id != kNoValue && !graph.value(id).abstract.constant;
        inputs.push_back(widened(is_input         ? each.inputs.at(graph.value(id).name)
                                 : id == kNoValue ? Tensor()
                                                  : graph.value(id).abstract.constant));
      }
      const Tensors results = reference_(node->op, inputs);
      for (const GraphOutput& output : graph.outputs) {
        const size_t place = std::ranges::find(node->outputs, output.value) - node->outputs.begin();
        if (place >= results.size() || !results[place]) {
          ThrowInvalid("the reference gives nothing for output {}", place);
        }
        each.expected.push_back(results[place]);
        if (results[place].dtype() == DType::kFloat32) each.precision = DType::kFloat32;
      }
      each.reference = "the reference";
      each.is_independent = true;
    }
  }

  std::vector<Case> OrdinaryCases(const TypedSample& sample, const Graph& inferred) const {
    std::vector<Case> cases;
    for (const DimSizes& sizes : sample.Sizes()) cases.push_back({.sizes = sizes, .inputs = sample.Inputs(sizes)});
    if (!sample.StatesOutputs()) {
      reference_ ? AskReference(inferred, cases) : AskOrt(sample, cases);
      return cases;
    }
    cases.resize(1);
    for (const GraphOutput& output : inferred.outputs) {
      const DType dtype = inferred.value(output.value).abstract.dtype;
      cases[0].expected.push_back(sample.StatedOutput(output.name, IsCompute(dtype) ? dtype : sample.dtype()));
    }
    cases[0].reference = "the sample";
    cases[0].is_independent = true;
    cases[0].precision = DType::kFloat32;
    return cases;
  }

  void AddExtremeCases(const TypedSample& sample, std::vector<Case>& cases) const {
    const bool applies = sample.dtype() == DType::kFloat32 || sample.dtype() == DType::kFloat16;
    if (!applies || op_.effect != Effect::kPure) return;
    const TypedSample wide = sample.As(DType::kFloat64);
    if (wide.text() == sample.text()) return;
    const std::optional<Executor> executor = UnlessRefused([&] { return Compile(wide.model(), wide.dtype()); });
    if (!executor) return;
    for (const ValueKind magnitude : {ValueKind::kHundreds, ValueKind::kOffset, ValueKind::kSmall}) {
      const DimSizes sizes = cases[0].sizes;
      const Feeds inputs = sample.Inputs(sizes, magnitude);
      if (inputs == cases[0].inputs) return;
      const auto outputs = UnlessRefused([&] { return executor->Run(InputsFor(wide.model().graph, inputs)); });
      if (!outputs) continue;
      // Such inputs magnify rounding errors. The faults sought here are far larger.
      cases.push_back({.sizes = sizes,
                       .inputs = inputs,
                       .is_extreme = true,
                       .reference = "float64",
                       .expected = *outputs,
                       .precision = DType::kFloat16});
    }
  }

  void TestSample(const TypedSample& sample) {
    const Model dynamic = Inferred(sample.model(), {});
    std::vector<Case> cases = OrdinaryCases(sample, dynamic.graph);
    AddExtremeCases(sample, cases);
    for (size_t rule = 0; rule < rules_.size(); ++rule) {
      TestRule(rule, sample, dynamic, cases);
      for (Case& each : cases) {
        if (each.sizes.empty() || (&each != cases.data() && (each.is_extreme || IsHalf(sample.dtype())))) continue;
        const auto fixed = UnlessRefused([&] { return Inferred(sample.model(), each.sizes); });
        if (fixed) TestRule(rule, sample, *fixed, {&each, 1});
      }
    }
  }

  void TestRule(size_t index, const TypedSample& sample, const Model& model, std::span<Case> cases) {
    RuleTest& test = tests_[index];
    const Rule& rule = *rules_[index];
    const bool is_static = DimNames(model.graph).empty();
    const auto fail = [&](const Case& each, const Error& error) {
      const std::string setting = Format("{}, {} shapes", sample.dtype(), is_static ? "static" : "dynamic");
      Fail(index, each.element_count(), Format("{}: {}", setting, error.what()), CaseText(sample, each.inputs));
    };
    const auto lacks_kernel = [&](const Node& node) {
      return node.op.name() == op_.name && kernels_.Find(model.graph.CallOf(node)) == nullptr;
    };
    if (!rule.body && std::ranges::any_of(model.graph.nodes(), lacks_kernel)) {
      test.declined = Format("it is not for {}", sample.dtype());
      return;
    }
    std::optional<Model> expanded;
    std::optional<Executor> executor;
    try {
      expanded = Expanded(model, rule, context_);
      executor = Compile(*expanded, sample.dtype());
    } catch (const Error& error) {
      // The executor draws no random numbers, so only the types of such an expansion are checked.
      if (expanded && op_.effect == Effect::kRandom && !cases[0].is_independent) {
        ++test.cases;
        return;
      }
      const bool declines = error.kind() == ErrorKind::kUnsupported && (!expanded || !cases[0].is_independent);
      if (declines && test.declined.empty()) test.declined = error.what();
      if (!declines && !cases[0].may_be_invalid && !cases[0].is_empty()) fail(cases[0], error);
      return;
    }
    std::optional<OrtSession> written;
    for (Case& each : cases) {
      std::optional<Tensors> actual;
      try {
        actual = executor->Run(each.inputs);
        CheckInferred(model.graph, *actual, each.sizes);
        CheckInferred(expanded->graph, *actual, each.sizes);
        CheckValues(rule, sample, each, *actual);
        WithContext([] { return Format("written for opset {} and run on ONNX Runtime", kOldestOpset); },
                    [&] {
                      if (&each == cases.data() && each.is_independent && rule.body) {
                        written = WriteForOrt(*expanded, sample.dtype());
                      }
                      if (written && each.is_independent) CheckValues(rule, sample, each, written->Run(each.inputs));
                    });
        ++test.cases;
        test.referenced += each.is_independent ? 1 : 0;
      } catch (const Error& error) {
        if (actual || !each.may_be_invalid) fail(each, error);
      }
    }
  }

  // The primitives of the oldest opset, if they suffice and ONNX Runtime has them in this dtype.
  std::optional<OrtSession> WriteForOrt(const Model& model, DType dtype) const {
    if (dtype != DType::kFloat32 && dtype != DType::kInt64) return std::nullopt;
    try {
      const std::string path = folder_.File("rule.onnx");
      WriteModel(Rewrite(model, Target::Builtin("core"), context_, {.opset = kOldestOpset}).model, path);
      return OrtSession::FromFile(path);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnsupported) throw;
      return std::nullopt;
    }
  }

  // Without a reference, the first exact rule to run sets the values for the others.
  void CheckValues(const Rule& rule, const TypedSample& sample, Case& each, const Tensors& actual) const {
    if (each.reference.empty() && op_.effect == Effect::kPure && rule.approximation.empty()) {
      each.reference = rule.id();
      each.expected = actual;
    }
    for (size_t i = 0; i < each.expected.size(); ++i) {
      const Tensor& given = each.expected[i];
      if (!given || (each.is_extreme && !IsFloat(given.dtype()))) continue;
      const bool in_other_type = IsFloat(given.dtype()) && IsFloat(actual[i].dtype()) &&
                                 (each.is_extreme || each.precision != sample.dtype() || reference_);
      const Tensor expected = in_other_type ? Converted(given, actual[i].dtype()) : given;
      Tolerance tolerance;
      for (const DType dtype : {each.precision, sample.dtype(), expected.dtype(),
                                rule.approximation.empty() ? DType::kFloat64 : DType::kBFloat16}) {
        const Tolerance candidate = DefaultTolerance(dtype, expected);
        if (IsFloat(dtype) && candidate.rtol > tolerance.rtol) tolerance = candidate;
      }
      const Comparison comparison = Compare(actual[i], expected, tolerance);
      if (!comparison.matches()) {
        ThrowInvalid("'{}' against {}: {}", sample.model().graph.outputs[i].name, each.reference, comparison.mismatch);
      }
    }
  }

  const Context& context_;
  const KernelRegistry& kernels_;
  const OpSignature& op_;
  std::vector<const Rule*> rules_;
  const Rule kernel_;
  OpReference reference_;
  OrtOptions ort_options_;
  TemporaryFolder folder_;
  std::vector<RuleTest> tests_;
  Ints smallest_failure_;  // For each rule, in elements of input.
};

}  // namespace

RuleTest::Outcome RuleTest::outcome() const {
  if (!failure.empty()) return Outcome::kFailed;
  if (cases == 0) return Outcome::kNotRun;
  return referenced == 0 ? Outcome::kNoReference : Outcome::kPassed;
}

std::vector<RuleTest> TestRules(std::string_view op, const Context& context, const KernelRegistry& kernels,
                                const Strings& ort_op_libraries, OpReference reference) {
  return OpTester(op, context, kernels, ort_op_libraries, std::move(reference)).Run();
}

Strings OpsWithUsersKernels(const KernelRegistry& kernels, const OpRegistry& ops) {
  static const Strings kBuiltin = [] {
    KernelRegistry builtin;
    RegisterBuiltinKernels(builtin);
    return builtin.Ops();
  }();
  Strings names = kernels.Ops();
  // An ordered op needs a job of several ranks.
  std::erase_if(names, [&](const std::string& op) {
    return std::ranges::binary_search(kBuiltin, op) || !ops.Find(op) || ops.Get(op)->effect == Effect::kOrdered;
  });
  return names;
}

std::string ToString(const RuleTest& test) {
  switch (test.outcome()) {
    case RuleTest::Outcome::kPassed:
      return Format("passed        {}: {} cases, {} with an independent reference", test.rule, test.cases,
                    test.referenced);
    case RuleTest::Outcome::kNoReference:
      return Format("no reference  {}: {} cases are consistent, but none has an independent reference", test.rule,
                    test.cases);
    case RuleTest::Outcome::kNotRun:
      return Format("not run       {} ({}): it needs a sample that it does not decline: {}", test.rule, test.location,
                    test.declined);
    default: return Format("FAILED        {} ({}): {}\n{}", test.rule, test.location, test.failure, test.failing_case);
  }
}

std::string RecipeOf(const Rule& rule, const Context& context) {
  const OpSignature& op = *context.ops.Get(rule.op);
  std::string refusal;
  for (const std::string& text : SamplesOf(rule.op, context.rules)) {
    for (const DType dtype : {DType::kFloat32, DType::kInt32, DType::kUInt8, DType::kBool}) {
      try {
        if (std::ranges::count(DTypesToTry(text, op, context.ops), dtype) == 0) continue;
        Model model = TypedSample(text, op, dtype, context.ops).model();
        InferGraph(model.graph, context.infer);
        return ModelText(Expanded(model, rule, context), /*whole=*/false);
      } catch (const Error& error) {
        refusal = error.what();
      }
    }
  }
  return Format("There is no sample to show it on: {}\n", refusal);
}

}  // namespace opexpand
