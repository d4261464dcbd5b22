#include "opexpand/executor/weight_packing.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "opexpand/executor/divided_sums.h"
#include "opexpand/executor/late_widening.h"
#include "opexpand/executor/quantized_input.h"
#include "opexpand/executor/weight_formula.h"
#include "opexpand/expander/rewriter.h"
#include "opexpand/ir/file_storage.h"
#include "opexpand/ir/readers.h"
#include "opexpand/kernels/products/byte_depthwise.h"
#include "opexpand/kernels/products/tiled_product.h"
#include "opexpand/kernels/products/weights.h"
#include "opexpand/loops/huge_pages.h"

namespace opexpand::inline internal {
namespace {

using namespace products;

// Weights as bytes, which leave the scales of their columns to the graph.
struct PackedBytes {
  std::shared_ptr<const Weights> weights;  // Null if they don't have this form.
  Tensor scales;
};

// Whether all are so far from a float's limits that a few may be multiplied and divided in any order.
bool IsModerate(const Tensor& scales) {
  return scales && std::ranges::all_of(scales.ToDoubles(), [](double scale) { return std::abs(scale) <= 0x1p30; });
}

// Only floats can be packed without filling their panel up.
bool IsNarrow(WeightShape shape) {
  return PanelWidth(1, shape.depth, shape.columns) < CurrentVectorUnit().panel_columns;
}

class Packer {
 public:
  Packer(Graph graph, const Services& services, LoadedTensors& loaded)
      : services_(services),
        loaded_(loaded),
        rewriter_(std::move(graph), services.context),
        constants_(rewriter_.graph(), services),
        readers_(Readers(rewriter_.graph())),
        captures_(rewriter_.graph().captures) {}

  // Until the graph has its last numbering, the packed factors are its last captures.
  Graph Run(std::vector<PackedFactor>& factors) && {
    for (NodeId id = 0, count = graph().node_count(); id < count; ++id) {
      WithContext([&] { return DescribeSource(graph(), graph().node(id)); }, [&] { Visit(id); });
    }
    factors = std::move(factors_);
    if (!factors.empty()) rewriter_.SetInterface(graph().inputs, captures_, graph().outputs);
    return std::move(rewriter_).Finish();
  }

 private:
  const Graph& graph() const { return rewriter_.graph(); }
  const Abstract& TypeOf(ValueId value) const { return graph().value(value).abstract; }

  void Visit(NodeId id) {
    if (!IsProduct(graph().node(id).op) && !graph().node(id).op.Is(OpTrait::kCasts)) return;
    Node node = graph().node(id);
    // To a narrower integer, a float saturates and an integer wraps around.
    if (node.op.name() == "Cast" && exact_sums_.contains(node.inputs[0]) &&
        BitWidth(TypeOf(node.outputs[0]).dtype) >= 32 && !IsUnsigned(TypeOf(node.outputs[0]).dtype)) {
      node.inputs[0] = exact_sums_[node.inputs[0]];
      return rewriter_.Replace(id, std::move(node));
    }
    const std::optional<WeightShape> shape = ShapeOfWeights(node);
    if (!shape) return;
    const int64_t groups = IsMatrixProduct(node.op) ? 0 : node.op.Int("group");
    if (TryBytes(node, *shape, groups)) return;
    const DType dtype = TypeOf(node.inputs[1]).dtype;
    if (dtype != DType::kFloat32 && !IsHalf(dtype)) return;
    const float scale = groups > 1 && dtype == DType::kFloat32 ? TryImageOfBytes(node, groups) : 1;
    std::shared_ptr<const Weights>& weights = of_floats_[{node.inputs[1], groups, scale}];
    if (!weights) {
      weights = groups == 0 ? PackMatrix(node.inputs[1], *shape) : PackFilters(node.inputs[1], groups, scale);
    }
    PackedFactor factor = {weights};
    if (groups == 0) TryBlocks(node, *shape, factor);
    node.inputs[1] = AddFactor(TypeOf(node.inputs[1]).type(), std::move(factor));
    rewriter_.Replace(id, std::move(node));
  }

