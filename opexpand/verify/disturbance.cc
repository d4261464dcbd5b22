#include "opexpand/verify/disturbance.h"

#include <unordered_set>

#include "opexpand/ir/error.h"
#include "opexpand/verify/exact_products.h"

namespace opexpand::inline internal {
namespace {

using enum OpTrait;

// Four or more units in the last place for the types in which runtimes differ by that much. For 16-bit floats, which
// they compute in float32, it is one.
float RelativeNoise(DType precision) {
  switch (precision) {
    case DType::kFloat64: return 0x1p-23F;
    case DType::kFloat32: return 0x1p-19F;
    case DType::kFloat16: return 0x1p-10F;
    default: return 0x1p-7F;
  }
}

constexpr float kAbsoluteNoise = 0x1p-22F;
constexpr float kNoiseOfLargest = 0x1p-16F;

class Disturber {
 public:
  Disturber(const SourceModel& model, const Disturbance& how) : model_(model), how_(how) {}

  void Disturb(onnx::GraphProto& graph) {
    Repeated<onnx::NodeProto> nodes = std::move(*graph.mutable_node());
    graph.clear_node();
    std::unordered_map<std::string, std::string> disturbed;
    for (onnx::NodeProto& node : nodes) {
      bool has_subgraphs = false;
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        has_subgraphs |= attribute.has_g();
        if (attribute.has_g()) Disturb(*attribute.mutable_g());
      }
      const OpTraits& traits = model_.SignatureOf(node).traits;
      const bool rounds = how_.precision && !has_subgraphs && node.input_size() > 0 && Rounds(traits);
      for (std::string& input : *node.mutable_input()) {
        if (!rounds || traits.contains(kCasts) || !CanDisturb(input) || model_.ConstantOf(input) != nullptr) continue;
        const auto [entry, added] = disturbed.try_emplace(input);
        if (added) AddNoise(graph, input, entry->second = FreshName(), NoiseOf(input), {});
        input = entry->second;
      }
      onnx::NodeProto& placed = *graph.add_node() = std::move(node);
      for (std::string& output : *placed.mutable_output()) {
        if ((!rounds && !traits.contains(kRoundsNearOne)) || !CanDisturb(output)) continue;
        const std::string name = std::exchange(output, FreshName());
        AddNoise(graph, output, name, rounds ? NoiseOf(name) : Noise{model_.facts()[name].type.dtype}, traits);
        disturbed[name] = name;
      }
    }
  }

 private:
  struct Noise {
    DType dtype;
    float size = 0;
  };

  static bool Rounds(const OpTraits& traits) {
    const bool is_exact = traits.contains(kMovesData) || traits.contains(kSelects) || traits.contains(kRoundsToWhole);
    return !is_exact || traits.contains(kWrapsAround);
  }

  bool CanDisturb(const std::string& value) const {
    const ValueFact& fact = model_.facts()[value];
    return !value.empty() && IsFloat(fact.type.dtype) && !fact.is_parameter;
  }

  Noise NoiseOf(const std::string& value) const {
    const DType own = model_.facts()[value].type.dtype;
    const DType precision = how_.precision.value_or(own);
    if (how_.converted == nullptr) return {own, RelativeNoise(IsHalf(precision) ? own : Coarser(own, precision))};
    const DType twin = (*how_.converted)[value].type.dtype;
    return {own, RelativeNoise(Coarser(own, IsFloat(twin) ? twin : precision))};
  }

  // Such a result is hardly ever whole, and looking for that would take most of the time.
  bool IsBulkOfConversion(const std::string& value) const {
    constexpr int64_t kManyElements = 1 << 16;
    const ValueFact& fact = model_.facts()[value];
    return how_.converted != nullptr && fact.from_data && !fact.from_layout &&
           fact.type.shape.element_count().min() > kManyElements;
  }

  std::string FreshName() { return Format("opexpand/disturbed/{}", count_++); }

