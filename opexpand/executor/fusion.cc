#include "opexpand/executor/fusion.h"

#include <algorithm>
#include <deque>
#include <variant>

#include "opexpand/executor/memory_order.h"
#include "opexpand/ir/error.h"
#include "opexpand/loops/region.h"

namespace opexpand::inline internal {
namespace {

bool IsEmpty(const Abstract* value) { return value != nullptr && value->shape.element_count().Is(0); }

bool IsViewOp(const Operation& op) {
  return op.Is(OpTrait::kOnlyReshapes) || op.Is(OpTrait::kOnlyExpands) || op.name() == "Transpose" ||
         op.name() == "Slice";
}

// The layout of such an op's result, given that of its operand.
std::optional<Layout> LayoutAfter(const Call& call, const Layout& layout) {
  if (call.op.Is(OpTrait::kOnlyReshapes)) return layout;
  const Ints sizes = call.Input(0).shape.sizes();
  if (call.op.name() == "Transpose") {
    Ints reversed = AxisRange(0, std::ssize(sizes));
    std::ranges::reverse(reversed);
    return layout.Transposed(sizes, NormalizeAxes(call.op.IntListOr("perm", reversed), std::ssize(sizes)));
  }
  if (call.op.name() == "Slice") {
    const auto ints = [&](size_t input) { return call.Has(input) ? call.Input(input).ints().value() : Ints(); };
    return layout.Sliced(sizes, ResolveSlices(sizes, ints(1), ints(2), ints(3), ints(4)));
  }
  return layout.Broadcast(sizes, call.Output(0).shape.sizes());
}

// One pass in graph order. A group stays open to new members until something outside it reads one of its results, and
// takes its place among the steps at that moment. So no path leaves a group and enters it again.
class Fuser {
 public:
  Fuser(StaticGraph& source, bool fuse)
      : graph_(source.graph), kernels_(source.kernels), fuse_(fuse), wanted_channels_last_(WantedChannelsLast(graph_)) {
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
    for (auto& item : order_) {
      Step* step = std::get_if<Step>(&item);
      result.steps.push_back(step != nullptr ? std::move(*step) : std::get<FusedGroup>(item).Compile(graph_, stored_));
    }
    return result;
  }

 private:
  using OpenGroup = std::shared_ptr<FusedGroup>;

  const Abstract& AbstractOf(ValueId value) const { return graph_.value(value).abstract; }
  View Whole(ValueId value) const { return {value, Layout::Dense(AbstractOf(value).shape.element_count().size())}; }

  void Track(ValueId value) {
    views_.push_back(Whole(value));
    open_.emplace_back();
    stored_.push_back(false);
    in_place_.push_back(false);
  }

  void Add(NodeId id) {
    const Node& node = graph_.node(id);
    const Call call = graph_.CallOf(node);
    const bool fusable = fuse_ && call.Has(0) && IsCompute(call.Input(0).dtype) &&
                         std::ranges::none_of(call.outputs, IsEmpty) && !IsEmpty(call.inputs[0]);
    if (fusable && IsViewOp(node.op)) return AddView(node, call);
    if (fusable && CanJoinRegion(call)) return AddMember(id, call);
    if (fusable && kernels_[id]->product) return AddProduct(id, call);
    AddKernel(id, call);
  }

  void AddView(const Node& node, const Call& call) {
    const ValueId operand = node.inputs[0];
    if (!LayoutAfter(call, views_[operand].layout)) MakeContiguous(operand);
    views_[node.outputs[0]] = {views_[operand].root, LayoutAfter(call, views_[operand].layout).value()};
  }

  void AddKernel(NodeId id, const Call& call) {
    const Node& node = graph_.node(id);
    Step step{.writes = node.outputs, .nodes = {id}, .ordered = node.op.effect() == Effect::kOrdered};
    const auto has_elements = [](const Abstract* output) { return output != nullptr && !IsEmpty(output); };
    if (!step.ordered && std::ranges::none_of(call.outputs, has_elements)) return;
    for (const ValueId input : node.inputs) step.reads.push_back(Locate(input));
    step.kernel = kernels_[id]->kernel(call);
    order_.emplace_back(std::move(step));
  }

  void AddProduct(NodeId id, const Call& call) {
    const Node& node = graph_.node(id);
    const ValueId result = node.outputs[0];
    Product product{
        .node = id, .result = result, .sizes = call.Output(0).shape.sizes(), .kernel = &kernels_[id]->product};
    if (CanRunChannelsLast(call)) {
      product.fusion.reads_channels_last =
          views_[node.inputs[0]].layout == ChannelsLastLayout(call.Input(0).shape.sizes());
      product.fusion.writes_channels_last = wanted_channels_last_[result];
    }
    if (product.fusion.writes_channels_last) {
      views_[result].layout = ChannelsLastLayout(product.sizes);
      product.sizes = ChannelsLast(product.sizes);
    }
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const ValueId input = node.inputs[i];
      std::optional<Ints> strides;
      if (IsMatrixProduct(node.op) && !views_[input].layout.contiguous()) {
        strides = views_[input].layout.Strides(AbstractOf(input).shape.sizes());
      }
      if (strides) {
        (i == 0 ? product.fusion.a : product.fusion.b) = RegionView{i, *strides, views_[input].layout.offset()};
      }
      const bool as_it_lies = strides || (i == 0 && product.fusion.reads_channels_last);
      if (as_it_lies) Store(views_[input].root);
      product.reads.push_back(as_it_lies ? Location{views_[input].root} : Locate(input));
    }
    Open(FusedGroup(std::move(product)));
  }