  // Nullopt unless the node is a product with weights that can be packed.
  std::optional<WeightShape> ShapeOfWeights(const Node& node) const {
    if (!IsProduct(node.op) || !constants_.Has(node.inputs[1]) || constants_.Has(node.outputs[0])) return std::nullopt;
    const Ints sizes = TypeOf(node.inputs[1]).shape.sizes();
    const int64_t count = ElementCount(sizes);
    if (sizes.size() < 2 || count == 0 || TypeOf(node.inputs[0]).dtype != TypeOf(node.inputs[1]).dtype) {
      return std::nullopt;
    }
    if (IsMatrixProduct(node.op)) {
      const WeightShape shape = {sizes[sizes.size() - 2], sizes.back(), false};
      return shape.depth * shape.columns == count ? std::optional(shape) : std::nullopt;
    }
    const int64_t groups = node.op.Int("group");
    if (groups < 1 || sizes[0] % groups != 0 || !CanRunChannelsLast(node.op, sizes)) return std::nullopt;
    return WeightShape{count / sizes[0], sizes[0], true};
  }

  ValueId AddFactor(Abstract type, PackedFactor factor) {
    factors_.push_back(std::move(factor));
    return captures_.emplace_back(rewriter_.AddValue({.abstract = std::move(type)}));
  }

  // Graphs may share a tensor, as the branches of an If do.
  template <class Pack>
  std::shared_ptr<const Weights> Once(const Tensor& source, bool stays, Ints form, const Pack& pack) {
    if (!stays) return std::make_shared<const Weights>(pack());
    auto& [holder, weights] = loaded_.packed[{source.data(), std::move(form)}];
    holder = source;
    if (!weights) weights = std::make_shared<const Weights>(pack());
    ReleaseIfInFile(source);
    return weights;
  }

  std::shared_ptr<const Weights> PackMatrix(ValueId value, WeightShape shape) {
    if (const std::optional<CodedMatrix> coded =
            IsNarrow(shape) ? std::nullopt : ReadCodes(constants_, value, shape, true)) {
      Weights weights = {PackCodes(*coded)};
      ReleaseIfInFile(coded->codes.tensor);
      return std::make_shared<const Weights>(std::move(weights));
    }
    const StridedMatrix matrix = ReadFloats(constants_, value, shape);
    const bool stays = IsInFile(matrix.tensor) || matrix.tensor.data() == TypeOf(value).constant.data();
    return Once(matrix.tensor, stays, {matrix.offset, matrix.row, matrix.column, shape.depth, shape.columns},
                [&] { return Weights{PackFloats(matrix, shape.depth, shape.columns)}; });
  }

  std::shared_ptr<const Weights> PackFilters(ValueId value, int64_t groups, float scale) {
    const Tensor weights = constants_.Converted(constants_.Evaluate(value), DType::kFloat32);
    Tensor scaled = weights;
    if (scale != 1) {
      scaled = Assumption::CopyOf(weights);
      for (float& weight : std::span(scaled.mutable_data<float>(), scaled.element_count())) weight *= scale;
    }
    Weights packed = {.filters = std::make_shared<const Filters>(scaled, groups)};
    ReleaseIfInFile(weights);
    return std::make_shared<const Weights>(std::move(packed));
  }

