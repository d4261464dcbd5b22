#include "opexpand/executor/group.h"

#include <algorithm>
#include <map>

#include "opexpand/ir/error.h"
#include "opexpand/kernels/products/chain.h"
#include "opexpand/kernels/products/weights.h"
#include "opexpand/kernels/strided_copy.h"

namespace opexpand::inline internal {
namespace {

// Bounds the time to fuse a long chain, and the tiles that a region keeps in cache.
constexpr size_t kMaxMembers = 64;

int64_t CountOf(const Graph& graph, ValueId value) { return graph.value(value).abstract.shape.element_count().size(); }

std::string RemarkOn(const PackedFactor& packed) {
  if (!packed.weights) return "";
  const products::Weights& weights = *packed.weights;
  if ((weights.filters ? weights.filters->arithmetic() : weights.matrix.arithmetic) != products::Arithmetic::kFloats) {
    return " on bytes";
  }
  const products::Panels& panels = weights.matrix.panels;
  if (panels.coding != products::Panels::Coding::kCodes) return "";
  return Format(" on {}{}-bit weights", packed.left_block > 0 ? "bytes and " : "", panels.codes.bits);
}

// Fills in a region, and the step that runs it but for its kernel.
class RegionBuilder {
 public:
  RegionBuilder(const Graph& graph, Ints sizes, int row_rank, Step& step)
      : graph_(graph), region_{.sizes = std::move(sizes), .row_rank = row_rank}, step_(step) {}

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

  Region Finish() && { return std::move(region_); }

 private:
  RegionView ViewOf(int64_t buffer, const Layout& layout) const {
    return {static_cast<int>(buffer), layout.Strides(region_.sizes).value(), layout.offset()};
  }