  // Nullopt if strides can't express the broadcast of an operand.
  std::optional<Member> MemberOf(NodeId id, const Call& call) const {
    const Node& node = graph_.node(id);
    const int reduced = ReducedRank(call);
    const Ints sizes = (reduced > 0 ? call.Input(0) : call.Output(0)).shape.sizes();
    Member member{.node = id, .result = node.outputs[0], .count = ElementCount(sizes)};
    if (reduced > 0) member.row_length = ElementCount(std::span(sizes).last(reduced));
    for (size_t i = 0; i < RegionOperandCount(call); ++i) {
      const View& view = views_[node.inputs[i]];
      const std::optional<Layout> layout = view.layout.Broadcast(call.Input(i).shape.sizes(), sizes);
      if (!layout) return std::nullopt;
      member.operands.push_back({view.root, *layout});
    }
    return member;
  }

  // An elementwise op on a transposed operand runs in the order of memory instead, and its result is then transposed in
  // the same way; unless it can join a producer as it is.
  void ChooseOrder(Member& member) {
    const std::optional<FusedGroup> alone = FusedGroup::Of(member);
    const View* leader = nullptr;
    for (const View& operand : member.operands) {
      const OpenGroup& producers = open_[operand.root];
      if (alone && producers && alone->After(*producers, graph_)) return;
      if (operand.layout.IsPermutation() && (leader == nullptr || (producers && !open_[leader->root]))) {
        leader = &operand;
      }
    }
    if (leader == nullptr) return;
    if (const std::optional<Layout> order = VisitInOrderOf(leader->layout, member)) {
      views_[member.result].layout = *order;
    }
  }

  void AddMember(NodeId id, const Call& call) {
    // A reduction goes over its rows more than once, so it is cheaper to transpose them first.
    const ValueId first = graph_.node(id).inputs[0];
    if (ReducedRank(call) > 0 && views_[first].layout.IsScattered()) Copy(first);
    std::optional<Member> member = MemberOf(id, call);
    if (!member || member->row_length == 1) return AddKernel(id, call);
    if (member->row_length == 0) ChooseOrder(*member);
    std::optional<FusedGroup> group = FusedGroup::Of(*member);
    if (!group) return AddKernel(id, call);
    for (const View& operand : member->operands) {
      if (group->Computes(operand.root)) continue;
      const OpenGroup producers = open_[operand.root];
      if (std::optional<FusedGroup> merged = producers ? group->After(*producers, graph_) : std::nullopt) {
        group = std::move(merged);
      } else {
        Store(operand.root);
      }
    }
    Open(std::move(*group));
  }

  void Open(FusedGroup group) {
    const OpenGroup open = std::make_shared<FusedGroup>(std::move(group));
    for (const ValueId result : open->Results()) open_[result] = open;
  }

  // Sees to it that the value is in memory before the next step.
  void Store(ValueId root) {
    stored_[root] = true;
    const OpenGroup group = open_[root];
    if (!group) return;
    for (const ValueId result : group->Results()) open_[result] = nullptr;
    order_.emplace_back(std::move(*group));
  }

  // Later readers of the value use the copy too.
  void Copy(ValueId value) {
    const ValueId copy = graph_.AddValue({.abstract = AbstractOf(value).type()});
    Track(copy);
    Store(views_[value].root);
    Step step = CopyStep(graph_, views_[value], copy);
    step.nodes = {graph_.value(value).producer};
    order_.emplace_back(std::move(step));
    views_[value] = views_[copy];
  }

  void MakeContiguous(ValueId value) {
    if (!views_[value].layout.contiguous()) Copy(value);
  }

  Location Locate(ValueId value) {
    if (value == kNoValue) return {};
    MakeContiguous(value);
    const View& view = views_[value];
    Store(view.root);
    return {view.root, view.layout.offset() * static_cast<int64_t>(ByteWidth(AbstractOf(value).dtype))};
  }

  // A step writes a result straight into the caller's memory, if the result is all that the step computes.
  ValueId Result(ValueId output) {
    const ValueId root = views_[output].root;
    if (views_[output] != Whole(root) || in_place_[root]) Copy(output);
    const ValueId result = Locate(output).value;
    in_place_[result] = true;
    return result;
  }

  Graph& graph_;
  const std::vector<const Prepared*>& kernels_;
  const bool fuse_;
  std::vector<std::variant<Step, FusedGroup>> order_;
  // By value.
  const std::vector<bool> wanted_channels_last_;
  std::deque<View> views_;
  std::vector<OpenGroup> open_;
  std::vector<bool> stored_;
  std::vector<bool> in_place_;  // It has its place in memory: an input, a constant or a result.
};

}  // namespace

Steps MakeSteps(StaticGraph& source, bool fuse) { return Fuser(source, fuse).Run(); }

}  // namespace opexpand::inline internal
