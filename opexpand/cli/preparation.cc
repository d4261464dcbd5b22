#include "opexpand/cli/preparation.h"

#include <algorithm>

#include "opexpand/expander/prepare.h"
#include "opexpand/formats/counts.h"
#include "opexpand/formats/file.h"
#include "opexpand/formats/tensor_file.h"
#include "opexpand/verify/stated_values.h"

namespace opexpand::cli {
namespace {

constexpr std::string_view kShapeForm = "INPUT=1,3,224,224";

// A single number fills an input of a fixed shape.
Tensor ParseValue(const std::string& text, const Abstract& type) {
  if (HasExtension(text, ".npy") || HasExtension(text, ".pb")) return ReadTensor(text).tensor;
  if (!IsCompute(type.dtype)) ThrowInvalid("JSON can't give a value of {}", type);
  Tensor value = TensorFromJson(text, type.dtype);
  if (IsInteger(type.dtype) && value.ToDoubles() != TensorFromJson(text, DType::kFloat64).ToDoubles()) {
    ThrowInvalid("{} can't hold that", type.dtype);
  }
  if (value.rank() > 0 || !type.shape.is_static()) return value;
  return IsFloat(type.dtype) ? Tensor::FromDoubles(type.dtype, type.shape.sizes(), value.ToDoubles())
                             : Tensor::FromInts(type.dtype, type.shape.sizes(), value.ToInts());
}

void Freeze(const std::string& argument, Prepared& prepared) {
  const Graph& graph = prepared.model.graph;
  const auto [name, text] = SplitAtInput(argument, graph);
  Tensor value;
  if (text) {
    value = ParseValue(*text, graph.value(InputNamed(graph, name).value).abstract);
    prepared.frozen_inputs[name] = value;
  }
  FreezeInput(prepared.model, name, value);
}

TypeMap ParseConversions(const Strings& arguments) {
  const auto dtype_named = [](const std::string& name) {
    const std::optional<DType> dtype = DTypeFromName(name);
    if (!dtype) ThrowInvalid("--convert: '{}' is none of {}", name, kFloatTypes | kIndexTypes);
    return *dtype;
  };
  TypeMap types;
  for (const std::string& argument : arguments) {
    const auto [from, to] = SplitAssignment(argument, "--convert", "TYPE=TYPE");
    if (!types.emplace(dtype_named(from), dtype_named(to)).second) ThrowInvalid("--convert: {} is given twice", from);
  }
  return types;
}

}  // namespace

void PreparationOptions::Declare(Arguments& arguments) {
  dims_.Declare(arguments, "Fix a named dim, or record its bounds");
  arguments.Option("--shape", std::string(kShapeForm), shapes_,
                   "Fix an input's shape, whether its dims have names or not");
  arguments.Option("--const", "INPUT[=VALUE]", constants_,
                   "Freeze an input at its default, at JSON, or at a .npy or .pb file");
  arguments.Option("--from", "TENSOR", from_, "Cut the graph: make this tensor an input");
  arguments.Option("--to", "TENSOR", to_, "Cut the graph: make these tensors the outputs");
  arguments.Option("--convert", "TYPE=TYPE", conversions_,
                   "Change a dtype in weights, inputs and outputs, as int64=int32");
}

void PreparationOptions::FixShapes(Model& model, bool of_cut_inputs) const {
  for (const std::string& argument : shapes_) {
    const auto [input, text] = SplitAssignment(argument, "--shape", kShapeForm);
    if ((std::ranges::count(from_, input) > 0) != of_cut_inputs) continue;
    const std::optional<Ints> sizes = ParseCounts(text);
    if (!sizes) ThrowInvalid("--shape takes {}, not '{}'", kShapeForm, argument);
    WithContext([] { return "--shape"; }, [&] { FixInputShape(model, input, *sizes); });
  }
}

Prepared PreparationOptions::Apply(const Model& original, const Toolkit& toolkit) const {
  Prepared prepared{original};
  Model& model = prepared.model;
  dims_.ApplyTo(model);
  FixShapes(model, /*of_cut_inputs=*/false);
  for (const std::string& argument : constants_) {
    WithContext([&] { return "--const " + argument; }, [&] { Freeze(argument, prepared); });
  }
  if (!from_.empty() || !to_.empty()) {
    WithContext([] { return "--from and --to"; }, [&] { CutModel(model, from_, to_, toolkit.infer()); });
    FixShapes(model, /*of_cut_inputs=*/true);
    prepared.frozen_inputs.clear();
    prepared.cut_original = model;
    InferGraph(prepared.cut_original->graph, toolkit.infer());
  }
  if (const TypeMap types = ParseConversions(conversions_); !types.empty()) {
    WithContext([] { return "--convert"; }, [&] { ConvertModel(model, types, toolkit.context()); });
  }
  return prepared;
}

}  // namespace opexpand::cli