  const Graph& graph_;
  Region region_;
  Step& step_;
  std::vector<std::pair<View, int>> read_;
};

}  // namespace

std::optional<FusedGroup> FusedGroup::Of(Member member) {
  FusedGroup group(member.count);
  if (!group.Add(std::move(member))) return std::nullopt;
  return group;
}

FusedGroup::FusedGroup(Product product, const Graph& graph)
    : space_(CountOf(graph, product.result)), product_(std::move(product)) {}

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

std::optional<IndexSpace> FusedGroup::RowsOfProduct() const {
  IndexSpace rows = product_->factors->rows();
  return rows.AddOuterCuts(space_, product_->factors->columns()) ? std::optional(rows) : std::nullopt;
}

// The epilogue must have a shape that the product can take, and no row but its last axis.
bool FusedGroup::SuitsProduct(const Graph& graph) const {
  if (product_->factors) return (row_length_ == 0 || row_length_ == product_->factors->columns()) && RowsOfProduct();
  const Ints sizes = ChannelsLast(graph.value(product_->result).abstract.shape.sizes());
  if (row_length_ > 0 && row_length_ != sizes.back()) return false;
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

Region FusedGroup::BuildRegion(const Graph& graph, const std::vector<int>& readers, Ints sizes, Step& step) const {
  const int row_rank = row_length_ == 0 ? 0 : product_ ? 1 : space_.RankOf(row_length_);
  RegionBuilder builder(graph, std::move(sizes), row_rank, step);
  std::map<ValueId, int> computed;
  const auto define = [&](ValueId result, int source) {
    computed[result] = source;
    if (readers[result] > 0) builder.Write(source, result, ResultLayout(graph, result));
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
  return std::move(builder).Finish();
}

ProductWork FusedGroup::WorkOfProduct(const Graph& graph, const std::vector<int>& readers, Ints sizes,
                                      Step& step) const {
  ProductWork work = {.weights = product_->packed.weights};
  work.has_parameter = product_->reads.size() > 3 && product_->reads[3].value != kNoValue;
  Region epilogue = BuildRegion(graph, readers, std::move(sizes), step);
  step.remark = RemarkOn(product_->packed);
  if (!members_.empty()) work.epilogue = std::move(epilogue);
  return work;
}

MatMulWork FusedGroup::WorkOfMatMul(const Graph& graph, const std::vector<int>& readers, const IndexSpace& rows,
                                    Step& step) const {
  MatMulWork work = {WorkOfProduct(graph, readers, product_->factors->SizesFor(rows), step)};
  product_->factors->Describe(rows, work);
  work.a_dtype = graph.value(graph.node(product_->node).inputs[0]).abstract.dtype;
  work.dtype = graph.value(product_->result).abstract.dtype;
  work.a_block = product_->packed.left_block;
  return work;
}

Step FusedGroup::Compile(const Graph& graph, const std::vector<int>& readers) const {
  Step step;
  if (!product_) {
    step.kernel = CompileRegion(BuildRegion(graph, readers, space_.sizes(), step));
    return step;
  }
  const Node& node = graph.node(product_->node);
  step.kernel = WithContext(
      [&] { return DescribeSource(graph, node); },
      [&] {
        if (product_->factors) return CompileMatMul(WorkOfMatMul(graph, readers, RowsOfProduct().value(), step));
        const Call call = graph.CallOf(node);
        return CompileConv(call, WorkOfProduct(graph, readers, ChannelsLast(call.Output(0).shape.sizes()), step));
      });
  return step;
}

ValueId FusedGroup::WholeLeftFactor() const {
  return product_ && product_->factors && product_->factors->IsLeftDense() && product_->reads[0].offset == 0
             ? product_->reads[0].value
             : kNoValue;
}

std::optional<Step> FusedGroup::CompileAfter(const FusedGroup& first, const Graph& graph,
                                             const std::vector<int>& readers) const {
  const ValueId middle = WholeLeftFactor();
  const auto is_read_so = [&](ValueId result) { return readers[result] == (result == middle ? 1 : 0); };
  if (!first.product_ || !first.product_->factors || !std::ranges::all_of(first.Results(), is_read_so)) {
    return std::nullopt;
  }
  IndexSpace rows = RowsOfProduct().value();
  const IndexSpace first_rows = first.RowsOfProduct().value();
  const int64_t depth = product_->factors->depth();
  if (first_rows.count() != rows.count() || first.product_->factors->columns() != depth ||
      CountOf(graph, middle) != rows.count() * depth ||
      !IsWorthChaining(rows.count(), depth, product_->packed.weights || first.product_->packed.weights) ||
      !rows.AddOuterCuts(first_rows, 1)) {
    return std::nullopt;
  }
  Step step;
  Step second;
  ProductChain chain = {first.WorkOfMatMul(graph, readers, rows, step), WorkOfMatMul(graph, readers, rows, second)};
  const auto has_floats = [](const MatMulWork& work) { return IsFloat(work.dtype) && work.a_dtype == work.dtype; };
  if (!has_floats(chain.first) || !has_floats(chain.second)) return std::nullopt;
  chain.first_inputs = static_cast<int>(step.reads.size());
  chain.second_inputs = static_cast<int>(second.reads.size());
  second.reads[0] = {};
  step.reads.insert(step.reads.end(), second.reads.begin(), second.reads.end());
  step.nodes.insert(step.nodes.end(), second.nodes.begin(), second.nodes.end());
  step.writes = second.writes;
  if (step.remark.empty()) step.remark = second.remark;
  step.kernel = CompileChain(chain);
  return step;
}

Step CopyStep(const Graph& graph, const View& view, ValueId target) {
  IndexSpace space(CountOf(graph, target));
  space.Add(view.layout);
  const Ints sizes = space.sizes();
  const Ints strides = view.layout.Strides(sizes).value();
  const Layout dense = Layout::Dense(space.count());
  if (std::ranges::find(strides, 0) != strides.end()) {
    Step step;
    RegionBuilder broadcast(graph, sizes, 0, step);
    broadcast.Write(broadcast.Read(view), target, dense);
    step.kernel = CompileRegion(std::move(broadcast).Finish());
    return step;
  }
  const int64_t width = ByteWidth(graph.value(target).abstract.dtype);
  const StridedCopy copy(width, sizes, strides, dense.Strides(sizes).value());
  return {.kernel = {[copy](const Buffers& buffers) { copy(buffers.inputs[0], buffers.outputs[0]); }},
          .reads = {{view.root, view.layout.offset() * width}},
          .writes = {target}};
}

}  // namespace opexpand::inline internal
