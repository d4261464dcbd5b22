#include "opexpand/executor/fusion.h"

#include <algorithm>
#include <deque>
#include <map>
#include <variant>

#include "opexpand/executor/memory_order.h"
#include "opexpand/executor/views.h"
#include "opexpand/ir/error.h"
#include "opexpand/loops/region.h"
#include "opexpand/loops/tiles/tiling.h"

namespace opexpand::inline internal {
namespace {

bool IsEmpty(const Abstract* value) {
  return value != nullptr && std::ranges::any_of(value->shape.dims(), [](const Dim& dim) { return dim.Is(0); });
}

// One pass in graph order. A group stays open to new members until something outside it reads one of its results, and
// takes its place among the steps at that moment. So no path leaves a group and enters it again.
class Fuser {
 public:
  Fuser(SymbolicGraph& source, bool fuse)
      : source_(source), graph_(source.graph), kernels_(source.kernels), fuse_(fuse) {
    for (ValueId value = 0; value < graph_.value_count(); ++value) {
      Track(value);
      in_place_[value] = graph_.value(value).producer == kNoNode;
    }
  }

  Steps Run() && {
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      if (kernels_[id] == nullptr) continue;
      WithContext([&] { return DescribeSource(graph_, graph_.node(id)); }, [&] { Add(id); });
    }
    Steps result;
    for (const GraphOutput& output : graph_.outputs) result.results.push_back(Result(output.value));
    // Only now is it known which results of a group are read from memory.
    ChainProducts();
    for (auto& item : order_) {
      if (Step* step = std::get_if<Step>(&item)) result.steps.push_back(std::move(*step));
      if (const FusedGroup* group = std::get_if<FusedGroup>(&item)) {
        result.steps.push_back(group->Compile(source_, readers_));
      }
    }
    return result;
  }

 private:
  using OpenGroup = std::shared_ptr<FusedGroup>;

  const Abstract& AbstractOf(ValueId value) const { return graph_.value(value).abstract; }
  View Whole(ValueId value) const { return {value, Layout::Dense(source_.CountOf(value))}; }

  void Track(ValueId value) {
    views_.push_back(Whole(value));
    open_.emplace_back();
    readers_.push_back(0);
    in_place_.push_back(false);
  }

  void Add(NodeId id) {
    current_ = id;
    const Node& node = graph_.node(id);
    const Call call = graph_.CallOf(node);
    const bool fusable = fuse_ && call.Has(0) && IsCompute(call.Input(0).dtype) &&
                         std::ranges::none_of(call.outputs, IsEmpty) && !IsEmpty(call.inputs[0]);
    if (source_.rooms.contains(id)) return AddGrowth(id, source_.rooms.at(id));
    if (fusable && IsViewOp(node.op)) return AddView(id, call);
    if (fusable && CanJoinRegion(call)) return AddMember(id, call);
    if (IsProduct(node.op) && (kernels_[id]->packed.weights ? !IsEmpty(call.outputs[0]) : fusable)) {
      if (IsMatrixProduct(node.op)) return AddMatMul(id, call);
      const Shape& weights = call.Input(1).shape;
      const bool has_kernel = call.Output(0).dtype != DType::kFloat64 && weights.is_static() &&
                              CanRunChannelsLast(node.op, weights.sizes());
      if (has_kernel) return AddConv(id, call);
    }
    if (fusable && TryChannelsLast(id, call)) return;
    AddKernel(id, call);
  }

  // The chain takes the place of its second product.
  void ChainProducts() {
    std::map<ValueId, size_t> places;
    for (size_t i = 0; i < order_.size(); ++i) {
      const FusedGroup* group = std::get_if<FusedGroup>(&order_[i]);
      if (group == nullptr) continue;
      const auto first = places.find(group->WholeLeftFactor());
      std::optional<Step> chain =
          first != places.end() ? group->CompileAfter(std::get<FusedGroup>(order_[first->second]), source_, readers_)
                                : std::nullopt;
      if (chain) {
        order_[first->second] = {};
        order_[i] = *std::move(chain);
      } else {
        for (const ValueId result : group->Results()) places[result] = i;
      }
    }
  }

  // Whether it holds all elements of an image that lies channels last, with fewer channels and more pixels, as a
  // transposed convolution's result does. Its readers will want it channels last too.
  bool IsRearrangedImage(ValueId value) const {
    const View& view = views_[value];
    const Sizes sizes = source_.SizesOfValue(value);
    const Sizes whole = source_.SizesOfValue(view.root);
    return sizes.size() > 2 && sizes.size() == whole.size() && sizes[0] == whole[0] && sizes[1] != whole[1] &&
           sizes[1].Divides(whole[1]) && source_.CountOf(value) == source_.CountOf(view.root) &&
           !views_[view.root].layout.contiguous() && views_[view.root].layout == ChannelsLastLayout(whole) &&
           view.layout.Transposed(sizes, ChannelsLast(AxisRange(0, std::ssize(sizes))));
  }

