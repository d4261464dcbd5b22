// The step of --simplify for shape arithmetic, and for the ops that only move data.
#include <algorithm>
#include <array>

#include "opexpand/emitter/simplify.h"
#include "opexpand/ops/queries.h"
#include "opexpand/passes/lazy_patch.h"
#include "opexpand/passes/simplifications.h"

namespace opexpand::inline internal {
namespace {

// A constant that makes Reshape turn `from` into `to`: 0 copies a size, and one -1 takes the rest. That has no answer
// where a copied size is 0, so beside one it stands only where the model's own sizes, `stated`, have it.
std::optional<Ints> ConstantShape(const Shape& from, const Shape& to, const Dims& stated) {
  if (!to.has_rank()) return std::nullopt;
  Ints sizes;
  bool may_copy_zero = false;
  for (const Dim& dim : to.dims()) {
    const auto axis = std::ssize(sizes);
    const bool copies = from.has_rank() && axis < from.rank() && ProvablyEqual(from[axis], dim);
    if (dim.Is(0)) return std::nullopt;
    may_copy_zero |= copies && dim.MayBe(0);
    sizes.push_back(dim.is_static() ? dim.size() : copies ? 0 : -1);
  }
  const auto unknown = std::ranges::count(sizes, -1);
  if (unknown > 1) return std::nullopt;
  if (unknown == 1 && may_copy_zero) {
    const size_t open = std::ranges::find(sizes, -1) - sizes.begin();
    if (open >= stated.size() || !stated[open].Is(-1)) return std::nullopt;
  }
  // Fewer copies make it less bound to the input, so that more Reshapes merge.
  if (unknown == 0 && std::ranges::count(sizes, 0) == 1) std::ranges::replace(sizes, 0, -1);
  return sizes;
}

// Other nodes may be legal only for what is known of a size, as a Loop is if its body keeps a shape.
bool ForgetsSize(const Shape& before, const Shape& after) {
  return !std::ranges::equal(before.dims(), after.dims(), [](const Dim& old, const Dim& now) {
    return !ProvablyEqual(old, old) || ProvablyEqual(now, now);
  });
}

class Movement {
 public:
  Movement(Rewriter& rewriter, const Legality& legality)
      : rewriter_(rewriter), graph_(rewriter.graph()), legality_(legality), uses_(graph_.UseCounts()) {}

  void Run() {
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      const Node& node = graph_.node(id);
      DropZeroInputs(id);
      if (node.inputs.empty() || node.inputs[0] == kNoValue || node.outputs.size() != 1 ||
          node.op.effect() != Effect::kPure) {
        continue;
      }
      if (std::optional<Node> shorter = SkippingProducer(node, graph_);
          shorter && !legality_(graph_.CallOf(*shorter))) {
        rewriter_.Replace(id, *std::move(shorter));
        continue;
      }
      const auto attempt = [&](const char* name, Value (Movement::*build)(LazyPatch&, const Node&) const) {
        return LazyPatch::TryReplace(
            rewriter_, id, name, [&](LazyPatch& patch) { return (this->*build)(patch, node); }, legality_);
      };
      const Node* producer = SoleProducer(node.inputs[0]);
      const bool follows_its_kind = producer != nullptr && producer->op.name() == node.op.name();
      if (TypeOf(node.outputs[0]).elements && !node.op.Is(OpTrait::kReadsOnlyShape) &&
          attempt("sizes", &Movement::AsShape)) {
        continue;
      }
      if (OnlyReshapes(node) && attempt("reshaped", &Movement::AsOneReshape)) continue;
      if (node.op.name() == "Unsqueeze" && producer != nullptr) attempt("merged", &Movement::UnsqueezedAtOnce);
      if (node.op.Is(OpTrait::kSlices) && follows_its_kind) attempt("merged", &Movement::SlicedAtOnce);
      if (node.op.Is(OpTrait::kJoins)) attempt("merged", &Movement::JoinedAtOnce);
    }
  }

 private:
  const Abstract& TypeOf(ValueId value) const { return graph_.value(value).abstract; }