  // Activations that the model has rounded to bytes, block by block, meet 4-bit weights as integers.
  void TryBlocks(Node& node, WeightShape shape, PackedFactor& factor) {
    const Panels& panels = factor.weights->matrix.panels;
    const CodeFormat& format = panels.codes;
    if (panels.coding != Panels::Coding::kCodes || format.bits != 4 || format.has_offsets || format.table != nullptr) {
      return;
    }
    std::optional<BlockInput> input = FindBlockInput(graph(), node.inputs[0]);
    if (!input || input->block == 0 || input->block % format.block != 0 || shape.depth % input->block != 0) return;
    if (input->may_broadcast) {
      // Only the shape of their product is read, so a plan leaves that out.
      const ValueId blocks = Emit(node, Op("Shape", {{"end", -1}}), {input->reshape->inputs[0]});
      const ValueId sizes =
          Emit(node, Op("Concat", {{"axis", 0}}), {blocks, rewriter_.AddConstant(Tensor::FromInts({1}))});
      for (ValueId* operand : {&input->codes, &input->scales}) *operand = Emit(node, Op("Expand"), {*operand, sizes});
    }
    node.inputs = {Emit(node, input->reshape->op, {input->codes, input->reshape->inputs[1]}), node.inputs[1], kNoValue,
                   input->scales};
    factor.left_block = input->block;
  }

  PackedBytes PackAsBytes(ValueId value, WeightShape shape, bool is_depthwise) const {
    const std::optional<CodedMatrix> coded = ReadCodes(constants_, value, shape, false);
    if (!coded || !coded->CanPackAsBytes()) return {};
    const Ints sizes = TypeOf(value).shape.sizes();
    // Without VNNI, Winograd's method on int16 is faster still.
    const bool may_transform = shape.by_columns && shape.depth == 9 * sizes[1];
    const Arithmetic arithmetic = CurrentVectorUnit().sums_bytes || (!may_transform && coded->HasSmallBytes())
                                      ? Arithmetic::kQuads
                                      : Arithmetic::kPairs;
    const std::optional<PackedMatrix> matrix =
        is_depthwise ? PackDepthwiseBytes(*coded, sizes)
                     : PackBytes(*coded, shape.by_columns ? shape.depth / sizes[1] : 1, arithmetic);
    if (!matrix) return {};
    Weights weights = {*matrix};
    if (shape.by_columns) weights = {.filters = std::make_shared<const Filters>(*matrix, is_depthwise)};
    PackedBytes packed = {std::make_shared<const Weights>(std::move(weights))};
    ReleaseIfInFile(coded->codes.tensor);
    if (!coded->scales) return packed;
    packed.scales = Tensor::Allocate(DType::kFloat32, PerColumn(sizes, shape));
    for (int64_t i = 0; i < shape.columns; ++i) packed.scales.mutable_data<float>()[i] = *coded->scales.At<float>(0, i);
    return packed;
  }

  // The sizes of what broadcasts along the result's columns.
  static Ints PerColumn(const Ints& weights, WeightShape shape) {
    Ints sizes(shape.by_columns ? weights.size() - 1 : 1, 1);
    sizes[0] = shape.columns;
    return sizes;
  }