  void AddView(NodeId id, const Call& call) {
    const ValueId operand = graph_.node(id).inputs[0];
    if (!LayoutAfter(call, views_[operand].layout) && IsRearrangedImage(operand)) LocateChannelsLast(operand);
    if (!LayoutAfter(call, views_[operand].layout)) MakeContiguous(operand);
    const std::optional<Layout> layout = LayoutAfter(call, views_[operand].layout);
    if (!layout) return AddKernel(id, call);
    views_[graph_.node(id).outputs[0]] = {views_[operand].root, *layout};
  }

  // The result's memory has room along the axis, and holds the first operand already.
  void AddGrowth(NodeId id, const Size& room) {
    const Node& node = graph_.node(id);
    const ValueId present = node.outputs[0];
    const Sizes sizes = source_.SizesOfValue(present);
    const int64_t axis = NormalizeAxis(node.op.Int("axis"), std::ssize(sizes));
    Sizes whole = sizes;
    whole[axis] = room;
    const DType dtype = AbstractOf(present).dtype;
    const ValueId memory = grown_[present] = graph_.AddValue({.abstract = {dtype, ShapeOf(whole)}});
    Track(memory);
    std::vector<Layout::Range> ranges;
    for (const Size& size : sizes) ranges.push_back({0, 1, size});
    views_[present] = {memory, views_[memory].layout.Sliced(whole, ranges).value()};

    const Sizes fresh = source_.SizesOfValue(node.inputs[1]);
    const Sizes strides = views_[memory].layout.Strides(whole).value();
    const SizeSum end(source_.SizesOfValue(node.inputs[0])[axis] * strides[axis]);
    const Sizes dense = ProductOf(fresh) == 0 ? fresh : Whole(node.inputs[1]).layout.Strides(fresh).value();
    const Location read = Locate(node.inputs[1]);
    order_.emplace_back(
        Step{CopyRecipe(static_cast<int64_t>(ByteWidth(dtype)), fresh, dense, {strides, end}), {read}, {memory}, {id}});
  }

  // Of a node that runs alone. Its kernel may keep a state, unless it is pure.
  template <class Compile>
  Recipe RecipeOf(std::string kind, NodeId id, const Compile& compile) const {
    const SlotCall& call = source_.calls[id];
    const PreparedKernel& kernel = kernels_[id]->kernel;
    Recipe recipe = Recipe(std::move(kind)).On(call, *source_.program);
    if (call.op->effect() != Effect::kPure) recipe.OnAddress(&kernel);
    recipe.make = [call, &kernel, compile](const Sizing& sizing) { return compile(sizing.CallOf(call), kernel); };
    return recipe;
  }

  void AddKernel(NodeId id, const Call& call) {
    const Node& node = graph_.node(id);
    Step step{.writes = node.outputs, .nodes = {id}, .ordered = node.op.effect() == Effect::kOrdered};
    const auto has_elements = [](const Abstract* output) { return output != nullptr && !IsEmpty(output); };
    if (!step.ordered && std::ranges::none_of(call.outputs, has_elements)) return;
    for (const ValueId input : node.inputs) step.reads.push_back(Locate(input));
    step.recipe = RecipeOf("kernel", id, [](const Call& sized, const PreparedKernel& kernel) { return kernel(sized); });
    order_.emplace_back(std::move(step));
  }

  // Returns false unless an image lies channels last, and the op can leave it so.
  bool TryChannelsLast(NodeId id, const Call& call) {
    const Node& node = graph_.node(id);
    const std::span images = std::span(node.inputs).first(ImageOperands(call));
    const auto lies_so = [&](ValueId image) {
      const Layout& layout = views_[image].layout;
      return HasChannelsInnermost(layout, source_.SizesOfValue(image)) ||
             (!layout.contiguous() && IsRearrangedImage(image));
    };
    const auto compile = [](const Call& sized, const PreparedKernel& kernel) {
      return CompileChannelsLast(sized, kernel).value_or(SizedKernel());
    };
    if (std::ranges::none_of(images, lies_so) ||
        !compile(source_.example->CallOf(source_.calls[id]), kernels_[id]->kernel).run)
      return false;
    Step step{.recipe = RecipeOf("channels last", id, compile), .writes = node.outputs, .nodes = {id}};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      step.reads.push_back(i < images.size() ? LocateChannelsLast(node.inputs[i]) : Locate(node.inputs[i]));
    }
    order_.emplace_back(std::move(step));
    views_[node.outputs[0]].layout = ChannelsLastLayout(SizesOf(call.Output(0).shape));
    return true;
  }

