#include "opexpand/executor/group.h"

#include <algorithm>
#include <map>

#include "opexpand/ir/error.h"
#include "opexpand/kernels/strided_copy.h"

namespace opexpand::inline internal {
namespace {

// Bounds the time to fuse a long chain, and the tiles that a region keeps in cache.
constexpr size_t kMaxMembers = 64;

int64_t CountOf(const Graph& graph, ValueId value) { return graph.value(value).abstract.shape.element_count().size(); }

// Fills in a region and the step that runs it.
class RegionBuilder {
 public:
  RegionBuilder(const Graph& graph, Ints sizes, int row_rank)
      : graph_(graph), region_{.sizes = std::move(sizes), .row_rank = row_rank} {}

  // Comes first, if at all.
  int ReadProduct(const Product& product) {
    step_ = {.reads = product.reads, .nodes = {product.node}};
    const Layout dense = Layout::Dense(CountOf(graph_, product.result));
    return region_.AddInput(graph_.value(product.result).abstract.dtype, ViewOf(kProductBuffer, dense));
  }

  int Read(const View& view) {
    const auto known = std::ranges::find(read_, view, &std::pair<View, int>::first);
    if (known != read_.end()) return known->second;
    const Abstract& root = graph_.value(view.root).abstract;
    if (root.constant && root.constant.element_count() == 1) {
      return read_.emplace_back(view, region_.AddConstant(root.constant)).second;
    }
    step_.reads.push_back({view.root});
    return read_.emplace_back(view, region_.AddInput(root.dtype, ViewOf(step_.reads.size() - 1, view.layout))).second;
  }

  int Compute(NodeId node, const std::vector<int>& operands) {
    step_.nodes.push_back(node);
    return region_.AddCall(graph_.CallOf(graph_.node(node)), operands);
  }

  void Write(int source, ValueId target, const Layout& layout) {
    region_.outputs.push_back({source, ViewOf(step_.writes.size(), layout)});
    step_.writes.push_back(target);
  }

  Step Finish() && {
    step_.kernel = CompileRegion(region_);
    return std::move(step_);
  }

  Step FinishAsEpilogue(const Product& product) && {
    ProductFusion fusion = product.fusion;
    if (step_.nodes.size() > 1) fusion.epilogue = std::move(region_);
    step_.kernel = WithContext([&] { return DescribeSource(graph_, graph_.node(product.node)); },
                               [&] { return (*product.kernel)(graph_.CallOf(graph_.node(product.node)), fusion); });
    return std::move(step_);
  }

 private:
  RegionView ViewOf(int64_t buffer, const Layout& layout) const {
    return {static_cast<int>(buffer), layout.Strides(region_.sizes).value(), layout.offset()};
  }