  // Null unless one node gives the value, and one reads it.
  const Node* SoleProducer(ValueId value) const {
    const NodeId producer = graph_.value(value).producer;
    return producer != kNoNode && uses_[value] == 1 ? &graph_.node(producer) : nullptr;
  }

  // So does a Transpose that moves only axes of size 1.
  bool OnlyReshapes(const Node& node) const {
    if (!node.op.Is(OpTrait::kPermutesAxes) || !node.op.HasAttr("perm")) return node.op.Is(OpTrait::kOnlyReshapes);
    const Shape& shape = TypeOf(node.inputs[0]).shape;
    Ints order = node.op.IntList("perm");
    if (!shape.has_rank()) return false;
    std::erase_if(order, [&](int64_t axis) { return shape[axis].Is(1); });
    return std::ranges::is_sorted(order);
  }

  bool IsZeros(ValueId value) const {
    const auto is_zero = [](const Tensor& tensor) {
      return IsCompute(tensor.dtype()) &&
             std::ranges::all_of(tensor.bytes(), [](std::byte each) { return each == std::byte{0}; });
    };
    while (!TypeOf(value).constant && graph_.value(value).producer != kNoNode) {
      const Node& node = graph_.node(graph_.value(value).producer);
      if (node.op.Is(OpTrait::kFills)) return !node.op.HasAttr("value") || is_zero(node.op.TensorAttr("value"));
      if (!node.op.Is(OpTrait::kMovesData) || DataInputCount(graph_.CallOf(node)) != 1) return false;
      value = node.inputs[0];
    }
    return is_zero(TypeOf(value).constant);
  }

  void DropZeroInputs(NodeId id) {
    if (graph_.node(id).op.traits().zero_defaults.empty()) return;
    Node node = graph_.node(id);
    for (const size_t input : node.op.traits().zero_defaults) {
      if (input < node.inputs.size() && node.inputs[input] != kNoValue && IsZeros(node.inputs[input])) {
        node.inputs[input] = kNoValue;
      }
    }
    if (node.inputs == graph_.node(id).inputs) return;
    while (node.inputs.back() == kNoValue) node.inputs.pop_back();
    if (!legality_(graph_.CallOf(node))) rewriter_.Replace(id, std::move(node));
  }

  // Sizes that are a run of an input's dims, and that now take more than one node.
  Value AsShape(LazyPatch& patch, const Node& node) const {
    const Abstract& sizes = TypeOf(node.outputs[0]);
    const auto is_freed = [&](ValueId input) { return !TypeOf(input).constant && SoleProducer(input) != nullptr; };
    if (sizes.dtype != DType::kInt64 || sizes.shape.rank() != 1 || std::ranges::none_of(node.Operands(), is_freed)) {
      Decline("nothing would go");
    }
    for (const GraphInput& input : graph_.inputs) {
      const Shape& shape = TypeOf(input.value).shape;
      if (!shape.has_rank()) continue;
      const auto run = std::ranges::search(shape.dims(), sizes.elements.value(),
                                           [](const Dim& a, const Dim& b) { return ProvablyEqual(a, b); });
      if (run.empty()) continue;
      const int64_t begin = run.begin() - shape.dims().begin();
      const bool is_whole = std::ssize(run) == shape.rank();
      return patch.e.Emit("Shape", {patch.Read(input.value)},
                          is_whole ? Attributes() : Attributes{{"start", begin}, {"end", begin + std::ssize(run)}});
    }
    Decline("no input has these sizes");
  }

  Value AsOneReshape(LazyPatch& patch, const Node& node) const {
    const Shape& result = TypeOf(node.outputs[0]).shape;
    const bool is_computed = node.inputs.size() > 1 && node.inputs[1] != kNoValue && !TypeOf(node.inputs[1]).constant;
    const Node* producer = SoleProducer(node.inputs[0]);
    const Dims stated = node.op.name() == "Reshape" ? TypeOf(node.inputs[1]).elements.value_or(Dims()) : Dims();
    ValueIds sources;
    if (producer != nullptr && OnlyReshapes(*producer)) sources.push_back(producer->inputs[0]);
    if (is_computed) sources.push_back(node.inputs[0]);
    for (const ValueId source : sources) {
      if (ProvablyEqual(TypeOf(source).shape, result)) return patch.Read(source);
      if (const std::optional<Ints> sizes = ConstantShape(TypeOf(source).shape, result, stated)) {
        const Value reshaped = patch.e.Emit("Reshape", {patch.Read(source), patch.e.List(*sizes)});
        if (!ForgetsSize(result, reshaped.shape())) return reshaped;
      }
    }
    Decline("no constant gives its shape");
  }