  // Locates the inputs that have no place yet.
  void OpenProduct(NodeId id, std::vector<Location> reads, std::optional<Factors> factors) {
    const Node& node = graph_.node(id);
    const PackedFactor& packed = kernels_[id]->packed;
    last_product_ = id;
    if (packed.weights) reads.push_back({factors ? node.inputs[1] : kNoValue});
    while (reads.size() < node.inputs.size()) reads.push_back(Locate(node.inputs[reads.size()]));
    Open(FusedGroup({id, node.outputs[0], packed, std::move(reads), std::move(factors)}, source_));
  }

  void AddConv(NodeId id, const Call& call) {
    const Node& node = graph_.node(id);
    views_[node.outputs[0]].layout = ChannelsLastLayout(SizesOf(call.Output(0).shape));
    OpenProduct(id, {LocateChannelsLast(node.inputs[0])}, std::nullopt);
  }

  void AddMatMul(NodeId id, const Call& call) {
    const bool is_packed = kernels_[id]->packed.weights != nullptr;
    const std::span operands = std::span(graph_.node(id).inputs).first(is_packed ? 1 : 2);
    if (call.Input(0).dtype != call.Output(0).dtype) MakeContiguous(operands[0]);
    const auto locate = [&] {
      return Factors::Of(call, views_[operands[0]].layout,
                         is_packed ? std::nullopt : std::optional(views_[operands[1]].layout));
    };
    std::optional<Factors> factors = locate();
    for (size_t i = 0; i < operands.size() && !factors; ++i) {
      MakeContiguous(operands[i]);
      factors = locate();
    }
    if (!factors && !is_packed) return AddKernel(id, call);
    std::vector<Location> reads;
    for (const ValueId operand : operands) {
      Store(views_[operand].root);
      reads.push_back({views_[operand].root});
    }
    OpenProduct(id, std::move(reads), std::move(factors));
  }

  // Nullopt if strides can't express the broadcast of an operand.
  std::optional<Member> MemberOf(NodeId id, const Call& call) const {
    const Node& node = graph_.node(id);
    const int reduced = ReducedRank(call);
    const Sizes sizes = SizesOf((reduced > 0 ? call.Input(0) : call.Output(0)).shape);
    Member member{.node = id, .result = node.outputs[0], .count = ProductOf(sizes)};
    if (reduced > 0) member.row_length = ProductOf(std::span(sizes).last(reduced));
    for (size_t i = 0; i < RegionOperandCount(call); ++i) {
      const View& view = views_[node.inputs[i]];
      const std::optional<Layout> layout = view.layout.Broadcast(SizesOf(call.Input(i).shape), sizes);
      if (!layout) return std::nullopt;
      member.operands.push_back({view.root, *layout});
    }
    return member;
  }

  // An elementwise op on a transposed operand, or a slice of one, runs in the order of memory instead, and its result
  // is then transposed in the same way; unless it can join a producer as it is.
  void ChooseOrder(Member& member) {
    const std::optional<FusedGroup> alone = FusedGroup::Of(member);
    const View* leader = nullptr;
    for (const View& operand : member.operands) {
      const OpenGroup& producers = open_[operand.root];
      if (alone && producers && alone->After(*producers, source_)) return;
      if (operand.layout.IsPermutation() && (leader == nullptr || (producers && !open_[leader->root]))) {
        leader = &operand;
      }
    }
    const auto slice = std::ranges::find_if(
        member.operands, [](const View& operand) { return operand.layout.IsScattered() && !operand.layout.Repeats(); });
    if (leader == nullptr && slice != member.operands.end()) leader = &*slice;
    if (leader == nullptr) return;
    if (const std::optional<Layout> order = VisitInOrderOf(leader->layout, member)) {
      views_[member.result].layout = *order;
    }
  }

  void AddMember(NodeId id, const Call& call) {
    // A reduction goes over its rows more than once, so it is cheaper to transpose them first.
    const ValueId first = graph_.node(id).inputs[0];
    const bool takes_any_order = ReducedRank(call) > 0 && source_.CountOf(graph_.node(id).outputs[0]) == 1 &&
                                 views_[first].layout.IsPermutation();
    if (ReducedRank(call) > 0 && !takes_any_order && views_[first].layout.IsScattered()) {
      if (std::optional<Recipe> sum = SumOfColumns(call, views_[first].layout)) {
        Store(views_[first].root);
        order_.emplace_back(Step{*std::move(sum), {{views_[first].root}}, graph_.node(id).outputs, {id}});
        return;
      }
      Copy(first);
    }
    std::optional<Member> member = MemberOf(id, call);
    if (!member || member->row_length == 1) return AddKernel(id, call);
    if (takes_any_order) member->operands[0].layout = Layout::Dense(member->count);
    if (member->row_length == 0) ChooseOrder(*member);
    std::optional<FusedGroup> group = FusedGroup::Of(*member);
    if (!group) return AddKernel(id, call);
    // Once another product has begun, what this leads to will join that one, and bytes are less to store than floats.
    const OpenGroup of_first = open_[views_[first].root];
    if (of_first && of_first->product_node() != kNoNode && of_first->product_node() != last_product_ &&
        ByteWidth(call.Input(0).dtype) < ByteWidth(call.Output(0).dtype)) {
      Close(views_[first].root);
    }
    for (const View& operand : member->operands) {
      if (group->Computes(operand.root)) continue;
      const OpenGroup producers = open_[operand.root];
      if (std::optional<FusedGroup> merged = producers ? group->After(*producers, source_) : std::nullopt) {
        group = std::move(merged);
      } else {
        Store(operand.root);
      }
    }
    Open(std::move(*group));
    // One thread takes a whole row. So if all is one long row, what follows had better run apart.
    if (member->row_length == member->count &&
        (!member->count.is_fixed() || member->count.factor() > tiles::kLongestWholeRow))
      Close(member->result);
  }