  // Both factors are bytes but for their scales, which then move behind the product.
  bool TryBytes(const Node& node, WeightShape shape, int64_t groups) {
    const ValueId weights = node.inputs[1];
    const Ints sizes = TypeOf(weights).shape.sizes();
    if (groups > 1 ? !SuitsByteDepthwise(sizes, groups, Window::Of(node.op, Ints(sizes.begin() + 2, sizes.end())))
                   : IsNarrow(shape)) {
      return false;
    }
    std::optional<ByteInput> input = FindByteInput(graph(), node.inputs[0]);
    if (!input) return false;
    const auto [entry, is_new] = of_bytes_.try_emplace({weights, groups});
    if (is_new) entry->second = PackAsBytes(weights, shape, groups > 1);
    const PackedBytes& packed = entry->second;
    if (!packed.weights) return false;
    if (packed.weights->packed().arithmetic == Arithmetic::kQuads) PreferUnsigned(node, *input);

    const Abstract& result = TypeOf(node.outputs[0]);
    Node product = node;
    product.inputs = {input->codes,
                      AddFactor({.dtype = DType::kFloat32, .shape = TypeOf(weights).shape}, {packed.weights}), kNoValue,
                      ZeroOf(*input)};
    const ValueId sums = rewriter_.AddValue(
        {.name = graph().value(node.outputs[0]).name, .abstract = {.dtype = DType::kInt32, .shape = result.shape}});
    product.outputs = {sums};
    rewriter_.Insert(std::move(product));

    ValueId real = result.dtype == DType::kInt32 ? sums : Emit(node, Op("Cast", {{"to", result.dtype}}), {sums});
    const ValueId cast = real;
    ValueId scale = packed.scales ? rewriter_.AddConstant(packed.scales) : kNoValue;
    if (input->scale != kNoValue) {
      scale = scale == kNoValue ? input->scale : Emit(node, Op("Mul"), {scale, input->scale});
    }
    const ValueId divisor =
        IsModerate(packed.scales) && input->scale != kNoValue && IsModerate(TypeOf(input->scale).constant)
            ? TakeDivisor(node.outputs[0])
            : kNoValue;
    if (scale != kNoValue) real = Emit(node, Op("Mul"), {real, Divided(node, scale, divisor)});
    if (const ValueId bias = InputOr(node, kBias); bias != kNoValue) {
      const ValueId per_column = rewriter_.AddConstant(Tensor::FromInts(PerColumn(sizes, shape)));
      real = Emit(node, Op("Add"), {real, Divided(node, Emit(node, Op("Reshape"), {bias, per_column}), divisor)});
    }
    if (real == cast && result.dtype == DType::kFloat64) exact_sums_[node.outputs[0]] = sums;
    rewriter_.Forward(node.outputs[0], real);
    return true;
  }

  // Leaves a division after the product to its caller, as QLinearConv defines it. Returns the divisor, or kNoValue.
  ValueId TakeDivisor(ValueId sums) {
    const std::optional<DividedSums> found = FindDivision(constants_, readers_, sums);
    if (!found) return kNoValue;
    for (const NodeId id : found->steps) {
      Node step = graph().node(id);
      ValueId& constant = step.inputs[constants_.Has(step.inputs[0]) ? 0 : 1];
      constant = Divided(step, constant, found->divisor);
      rewriter_.Replace(id, std::move(step));
    }
    const Node& division = graph().node(found->division);
    rewriter_.Forward(division.outputs[0], division.inputs[0]);
    return found->divisor;
  }

  ValueId Divided(const Node& source, ValueId value, ValueId divisor) {
    return divisor == kNoValue ? value : Emit(source, Op("Div"), {value, divisor});
  }

  // A depthwise kernel widens bytes as it reads them. Returns their scale, which moves to its float weights, or 1.
  float TryImageOfBytes(Node& node, int64_t groups) {
    if (!IsDepthwise(TypeOf(node.inputs[1]).shape.sizes(), groups)) return 1;
    const std::optional<ByteInput> input = FindByteInput(graph(), node.inputs[0]);
    if (!input || (input->scale != kNoValue && !IsModerate(TypeOf(input->scale).constant))) return 1;
    node.inputs = {input->codes, node.inputs[1], InputOr(node, kBias), ZeroOf(*input)};
    return input->scale != kNoValue ? static_cast<float>(TypeOf(input->scale).constant.DoubleAt(0)) : 1;
  }

  // The kernel would else copy signed bytes to shift them. The region that rounds them does that for nothing.
  void PreferUnsigned(const Node& source, ByteInput& input) {
    if (TypeOf(input.codes).dtype != DType::kInt8 || input.zero != kNoValue ||
        ProducerOf(graph(), input.codes, "Cast") == nullptr) {
      return;
    }
    const auto [entry, is_new] = unsigned_twins_.try_emplace(input.codes);
    if (is_new) {
      const ValueId whole = Emit(source, Op("Cast", {{"to", DType::kInt32}}), {input.codes});
      const ValueId shift = rewriter_.AddConstant(Tensor::FromInts(DType::kInt32, {}, {128}));
      entry->second = Emit(source, Op("Cast", {{"to", DType::kUInt8}}), {Emit(source, Op("Add"), {whole, shift})});
    }
    input.codes = entry->second;
    input.constant_zero =
        Tensor::FromInts(DType::kUInt8, {}, {128 + (input.constant_zero ? input.constant_zero.IntAt(0) : 0)});
  }

