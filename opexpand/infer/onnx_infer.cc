#include "opexpand/infer/onnx_infer.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>

#include <onnx/defs/schema.h>

#include "opexpand/ir/error.h"
#include "opexpand/ops/op_versions.h"
#include "opexpand/ops/proto.h"

namespace opexpand::inline internal {
namespace {

bool HasType(const Abstract& value) { return value.dtype != DType::kUnknown || value.other_type; }

void WriteInterface(const Graph& graph, onnx::GraphProto& proto) {
  for (const GraphInput& input : graph.inputs) {
    WriteType(graph.value(input.value).abstract, *proto.add_input()->mutable_type());
  }
  for (const GraphOutput& output : graph.outputs) WriteType(output.declared, *proto.add_output()->mutable_type());
}

// ONNX's inference trusts an Einsum's equation, adds 1 to an n-gram's index, and divides by a split and by some
// attributes, or by their squares.
bool MayCrashOnnx(const Call& call) {
  const Operation& op = call.op;
  if (op.name() == "Einsum") return true;  // Its rule infers all that ONNX could.
  if (std::ranges::count(op.IntListOr("ngram_indexes", {}), INT64_MAX) > 0) return true;
  if (op.name() == "SplitToSequence" && call.Has(1)) {
    const Ints split = call.Input(1).ints().value_or(Ints());
    return split.size() == 1 && split[0] < 1;
  }
  const auto is_bad = [&](const char* name) { return op.IntOr(name, 1) < 1 || op.IntOr(name, 1) > INT32_MAX; };
  return std::ranges::any_of(std::array{"blocksize", "group", "num_outputs", "q_num_heads", "kv_num_heads"}, is_bad);
}

// Shows a call to the inference function of its schema.
class CallContext : public onnx::InferenceContext, private onnx::GraphInferencer {
 public:
  CallContext(const Call& call, const ExpanderInfer& infer)
      : call_(call), infer_(infer), inputs_(call.inputs.size()), outputs_(call.outputs.size()) {
    for (const auto& [name, attribute] : call.op.attributes()) {
      WriteAttribute(name, attribute, attributes_[name]);
      if (const auto* body = attribute.As<Subgraph>()) WriteInterface(**body, *attributes_[name].mutable_g());
    }
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (call.Has(i)) Export(call.Input(i), inputs_[i]);
    }
  }

  Abstracts Results() const {
    Abstracts results;
    for (const onnx::TypeProto& type : outputs_) results.push_back(Import(type));
    return results;
  }

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    const auto found = attributes_.find(name);
    return found == attributes_.end() ? nullptr : &found->second;
  }
  size_t getNumInputs() const override { return inputs_.size(); }
  size_t getNumOutputs() const override { return outputs_.size(); }
  const onnx::TypeProto* getInputType(size_t index) const override {
    return call_.Has(index) ? &inputs_[index] : nullptr;
  }
  onnx::TypeProto* getOutputType(size_t index) override { return &outputs_.at(index); }
  const onnx::SparseTensorProto* getInputSparseData(size_t /*index*/) const override { return nullptr; }
  std::string getDisplayName() const override { return call_.op.name(); }

  const onnx::TensorProto* getInputData(size_t index) const override {
    constexpr size_t kLargest = 1 << 16;  // Inference reads sizes, axes and scales, never weights.
    if (!call_.Has(index)) return nullptr;
    const Abstract& input = call_.Input(index);
    Tensor tensor = input.constant;
    if (const auto values = tensor ? std::nullopt : input.ints()) {
      tensor = Tensor::FromInts(input.dtype, input.shape.sizes(), *values);
    }
    if (!tensor || tensor.bytes().size() > kLargest) return nullptr;
    // ONNX reads the first element of a required input without looking. An empty optional one means an absent one.
    const Parameter* parameter = call_.op.signature().InputAt(index);
    if (tensor.element_count() == 0 && (parameter == nullptr || parameter->arity != Arity::kOptional)) return nullptr;
    WriteTensorProto(tensor, data_.emplace_back());
    return &data_.back();
  }

  const onnx::TensorShapeProto* getSymbolicInput(size_t index) const override {
    if (!call_.Has(index) || !call_.Input(index).elements) return nullptr;
    onnx::TypeProto& type = types_.emplace_back();
    Export({.dtype = DType::kInt64, .shape = *call_.Input(index).elements}, type);
    return &type.tensor_type().shape();
  }

  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string& name) override {
    subgraph_ = name;
    return this;
  }

 private:
  std::vector<const onnx::TypeProto*> doInferencing(const std::vector<const onnx::TypeProto*>& inputs,
                                                    const std::vector<const onnx::TensorProto*>& /*data*/) override {
    Graph body = call_.op.GraphAttr(subgraph_);
    if (body.inputs.size() != inputs.size()) {
      ThrowInvalid("{}: its {} has {} inputs, not {}", call_.op.name(), subgraph_, body.inputs.size(), inputs.size());
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] != nullptr) body.value(body.inputs[i].value).abstract = Import(*inputs[i]);
    }
    for (size_t i = 0; i < body.captures.size(); ++i) body.value(body.captures[i]).abstract = *call_.captures[i];
    InferGraph(body, infer_);
    std::vector<const onnx::TypeProto*> results;
    for (const GraphOutput& output : body.outputs) {
      const Abstract& inferred = body.value(output.value).abstract;
      Export(HasType(inferred) ? inferred : output.declared, types_.emplace_back());
      results.push_back(&types_.back());
    }
    return results;
  }

  // A dim goes out under its formula, and comes back by it.
  void Export(const Abstract& value, onnx::TypeProto& type) const {
    WriteType(value, type);
    if (!value.shape.has_rank()) return;
    for (const Dim& dim : value.shape.dims()) dims_.try_emplace(dim.formula(), dim);
  }

  Abstract Import(const onnx::TypeProto& type) const {
    return ReadType(type, [this](const std::string& name) { return dims_.contains(name) ? dims_.at(name) : Dim(); });
  }

  const Call& call_;
  const ExpanderInfer& infer_;
  std::map<std::string, onnx::AttributeProto> attributes_;
  std::vector<onnx::TypeProto> inputs_;
  std::vector<onnx::TypeProto> outputs_;
  std::string subgraph_;
  mutable std::map<std::string, Dim> dims_;
  // What the inference function was lent.
  mutable std::deque<onnx::TensorProto> data_;
  mutable std::deque<onnx::TypeProto> types_;
};

}  // namespace

std::optional<Abstracts> InferWithOnnx(const Call& call, const ExpanderInfer& infer) {
  const OpHistory* history = call.op.signature().standard ? FindOpHistory(call.op.name()) : nullptr;
  if (history == nullptr) return std::nullopt;
  // An op of another domain may have kept the signature of an older version.
  const auto own = std::ranges::find(history->versions, &call.op.signature(),
                                     [](const OpVersion& version) { return version.signature.get(); });
  const onnx::OpSchema& schema = *(own != history->versions.end() ? *own : history->newest()).schema;
  const auto untyped = [](const Abstract* input) { return input != nullptr && !HasType(*input); };
  if (!schema.has_type_and_shape_inference_function() || std::ranges::any_of(call.inputs, untyped)) return std::nullopt;
  if (MayCrashOnnx(call)) return std::nullopt;
  CallContext context(call, infer);
  try {
    schema.GetTypeAndShapeInferenceFunction()(context);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    ThrowInvalid("{}: {}", ToString(call), error.what());
  }
  return WithContext([&] { return call.op.name(); }, [&] { return context.Results(); });
}

}  // namespace opexpand::inline internal