  Value UnsqueezedAtOnce(LazyPatch& patch, const Node& node) const {
    const Node& first = *SoleProducer(node.inputs[0]);
    const Value x = patch.Read(first.inputs[0]);
    const int64_t rank = TypeOf(node.outputs[0]).shape.rank();
    Ints added = NormalizeAxes(patch.Read(node.inputs[1]).ints(), rank);
    std::ranges::sort(added);
    const Value own = patch.Read(first.inputs.size() > 1 ? first.inputs[1] : kNoValue);
    if (first.op.Is(OpTrait::kReduces) && own.present() && !first.op.Flag("keepdims")) {
      Ints reduced = NormalizeAxes(own.ints(), x.rank());
      std::ranges::sort(reduced);
      if (reduced == added) {
        return patch.e.Emit(first.op.name(), {x, own}, Attributes(first.op.attributes()).Set("keepdims", 1));
      }
    }
    if (first.op.name() != node.op.name()) Decline("it follows another op");
    Ints old = AxisRange(0, rank);
    std::erase_if(old, [&](int64_t axis) { return std::ranges::binary_search(added, axis); });
    for (const int64_t axis : NormalizeAxes(own.ints(), std::ssize(old))) added.push_back(old[axis]);
    std::ranges::sort(added);
    return patch.e.Emit("Unsqueeze", {x, patch.e.List(added)});
  }

  // Slices of different axes.
  Value SlicedAtOnce(LazyPatch& patch, const Node& node) const {
    const Node& first = *SoleProducer(node.inputs[0]);
    const Value x = patch.Read(first.inputs[0]);
    std::array<Ints, 4> lists;
    for (const Node* slice : {&first, &node}) {
      const auto count = patch.Read(slice->inputs[1]).static_size(0);
      for (size_t i = 0; i < lists.size(); ++i) {
        const Value given = patch.Read(i + 1 < slice->inputs.size() ? slice->inputs[i + 1] : kNoValue);
        const Ints items = given.present() ? given.ints() : i == 2 ? AxisRange(0, count) : Ints(count, 1);
        lists[i].insert(lists[i].end(), items.begin(), items.end());
      }
    }
    Emitter& e = patch.e;
    return e.Emit("Slice",
                  {x, e.List(lists[0]), e.List(lists[1]), e.List(NormalizeAxes(lists[2], x.rank())), e.List(lists[3])});
  }

  Value JoinedAtOnce(LazyPatch& patch, const Node& node) const {
    const auto axis_of = [&](const Node& each) {
      return NormalizeAxis(each.op.Int("axis"), TypeOf(each.outputs[0]).shape.rank());
    };
    ValueIds parts;
    for (const ValueId input : node.inputs) {
      const Node* inner = SoleProducer(input);
      const bool dissolves = inner != nullptr && inner->op.name() == node.op.name() && axis_of(*inner) == axis_of(node);
      if (dissolves) parts.insert(parts.end(), inner->inputs.begin(), inner->inputs.end());
      if (!dissolves && !(TypeOf(input).shape.has_rank() && TypeOf(input).shape[axis_of(node)].Is(0))) {
        parts.push_back(input);
      }
    }
    if (parts == node.inputs || parts.empty()) Decline("nothing would go");
    Values values;
    for (const ValueId part : parts) values.push_back(patch.Read(part));
    return patch.e.Emit("Concat", values, node.op.attributes());
  }

  Rewriter& rewriter_;
  const Graph& graph_;
  const Legality& legality_;
  std::vector<int> uses_;
};

}  // namespace

void ShortenMovement(Rewriter& rewriter, const Legality& legality) { Movement(rewriter, legality).Run(); }

}  // namespace opexpand::inline internal
