#include "tests/fuzz/fuzzers/entry_points.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <sstream>
#include <stdexcept>

#include "opexpand/formats/model_file.h"
#include "opexpand/formats/npy.h"
#include "opexpand/formats/temporary_folder.h"
#include "opexpand/measure/samples.h"
#include "tests/support/support.h"

namespace opexpand::fuzz {
namespace {

using test::ErrorOf;
using test::SharedToolkit;

struct Variant {
  Target target;
  RewriteOptions options;
};

const std::vector<Variant>& Variants() {
  static const std::vector<Variant> variants = [] {
    const auto target = [](const std::string& name) { return SharedToolkit().FindTarget(name); };
    std::vector<Variant> list = {
        {target("core"), {}},
        {target("core"), {.opset = kOldestOpset, .lowering = {.implicit_casts = true, .allow_approximate = true}}},
        {target("onnx"), {.opset = kOldestOpset}},
        {target("onnx"), {.opset = kNewestOpset}},
    };
    for (const std::string& name : Target::BuiltinNames()) list.push_back({target(name), {.partial = true}});
    return list;
  }();
  return variants;
}

std::string ScratchFile(std::string_view name) {
  static const TemporaryFolder folder;
  return folder.File(name);
}

// Folding may make constants of up to 1 GiB, on which a fuzzer would spend its time. These are left to run time.
Context ContextThatFoldsLittle() {
  Context context = SharedToolkit().context();
  context.evaluate = [evaluate = context.evaluate](const Call& call) {
    constexpr int64_t kMostElements = 1 << 20;
    for (const Abstract* output : call.outputs) {
      if (output != nullptr && output->shape.element_count().min() > kMostElements) ThrowUnsupported("too large");
    }
    return evaluate(call);
  };
  return context;
}

void RequireReadable(const std::string& path) {
  const std::string refusal = ErrorOf([&] { SharedToolkit().Load(path); });
  if (!refusal.empty()) throw std::logic_error("what was written does not read back: " + refusal);
}

void RewriteAndWrite(Model model, const Variant& variant, std::string_view file_name) {
  if (variant.target.demands().static_shapes) {
    NamedBounds sizes;
    for (const std::string& name : DimNames(model.graph)) sizes[name] = {2, 2};
    SetDims(model, sizes);
  }
  const std::string path = ScratchFile(file_name);
  Toolkit::Save(Rewrite(model, variant.target, ContextThatFoldsLittle(), variant.options).model, path);
  RequireReadable(path);
}

std::string ProcessFile(std::string_view contents, size_t variant, std::string_view file_name) {
  const std::string path = ScratchFile(file_name);
  test::WriteFile(path, contents);
  return ErrorOf([&] {
    const Model model = SharedToolkit().Load(path);
    ErrorOf([&] { ModelText(SharedToolkit().Inferred(model), /*whole=*/false); });
    RewriteAndWrite(model, Variants()[variant], file_name);
  });
}

std::string ProcessBinary(std::string_view input, size_t variant) { return ProcessFile(input, variant, "model.onnx"); }

std::string ProcessText(std::string_view input, size_t variant) { return ProcessFile(input, variant, "model.onnxtxt"); }

// A run has no limit on time or memory, so only one that is known to be short is worth a fuzzer's while.
bool RunsBriefly(const Graph& graph) {
  constexpr int64_t kMostElements = 1 << 16;
  for (const Node& node : graph.nodes()) {
    if (node.op.name() == "Loop") return false;
    for (const auto& [name, attribute] : node.op.attributes()) {
      if (const auto* body = attribute.As<Subgraph>(); body != nullptr && !RunsBriefly(**body)) return false;
    }
  }
  return std::ranges::all_of(graph.values(), [](const GraphValue& value) {
    return value.abstract.shape.element_count().max() <= kMostElements;
  });
}

std::string ProcessRun(std::string_view input, size_t variant) {
  const std::string path = ScratchFile(input.starts_with('#') ? "model.onnxtxt" : "model.onnx");
  test::WriteFile(path, input);
  return ErrorOf([&] {
    const Model model = SharedToolkit().Load(path);
    Model sized = model;
    NamedBounds bounds;
    DimSizes sizes;
    for (const std::string& name : DimNames(model.graph)) {
      const int64_t size = sizes[name] = static_cast<int64_t>((variant + 2) % 4);
      bounds[name] = {size, size};
    }
    SetDims(sized, bounds);
    const Model lowered = Rewrite(sized, Variants()[0].target, ContextThatFoldsLittle(), {}).model;
    if (!RunsBriefly(SharedToolkit().Inferred(lowered).graph)) ThrowUnsupported("it may run for long");
    const Feeds inputs = SeededSample(model, 0, sizes).inputs;
    for (const bool fuse : {true, false}) SharedToolkit().Compile(model, {.threads = 1, .fuse = fuse}).Run(inputs);
  });
}

std::string ProcessNpy(std::string_view input, size_t /*variant*/) {
  Tensor tensor;
  std::string refusal = ErrorOf([&] { tensor = ParseNpy(input); });
  if (tensor && ParseNpy(NpyHeader(tensor).append(tensor.data<char>(), tensor.bytes().size())) != tensor) {
    throw std::logic_error("the tensor changes when it is written and read");
  }
  return refusal;
}

std::string ProcessTarget(std::string_view input, size_t /*variant*/) {
  // It has what a target's limits speak of: attributes, weights, optional inputs, broadcasts and several types.
  static const Model model = test::Parse(R"(
    g (float[1,2,4,4] x, int64[2] at) => (float[1,2,4,2] y, int64[1,2,4,4] i)
      <float[2,2,1,1] w = {1, 2, 3, 4}, float[1] b = {0.5}, int64[1] k = {4}> {
      c = Conv<strides = [1, 1]>(x, w)
      s = Add(c, b)
      p = Softmax<axis = 1>(s)
      t, i = TopK(p, k)
      y = Gather<axis = 3>(t, at)
    })",
                                         13);
  return ErrorOf([&] {
    const Target target = Target::Parse(input, ScratchFile("target.toml"), SharedToolkit().ops());
    target.NotesFor(model.graph);
    SharedToolkit().Rewrite(model, target);
  });
}

std::string ProcessEinsum(std::string_view input, size_t variant) {
  std::istringstream lines{std::string(input)};
  std::string equation;
  std::getline(lines, equation);
  Strings names;
  Strings inputs;
  for (std::string line; std::getline(lines, line);) {
    Strings dims;
    for (const unsigned char dim : line) dims.push_back(std::isdigit(dim) ? Format("{:c}", dim) : Format("n{}", dim));
    names.push_back(Format("x{}", names.size()));
    inputs.push_back(dims.empty() ? "float " + names.back() : Format("float[{}] {}", Join(dims), names.back()));
  }
  const std::string text =
      Format(R"(g ({}) => (y) {{ y = Einsum<equation = "{}">({}) }})", Join(inputs), equation, Join(names));
  return ErrorOf([&] { RewriteAndWrite(test::Parse(text), Variants()[variant], "einsum.onnx"); });
}

}  // namespace

EntryPoint FindEntryPoint(std::string_view name) {
  const std::map<std::string_view, EntryPoint> entry_points = {
      {"model", ProcessBinary}, {"run", ProcessRun},       {"text", ProcessText},
      {"npy", ProcessNpy},      {"target", ProcessTarget}, {"einsum", ProcessEinsum},
  };
  return entry_points.at(name);
}

size_t VariantCount() { return Variants().size(); }

}  // namespace opexpand::fuzz
