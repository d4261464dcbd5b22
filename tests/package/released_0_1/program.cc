// Written against version 0.1.0, with every header that it installed. Never edit it: later versions must build and run
// it.
#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <tuple>

#include <opexpand/emitter/emitter.h>
#include <opexpand/emitter/helpers.h>
#include <opexpand/emitter/value.h>
#include <opexpand/executor/executor.h>
#include <opexpand/expander/context.h>
#include <opexpand/expander/convert.h>
#include <opexpand/expander/fuse.h>
#include <opexpand/expander/lower.h>
#include <opexpand/expander/op_limits.h>
#include <opexpand/expander/pattern.h>
#include <opexpand/expander/prepare.h>
#include <opexpand/expander/rewrite.h>
#include <opexpand/expander/rule.h>
#include <opexpand/expander/target.h>
#include <opexpand/formats/model_file.h>
#include <opexpand/formats/tensor_file.h>
#include <opexpand/infer/broadcast.h>
#include <opexpand/infer/collectives.h>
#include <opexpand/infer/cpp_infer.h>
#include <opexpand/infer/expander_infer.h>
#include <opexpand/infer/promotion.h>
#include <opexpand/ir/abstract.h>
#include <opexpand/ir/attribute.h>
#include <opexpand/ir/dim.h>
#include <opexpand/ir/dispatch.h>
#include <opexpand/ir/dtype.h>
#include <opexpand/ir/error.h>
#include <opexpand/ir/graph.h>
#include <opexpand/ir/half.h>
#include <opexpand/ir/model.h>
#include <opexpand/ir/operation.h>
#include <opexpand/ir/order.h>
#include <opexpand/ir/shape.h>
#include <opexpand/ir/signature.h>
#include <opexpand/ir/tensor.h>
#include <opexpand/ir/text.h>
#include <opexpand/kernels/kernel.h>
#include <opexpand/kernels/parallel.h>
#include <opexpand/kernels/transport.h>
#include <opexpand/kernels/world.h>
#include <opexpand/opexpand.h>
#include <opexpand/toolkit/assessment.h>
#include <opexpand/toolkit/picture.h>
#include <opexpand/toolkit/plugin.h>
#include <opexpand/toolkit/toolkit.h>
#include <opexpand/toolkit/version.h>
#include <opexpand/verify/compare.h>
#include <opexpand/verify/inputs.h>
#include <opexpand/verify/ort_session.h>
#include <opexpand/verify/rule_tester.h>
#include <opexpand/verify/verify.h>

using namespace opexpand;

// Names that a user may well have, and that opexpand has inside.
struct Step {};
struct Layout {};
struct Pass {};
struct Region {};

namespace {

void Require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

bool Has(const Graph& graph, const std::string& op) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) { return node.op.name() == op; });
}

Model Parse(const Toolkit& toolkit, const std::string& graph) {
  return toolkit.Parse(R"(<ir_version: 10, opset_import: ["" : 20, "old" : 1]> )" + graph);
}

void Extend(Toolkit& toolkit) {
  toolkit.rules().Declare("old.Cube").Input("x").Output("y").Types("T", kFloatTypes).Attr("gain", 1.0);
  const auto cube = [](Emitter&, const Op& op) { return op.Float("gain") * op.Input(0) * op.Input(0) * op.Input(0); };
  toolkit.rules().Add("old.Cube", "product", cube).ComputeInFloat32().Sample(R"(# x = [1, 2]
# y = [1, 8]
(T[2] x) => (y) { y = old.Cube(x) })");
  toolkit.patterns().Add(
      "cube", [](Emitter&, Value x) { return x * x * x; }, [](Emitter& e, Value x) { return e.Emit("old.Cube", {x}); });

  toolkit.ops().Declare("old.Twice").Input("x").Output("y");
  toolkit.cpp_infer().Register("old.Twice",
                               [](const Call& call, const ExpanderInfer&) { return Abstracts{call.Input(0).type()}; });
  const auto twice = [](const Call& call) -> SizedKernel {
    return {[count = call.Input(0).shape.element_count().size()](const Buffers& buffers) {
      const auto* in = static_cast<const float*>(buffers.inputs[0]);
      auto* out = static_cast<float*>(buffers.outputs[0]);
      ParallelFor(count, 1, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) out[i] = 2 * in[i];
      });
    }};
  };
  toolkit.kernels().Add("old.Twice", {DType::kFloat32}, Unprepared(twice));
  toolkit.AddTarget(Target::Parse("format = 1\nextends = 'core'\nops = ['old.Cube']", "mine.toml", toolkit.ops()));
}