  void Open(FusedGroup group) {
    const OpenGroup open = std::make_shared<FusedGroup>(std::move(group));
    for (const ValueId result : open->Results()) open_[result] = open;
  }

  // Sees to it that the value is in memory before the next step.
  void Store(ValueId root) {
    ++readers_[root];
    Close(root);
  }

  void Close(ValueId result_of_group) {
    const OpenGroup group = open_[result_of_group];
    if (!group) return;
    for (const ValueId result : group->Results()) open_[result] = nullptr;
    order_.emplace_back(std::move(*group));
  }

  // Later readers of the value use the copy too.
  void Copy(ValueId value) { views_[value] = Whole(CopyOf(value, views_[value])); }

  // Of the value's elements, in the order of the view.
  ValueId CopyOf(ValueId value, const View& view) {
    const ValueId copy = graph_.AddValue({.abstract = AbstractOf(value).type()});
    Track(copy);
    Store(view.root);
    Step step = CopyStep(source_, view, copy);
    const NodeId producer = graph_.value(value).producer;
    step.nodes = {producer != kNoNode ? producer : current_};
    order_.emplace_back(std::move(step));
    return copy;
  }

  Location LocateChannelsLast(ValueId image) {
    const Sizes sizes = source_.SizesOfValue(image);
    if (ProductOf(sizes) == 0 || ChannelsLastLayout(sizes).contiguous()) return Locate(image);
    if (views_[image].layout != ChannelsLastLayout(sizes)) {
      const Ints order = ChannelsLast(AxisRange(0, std::ssize(sizes)));
      if (!views_[image].layout.Transposed(sizes, order)) MakeContiguous(image);
      const bool is_shared = views_[image].layout.contiguous();
      const auto known = channels_last_.find(image);
      const ValueId copy =
          known != channels_last_.end()
              ? known->second
              : CopyOf(image, {views_[image].root, views_[image].layout.Transposed(sizes, order).value()});
      // Other readers are better off with the dense original.
      if (is_shared) {
        Store(channels_last_[image] = copy);
        return {copy};
      }
      views_[image] = {copy, ChannelsLastLayout(sizes)};
    }
    Store(views_[image].root);
    return {views_[image].root};
  }

  void MakeContiguous(ValueId value) {
    if (!views_[value].layout.contiguous()) Copy(value);
  }

  Location Locate(ValueId value) {
    if (value == kNoValue) return {};
    MakeContiguous(value);
    const View& view = views_[value];
    Store(view.root);
    return {view.root, view.layout.offset().Times(static_cast<int64_t>(ByteWidth(AbstractOf(value).dtype)))};
  }

  // A step writes a result straight into the caller's memory, if the result is all that the step computes.
  ValueId Result(ValueId output) {
    if (grown_.contains(output)) return grown_[output];
    const ValueId root = views_[output].root;
    if (views_[output] != Whole(root) || in_place_[root]) Copy(output);
    const ValueId result = Locate(output).value;
    in_place_[result] = true;
    return result;
  }

  const SymbolicGraph& source_;
  Graph& graph_;
  const std::vector<const Prepared*>& kernels_;
  const bool fuse_;
  std::vector<std::variant<std::monostate, Step, FusedGroup>> order_;
  NodeId current_ = 0;
  NodeId last_product_ = kNoNode;
  // By value.
  std::map<ValueId, ValueId> channels_last_;  // Copies of dense images.
  std::map<ValueId, ValueId> grown_;          // The memory of caches.
  std::deque<View> views_;
  std::vector<OpenGroup> open_;
  std::vector<int> readers_;    // Of its memory.
  std::vector<bool> in_place_;  // It has its place in memory: an input, a constant or a result.
};

}  // namespace

Steps MakeSteps(SymbolicGraph& source, bool fuse) { return Fuser(source, fuse).Run(); }

}  // namespace opexpand::inline internal