  std::string Add(onnx::GraphProto& graph, const char* op, const Strings& inputs, const Attributes& attributes = {}) {
    return AddProtoNode(graph, op, inputs, attributes, FreshName());
  }

  // 16-bit floats are disturbed in float32.
  std::string Number(onnx::GraphProto& graph, DType dtype, double value) {
    return Add(graph, "Constant", {},
               {{"value", Tensor::FromDoubles(IsHalf(dtype) ? DType::kFloat32 : dtype, {}, {value})}});
  }

  std::string RandomLike(onnx::GraphProto& graph, const std::string& x, DType dtype, float middle, float reach) {
    constexpr int kFirstOpsetWithoutRandomKernels = 22;
    if (model_.opset() < kFirstOpsetWithoutRandomKernels) {
      return Add(graph, "RandomUniformLike", {x},
                 {{"low", middle - reach}, {"high", middle + reach}, {"seed", static_cast<float>(count_)}});
    }
    // A Dropout of half the elements gives 0 or twice its input.
    const double step = 0.75 * reach;
    const std::string steps = Add(graph, "Expand", {Number(graph, dtype, step), Add(graph, "Shape", {x})});
    const Strings operands = {steps, Number(graph, DType::kFloat32, 0.5),
                              Add(graph, "Constant", {}, {{"value", Tensor::FromInts(DType::kBool, {}, {1})}})};
    const std::string dropped = Add(graph, "Dropout", operands, {{"seed", count_}});
    return Add(graph, "Add", {dropped, Number(graph, dtype, middle - step)});
  }

  // A whole number is exact, unless it is so large that a rounding may have made it whole.
  std::string MayBeRounded(onnx::GraphProto& graph, const std::string& x, DType dtype) {
    const std::string size = Add(graph, "Abs", {x});
    const std::string is_large = Add(graph, "Greater", {size, Number(graph, dtype, 0.25 / RelativeNoise(dtype))});
    return Add(graph, "Or", {Add(graph, "Greater", {x, Add(graph, "Floor", {x})}), is_large});
  }

  void AddNoise(onnx::GraphProto& graph, const std::string& from, const std::string& to, Noise noise,
                const OpTraits& producer) {
    constexpr int kFirstOpsetWithWhere = 9;
    std::string x = IsHalf(noise.dtype) ? Add(graph, "Cast", {from}, {{"to", DType::kFloat32}}) : from;
    const auto random = [&](float middle, float reach) { return RandomLike(graph, x, noise.dtype, middle, reach); };
    if (noise.size > 0) {
      const std::string scaled = Add(graph, "Mul", {x, random(1, noise.size)});
      const bool spares_whole = model_.opset() >= kFirstOpsetWithWhere && !IsBulkOfConversion(to);
      x = spares_whole ? Add(graph, "Where", {MayBeRounded(graph, x, noise.dtype), scaled, x}) : scaled;
    }
    if (producer.contains(kRoundsNearOne)) x = Add(graph, "Add", {x, random(0, kAbsoluteNoise)});
    if (producer.contains(kRoundsWithLargest)) {
      const std::string largest = Add(graph, "ReduceMax", {Add(graph, "Abs", {x})});
      x = Add(graph, "Add", {x, Add(graph, "Mul", {largest, random(0, kNoiseOfLargest)})});
    }
    if (IsHalf(noise.dtype)) Add(graph, "Cast", {x}, {{"to", noise.dtype}});
    graph.mutable_node()->rbegin()->set_output(0, to);
  }

  const SourceModel& model_;
  const Disturbance& how_;
  int64_t count_ = 0;
};

}  // namespace

std::string Disturbed(const SourceModel& model, const Disturbance& how) {
  onnx::ModelProto proto = model.proto();
  if (model.opset() == 0) proto.add_opset_import()->set_version(kOldestOpset);
  Disturber(model, how).Disturb(*proto.mutable_graph());
  return WithExactProducts(model, std::move(proto));
}

}  // namespace opexpand::inline internal