void UseTheToolkit(const Toolkit& toolkit) {
  const Model model = Parse(toolkit, "g (float[n] x) => (float[n] y) { a = old.Cube<gain = 0.5>(x) y = old.Twice(a) }");
  const Tensor x = Tensor::FromDoubles(DType::kFloat32, {2}, {2, -3});
  WriteTensor({"x", x}, "x.npy");
  const Tensor y = toolkit.Compile(model, {.threads = 1}).Run({{"x", ReadTensor("x.npy").tensor}})[0];
  Require(Compare(y, Tensor::FromDoubles(DType::kFloat32, {2}, {8, -27})).matches(), "run");
  const auto [rewritten, findings, blocked, bytes] = Assess(toolkit, model, Target::Builtin("core"));
  Require(blocked == 1 && findings[0].decision.op == "old.Twice" && bytes > 0, "assess");
  const std::vector<RuleTest> tests = TestRules("old.Cube", toolkit.job_context(), toolkit.kernels());
  Require(tests.at(0).outcome() == RuleTest::Outcome::kPassed, "test rules");

  const Model gelu = Parse(toolkit, "g (float[n,4] x) => (float[n,4] y) { y = Gelu(x) }");
  const auto rewrite = &Toolkit::Rewrite;
  const Rewritten core = (toolkit.*rewrite)(gelu, Target::Builtin("core"), {.opset = 13, .partial = false});
  Toolkit::Save(core.model, "core.onnx");
  const Model loaded = toolkit.Load("core.onnx");
  Require(loaded.opset == 13 && Has(loaded.graph, "Erf") && core.decisions.size() == 1, "rewrite");
  Require(toolkit.Verify({gelu}, {loaded, "core.onnx"}, {.rtol = 1e-3}).verdict() == Verdict::kPassed, "verify");
  const Sample sample = SeededSample(gelu, 0, {{"n", 3}});
  Require(OrtSession::FromFile("core.onnx").Run(sample.inputs)[0].sizes() == Ints{3, 4}, "ONNX Runtime");
  WritePicture(toolkit.Inferred(loaded).graph, "core.dot");
}

void UseThePieces(const Toolkit& toolkit) {
  Model model = Parse(toolkit, R"(g (float[n] x, float k) => (float[n] y) {
      a = Mul(x, x) b = Mul(a, x) c = Relu(b) y = Add(c, k) })");
  FixInputShape(model, "x", {4});
  FreezeInput(model, "k", Tensor::FromDoubles(DType::kFloat32, {}, {1}));
  CutModel(model, {}, {"c"}, toolkit.infer());
  ConvertModel(model, {{DType::kFloat32, DType::kFloat64}}, toolkit.context());
  Require(ToString(model.graph.value(InputNamed(model.graph, "x").value).abstract) == "float64[4]", "prepare");

  const Target target = toolkit.FindTarget("mine");
  const Legality legality = [&](const Call& call) { return target.WhyIllegal(call); };
  const Context given = toolkit.context();
  const Spelling spelling = given.spelling;
  const Context context{given.ops, given.rules, given.infer, spelling, given.evaluate, given.patterns};
  std::vector<Fusion> fusions;
  Require(MayFuse(model.graph, context), "may fuse");
  const Graph fused = Fuse(model.graph, context, legality, fusions);
  const Lowered lowered = Lower(SortTopologically(fused), context, {.legality = legality});
  Require(lowered.complete() && Has(lowered.graph, "old.Cube") && !Has(lowered.graph, "Relu"), "fuse and lower");
  const TypeMap back = {{DType::kFloat64, DType::kFloat32}};
  Require(Has(ConvertTypes(lowered.graph, back, Interface::kKept, context), "Cast"), "convert");
  const Call call = lowered.graph.CallOf(lowered.graph.node(0));
  Require(ConvertedType(call, true, 0, back) == DType::kFloat32, "converted type");
  Require(BrokenLimit({.types = DTypeSet{DType::kInt8}}, call, {}).has_value(), "limits");
  Require(Rewrite(model, target, context).fusions.size() == 1, "rewrite with a context");

  Require(Broadcasts("Add") && !Broadcasts("Relu") && BroadcastDims(1, 5) == Dim(5), "broadcasts");
  Require(Promote(DType::kInt8, DType::kUInt8) == DType::kInt16, "promotion");
  Require(Dispatch(DType::kFloat16, []<class T>() { return sizeof(T); }) == sizeof(Float16), "dispatch");
  const auto& [name, group, arity] = toolkit.ops().Get("Relu")->inputs[0];
  Require(name == "X" && group == "T" && arity == Arity::kRequired, "signature");
  const Group everyone = World().GroupNamed(kWorldGroup);
  Require(everyone.size() == 1 && everyone.members == Members{0}, "world");
}

}  // namespace

int main() try {
  [[maybe_unused]] const std::tuple<Step, Layout, Pass, Region> own;
  Toolkit toolkit;
  Extend(toolkit);
  UseTheToolkit(toolkit);
  UseThePieces(toolkit);
  std::puts("All of it works on " OPEXPAND_VERSION);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