  const Graph& graph_;
  Region region_;
  Step step_;
  std::vector<std::pair<View, int>> read_;
};

}  // namespace

std::optional<FusedGroup> FusedGroup::Of(Member member) {
  FusedGroup group(member.count);
  if (!group.Add(std::move(member))) return std::nullopt;
  return group;
}

FusedGroup::FusedGroup(Product product) : space_(ElementCount(product.sizes)), product_(std::move(product)) {}

bool FusedGroup::Add(Member member) {
  const bool whole = member.count == space_.count();
  if (member.row_length > 0) {
    if (!whole || (row_length_ > 0 && row_length_ != member.row_length)) return false;
    row_length_ = member.row_length;
    space_.Cut(row_length_);
  } else if (!whole) {
    if (row_length_ == 0 || space_.count() % member.count != 0) return false;
    const int64_t repeats = space_.count() / member.count;
    if (row_length_ % repeats != 0) return false;
    space_.Cut(repeats);
  }
  for (const View& operand : member.operands) space_.Add(Widened(operand.layout, member.count));
  members_.push_back(std::move(member));
  return space_.exists();
}

std::optional<FusedGroup> FusedGroup::After(const FusedGroup& producers, const Graph& graph) const {
  if (members_.size() + producers.members_.size() > kMaxMembers) return std::nullopt;
  if (product_ && (producers.product_ || producers.space_.count() != space_.count())) return std::nullopt;
  FusedGroup merged = producers;
  if (product_) merged.product_ = product_;
  for (const Member& member : members_) {
    if (!merged.Add(member)) return std::nullopt;
    for (const View& operand : member.operands) {
      if (producers.Computes(operand.root) &&
          merged.Widened(operand.layout, member.count) != merged.ResultLayout(graph, operand.root)) {
        return std::nullopt;
      }
    }
  }
  if (merged.product_ && !merged.SuitsProduct(graph)) return std::nullopt;
  return merged;
}

// The epilogue must have the product's own shape, and no row but its last axis, if that is not a spatial one.
bool FusedGroup::SuitsProduct(const Graph& graph) const {
  const Ints& sizes = product_->sizes;
  const bool has_rows = IsMatrixProduct(graph.node(product_->node).op) || product_->fusion.writes_channels_last;
  if (row_length_ > 0 && !(has_rows && row_length_ == sizes.back())) return false;
  IndexSpace own(space_.count());
  for (size_t rank = 1; rank < sizes.size(); ++rank) own.Cut(ElementCount(std::span(sizes).last(rank)));
  return own.Refines(space_);
}

Layout FusedGroup::ResultLayout(const Graph& graph, ValueId result) const {
  const int64_t count = CountOf(graph, result);
  return Widened(Layout::Dense(count), count);
}

ValueIds FusedGroup::Results() const {
  ValueIds results(members_.size());
  std::ranges::transform(members_, results.begin(), &Member::result);
  if (product_) results.push_back(product_->result);
  return results;
}

bool FusedGroup::Computes(ValueId value) const {
  return (product_ && product_->result == value) ||
         std::ranges::find(members_, value, &Member::result) != members_.end();
}

Step FusedGroup::Compile(const Graph& graph, const std::vector<bool>& stored) const {
  const int row_rank = row_length_ == 0 ? 0 : product_ ? 1 : space_.RankOf(row_length_);
  RegionBuilder builder(graph, product_ ? product_->sizes : space_.sizes(), row_rank);
  std::map<ValueId, int> computed;
  const auto define = [&](ValueId result, int step) {
    computed[result] = step;
    if (stored[result]) builder.Write(step, result, ResultLayout(graph, result));
  };
  if (product_) define(product_->result, builder.ReadProduct(*product_));
  // Graph order is depth first within a rule, which keeps a region's values in registers.
  std::vector<Member> members = members_;
  std::ranges::sort(members, {}, &Member::node);
  for (const Member& member : members) {
    std::vector<int> operands;
    for (const View& operand : member.operands) {
      const auto inside = computed.find(operand.root);
      operands.push_back(inside != computed.end()
                             ? inside->second
                             : builder.Read({operand.root, Widened(operand.layout, member.count)}));
    }
    define(member.result, builder.Compute(member.node, operands));
  }
  return product_ ? std::move(builder).FinishAsEpilogue(*product_) : std::move(builder).Finish();
}

Step CopyStep(const Graph& graph, const View& view, ValueId target) {
  IndexSpace space(CountOf(graph, target));
  space.Add(view.layout);
  const Ints sizes = space.sizes();
  const Ints strides = view.layout.Strides(sizes).value();
  const Layout dense = Layout::Dense(space.count());
  if (std::ranges::find(strides, 0) != strides.end()) {
    RegionBuilder broadcast(graph, sizes, 0);
    broadcast.Write(broadcast.Read(view), target, dense);
    return std::move(broadcast).Finish();
  }
  const int64_t width = ByteWidth(graph.value(target).abstract.dtype);
  const StridedCopy copy(width, sizes, strides, dense.Strides(sizes).value());
  return {.kernel = {[copy](const Buffers& buffers) { copy(buffers.inputs[0], buffers.outputs[0]); }},
          .reads = {{view.root, view.layout.offset() * width}},
          .writes = {target}};
}

}  // namespace opexpand::inline internal