  ValueId ZeroOf(const ByteInput& input) {
    return input.constant_zero ? rewriter_.AddConstant(input.constant_zero) : input.zero;
  }

  Operation Op(std::string_view name, Attributes attributes = {}) const {
    return {services_.context.ops.Get(name), std::move(attributes)};
  }

  ValueId Emit(const Node& source, Operation op, ValueIds inputs) {
    const ValueId result = rewriter_.AddValue({});
    const auto origin =
        source.origin ? source.origin : std::make_shared<const Origin>(Origin{graph().Label(source), source.op.name()});
    rewriter_.Infer(
        rewriter_.Insert({.op = std::move(op), .inputs = std::move(inputs), .outputs = {result}, .origin = origin}));
    return result;
  }

  const Services& services_;
  LoadedTensors& loaded_;
  Rewriter rewriter_;
  const ConstantValues constants_;
  const std::vector<std::vector<NodeId>> readers_;
  ValueIds captures_;
  std::vector<PackedFactor> factors_;
  // By weights and groups, which are 0 for a MatMul; floats also by the scale that they have taken in.
  std::map<std::tuple<ValueId, int64_t, float>, std::shared_ptr<const Weights>> of_floats_;
  std::map<std::pair<ValueId, int64_t>, PackedBytes> of_bytes_;
  std::map<ValueId, ValueId> unsigned_twins_;
  std::map<ValueId, ValueId> exact_sums_;  // For a result in float64, the int32 that it is cast from.
};

// A file may be exported anew while the executor lives. If and Loop do this for their own bodies.
void LeaveFiles(Graph& graph, LoadedTensors& loaded, bool runs_bodies = true) {
  const auto kept = [&](const Tensor& tensor) -> Tensor {
    auto& [holder, copy] = loaded.kept[{tensor.data(), tensor.bytes().size()}];
    holder = tensor;
    if (!copy) copy = Kept(tensor);
    return {tensor.dtype(), tensor.sizes(), copy.storage(), copy.bytes()};
  };
  const auto keep = [&](ValueId id) {
    if (id == kNoValue) return;
    if (Tensor& constant = graph.value(id).abstract.constant; IsInFile(constant)) constant = kept(constant);
  };
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Node& node = graph.node(id);
    const bool has_programs = runs_bodies && IsControlFlow(node.op);
    std::ranges::for_each(has_programs ? node.inputs : node.Operands(), keep);
    for (const auto& [name, attribute] : has_programs ? Attributes() : node.op.attributes()) {
      if (const auto* tensor = attribute.As<Tensor>(); tensor != nullptr && IsInFile(*tensor)) {
        node.op.attributes().Set(name, kept(*tensor));
      } else if (attribute.kind() == AttributeKind::kGraph) {
        Graph body = node.op.GraphAttr(name);
        LeaveFiles(body, loaded, false);
        node.op.attributes().Set(name, std::make_shared<const Graph>(std::move(body)));
      }
    }
  }
  for (const GraphOutput& output : graph.outputs) keep(output.value);
}

}  // namespace

PreparedGraph PackWeights(Graph graph, const Services& services, LoadedTensors& loaded) {
  std::vector<PackedFactor> factors;
  if (services.options.fuse) graph = Packer(std::move(graph), services, loaded).Run(factors);
  constexpr size_t kManyFactors = 32;
  if (factors.size() >= kManyFactors) TrimHeap();
  PreparedGraph prepared = {.graph = WithBytesWidenedLate(FoldConstantValues(std::move(graph), services))};
  for (; !factors.empty(); factors.pop_back(), prepared.graph.captures.pop_back()) {
    prepared.packed[prepared.graph.captures.back()] = std::move(factors.back());
  }
  LeaveFiles(prepared.graph, loaded);
  return prepared;
}

}  // namespace opexpand::inline internal
