#include "opexpand/executor/group.h"

#include <algorithm>
#include <array>
#include <map>

#include "opexpand/ir/text.h"
#include "opexpand/kernels/products/chain.h"
#include "opexpand/kernels/products/conv_chain.h"
#include "opexpand/kernels/products/weights.h"

namespace opexpand::inline internal {
namespace {

// Bounds the time to fuse a long chain, and the tiles that a region keeps in cache.
constexpr size_t kMaxMembers = 64;

std::string RemarkOn(const PackedFactor& packed, DType left) {
  if (!packed.weights) return "";
  const products::Weights& weights = *packed.weights;
  if (weights.packed().arithmetic != products::Arithmetic::kFloats) return " on bytes";
  if (weights.filters && !IsFloat(left)) return " of bytes";
  const products::Panels& panels = weights.matrix.panels;
  if (panels.coding != products::Panels::Coding::kCodes) return "";
  return Format(" on {}{}-bit weights", packed.left_block > 0 ? "bytes and " : "", panels.codes.bits);
}

// Fills in a region, and the step that runs it but for its kernel.
class RegionBuilder {
 public:
  RegionBuilder(const SymbolicGraph& source, Sizes sizes, int row_rank, Step& step)
      : source_(source), graph_(source.graph), region_{.row_rank = row_rank}, sizes_(std::move(sizes)), step_(step) {}

  // Comes first, if at all.
  int ReadProduct(const Product& product) {
    reads_product_ = true;
    step_ = {.reads = product.reads, .nodes = {product.node}};
    return AddInput(graph_.value(product.result).abstract.dtype, kProductBuffer,
                    Layout::Dense(source_.CountOf(product.result)));
  }

  int Read(const View& view) {
    const auto known = std::ranges::find(read_, view, &std::pair<View, int>::first);
    if (known != read_.end()) return known->second;
    const Abstract& root = graph_.value(view.root).abstract;
    if (root.constant && root.constant.element_count() == 1) {
      return read_.emplace_back(view, region_.AddConstant(root.constant)).second;
    }
    step_.reads.push_back({view.root});
    return read_.emplace_back(view, AddInput(root.dtype, static_cast<int>(step_.reads.size()) - 1, view.layout)).second;
  }

  int Compute(NodeId node, const std::vector<int>& operands) {
    step_.nodes.push_back(node);
    return region_.AddCall(graph_.CallOf(graph_.node(node)), operands);
  }

  void Write(int source, ValueId target, const Layout& layout) {
    region_.outputs.push_back({source, {static_cast<int>(step_.writes.size())}});
    outputs_.push_back(ViewOf(layout));
    step_.writes.push_back(target);
  }

  SymbolicRegion Finish() && {
    if (!reads_product_) NoteWhatMayBeOverwritten();
    std::vector<SymbolicView> views = std::move(inputs_);
    views.insert(views.end(), outputs_.begin(), outputs_.end());
    return {std::move(region_), sizes_, views};
  }

 private:
  // See Region.
  void NoteWhatMayBeOverwritten() {
    const auto form_of = [&](ValueId value) {
      return std::pair(source_.CountOf(value), BitWidth(graph_.value(value).abstract.dtype));
    };
    if (step_.writes.size() != 1 || source_.CountOf(step_.writes[0]) != ProductOf(sizes_)) return;
    for (size_t i = 0; i < step_.reads.size(); ++i) {
      const ValueId value = step_.reads[i].value;
      if (inputs_[i] == outputs_[0] && form_of(value) == form_of(step_.writes[0])) step_.may_overwrite.push_back(value);
    }
  }

  SymbolicView ViewOf(const Layout& layout) const { return {layout.Strides(sizes_).value(), layout.offset()}; }

  int AddInput(DType dtype, int buffer, const Layout& layout) {
    inputs_.push_back(ViewOf(layout));
    return region_.AddInput(dtype, {buffer});
  }

  const SymbolicGraph& source_;
  const Graph& graph_;
  Region region_;
  Sizes sizes_;
  std::vector<SymbolicView> inputs_;
  std::vector<SymbolicView> outputs_;
  Step& step_;
  bool reads_product_ = false;
  std::vector<std::pair<View, int>> read_;
};

Recipe RecipeOf(SymbolicRegion region) {
  Recipe recipe("region");
  recipe.On(region);
  recipe.make = [region = std::move(region)](const Sizing& sizing) {
    return CompileRegion(region.At(sizing.unknowns()));
  };
  return recipe;
}

template <class Chain, class Link>
Recipe RecipeOfChain(std::string kind, const std::array<Link, 2>& links, const std::array<Step, 2>& steps) {
  const std::array inputs = {static_cast<int>(steps[0].reads.size()), static_cast<int>(steps[1].reads.size())};
  Recipe recipe(std::move(kind));
  recipe.On(links[0]).On(links[1]).On(inputs[0]).On(inputs[1]);
  recipe.make = [links, inputs](const Sizing& sizing) {
    return CompileChain(Chain{links[0].At(sizing.unknowns()), links[1].At(sizing.unknowns()), inputs[0], inputs[1]});
  };
  return recipe;
}

// Whether it is for some sizes. The kernel asks again for those of a run.
bool MayBeWorthChaining(const Size& rows, const Size& columns, bool has_weights) {
  constexpr int64_t kLarge = 1 << 20;
  return IsWorthChaining(rows.is_fixed() ? rows.factor() : kLarge, columns.is_fixed() ? columns.factor() : kLarge,
                         has_weights);
}

}  // namespace

std::optional<FusedGroup> FusedGroup::Of(Member member) {
  FusedGroup group(member.count);
  if (!group.Add(std::make_shared<const Member>(std::move(member)))) return std::nullopt;
  return group;
}

FusedGroup::FusedGroup(Product product, const SymbolicGraph& source)
    : space_(source.CountOf(product.result)), product_(std::move(product)) {}

bool FusedGroup::Add(std::shared_ptr<const Member> joining) {
  const Member& member = *joining;
  const bool whole = member.count == space_.count();
  if (member.row_length != 0) {
    if (!whole || (row_length_ != 0 && row_length_ != member.row_length)) return false;
    row_length_ = member.row_length;
    space_.Cut(row_length_);
  } else if (!whole) {
    if (row_length_ == 0 || !member.count.Divides(space_.count())) return false;
    const Size repeats = space_.count() / member.count;
    if (!repeats.Divides(row_length_)) return false;
    space_.Cut(repeats);
  }
  for (const View& operand : member.operands) space_.Add(Widened(operand.layout, member.count));
  members_.push_back(std::move(joining));
  return space_.exists();
}

std::optional<FusedGroup> FusedGroup::After(const FusedGroup& producers, const SymbolicGraph& source) const {
  if (members_.size() + producers.members_.size() > kMaxMembers) return std::nullopt;
  if (product_ && (producers.product_ || producers.space_.count() != space_.count())) return std::nullopt;
  FusedGroup merged = producers;
  if (product_) merged.product_ = product_;
  for (const auto& member : members_) {
    if (!merged.Add(member)) return std::nullopt;
    for (const View& operand : member->operands) {
      if (producers.Computes(operand.root) &&
          merged.Widened(operand.layout, member->count) != merged.ResultLayout(source, operand.root)) {
        return std::nullopt;
      }
    }
  }
  if (merged.product_ && !merged.SuitsProduct(source)) return std::nullopt;
  return merged;
}

std::optional<IndexSpace> FusedGroup::RowsOfProduct() const {
  IndexSpace rows = product_->factors->rows();
  return rows.AddOuterCuts(space_, product_->factors->columns()) ? std::optional(rows) : std::nullopt;
}

// The epilogue must have a shape that the product can take, and no row but its last axis.
bool FusedGroup::SuitsProduct(const SymbolicGraph& source) const {
  if (product_->factors) return (row_length_ == 0 || row_length_ == product_->factors->columns()) && RowsOfProduct();
  const Sizes sizes = ChannelsLast(source.SizesOfValue(product_->result));
  if (row_length_ != 0 && row_length_ != sizes.back()) return false;
  IndexSpace own(space_.count());
  for (size_t rank = 1; rank < sizes.size(); ++rank) own.Cut(ProductOf(std::span(sizes).last(rank)));
  return own.Refines(space_);
}

Layout FusedGroup::ResultLayout(const SymbolicGraph& source, ValueId result) const {
  const Size count = source.CountOf(result);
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

SymbolicRegion FusedGroup::BuildRegion(const SymbolicGraph& source, const std::vector<int>& readers, Sizes sizes,
                                       Step& step) const {
  const int row_rank = row_length_ == 0 ? 0 : product_ ? 1 : space_.RankOf(row_length_);
  RegionBuilder builder(source, std::move(sizes), row_rank, step);
  std::map<ValueId, int> computed;
  const auto define = [&](ValueId result, int computing) {
    computed[result] = computing;
    if (readers[result] > 0) builder.Write(computing, result, ResultLayout(source, result));
  };
  if (product_) define(product_->result, builder.ReadProduct(*product_));
  // Graph order is depth first within a rule, which keeps a region's values in registers.
  auto members = members_;
  std::ranges::sort(members, {}, &Member::node);
  for (const auto& member : members) {
    std::vector<int> operands;
    for (const View& operand : member->operands) {
      const auto inside = computed.find(operand.root);
      operands.push_back(inside != computed.end()
                             ? inside->second
                             : builder.Read({operand.root, Widened(operand.layout, member->count)}));
    }
    define(member->result, builder.Compute(member->node, operands));
  }
  return std::move(builder).Finish();
}

SymbolicProduct FusedGroup::WorkOfProduct(const SymbolicGraph& source, const std::vector<int>& readers, Sizes sizes,
                                          Step& step) const {
  SymbolicProduct product;
  product.work.weights = product_->packed.weights;
  product.work.has_parameter = product_->reads.size() > 3 && product_->reads[3].value != kNoValue;
  SymbolicRegion epilogue = BuildRegion(source, readers, std::move(sizes), step);
  step.remark =
      RemarkOn(product_->packed, source.graph.value(source.graph.node(product_->node).inputs[0]).abstract.dtype);
  if (const auto& weights = product_->packed.weights) step.weights = {weights->packed().storage};
  if (!members_.empty()) product.epilogue = std::move(epilogue);
  return product;
}

SymbolicProduct FusedGroup::WorkOfMatMul(const SymbolicGraph& source, const std::vector<int>& readers,
                                         const IndexSpace& rows, Step& step) const {
  SymbolicProduct product = WorkOfProduct(source, readers, product_->factors->SizesFor(rows), step);
  product_->factors->Describe(rows, product);
  product.work.a_dtype = source.graph.value(source.graph.node(product_->node).inputs[0]).abstract.dtype;
  product.work.dtype = source.graph.value(product_->result).abstract.dtype;
  product.work.a_block = product_->packed.left_block;
  return product;
}

SymbolicConv FusedGroup::WorkOfConv(const SymbolicGraph& source, const std::vector<int>& readers, Step& step) const {
  const SlotCall& call = source.calls[product_->node];
  const Sizes y = source.SizesOfValue(product_->result);
  SymbolicConv conv = {DenseConv(source.example->CallOf(call)), call.op,
                       WorkOfProduct(source, readers, ChannelsLast(y), step),
                       source.SizesOfValue(source.graph.node(product_->node).inputs[0]), y};
  static_cast<ProductWork&>(conv.work) = conv.product.work;
  conv.work.x = conv.work.y = {};
  return conv;
}

Step FusedGroup::Compile(const SymbolicGraph& source, const std::vector<int>& readers) const {
  Step step;
  if (!product_) {
    step.recipe = RecipeOf(BuildRegion(source, readers, space_.sizes(), step));
  } else if (product_->factors) {
    const SymbolicProduct product = WorkOfMatMul(source, readers, RowsOfProduct().value(), step);
    step.recipe = Recipe("matrices").On(product);
    step.recipe.make = [product](const Sizing& sizing) { return CompileMatMul(product.At(sizing.unknowns())); };
  } else {
    const SymbolicConv conv = WorkOfConv(source, readers, step);
    step.recipe = Recipe("windows").On(conv);
    step.recipe.make = [conv](const Sizing& sizing) { return CompileConv(conv.At(sizing.unknowns())); };
  }
  return step;
}

ValueId FusedGroup::WholeLeftFactor() const {
  return product_ && (!product_->factors || product_->factors->IsLeftDense()) && product_->reads[0].offset == SizeSum()
             ? product_->reads[0].value
             : kNoValue;
}

std::optional<Recipe> FusedGroup::ChainMatMuls(const FusedGroup& first, const SymbolicGraph& source,
                                               const std::vector<int>& readers, std::array<Step, 2>& steps) const {
  IndexSpace rows = RowsOfProduct().value();
  const IndexSpace first_rows = first.RowsOfProduct().value();
  const Size& depth = product_->factors->depth();
  if (first_rows.count() != rows.count() || first.product_->factors->columns() != depth ||
      source.CountOf(WholeLeftFactor()) != rows.count() * depth ||
      !MayBeWorthChaining(rows.count(), depth, product_->packed.weights || first.product_->packed.weights) ||
      !rows.AddOuterCuts(first_rows, 1)) {
    return std::nullopt;
  }
  const std::array products = {first.WorkOfMatMul(source, readers, rows, steps[0]),
                               WorkOfMatMul(source, readers, rows, steps[1])};
  const auto has_floats = [](const SymbolicProduct& product) {
    return IsFloat(product.work.dtype) && product.work.a_dtype == product.work.dtype;
  };
  if (!std::ranges::all_of(products, has_floats)) return std::nullopt;
  return RecipeOfChain<ProductChain>("chain", products, steps);
}

std::optional<Recipe> FusedGroup::ChainConvs(const FusedGroup& first, const SymbolicGraph& source,
                                             const std::vector<int>& readers, std::array<Step, 2>& steps) const {
  const Size count = source.CountOf(WholeLeftFactor());
  if (count.is_fixed() && !IsWorthBands(count.factor())) return std::nullopt;
  const std::array convs = {first.WorkOfConv(source, readers, steps[0]), WorkOfConv(source, readers, steps[1])};
  if (convs[0].y != convs[1].x || count != ProductOf(convs[0].y) || !MayChain(convs[0].work, convs[1].work)) {
    return std::nullopt;
  }
  return RecipeOfChain<ConvChain>("bands", convs, steps);
}

std::optional<Step> FusedGroup::CompileAfter(const FusedGroup& first, const SymbolicGraph& source,
                                             const std::vector<int>& readers) const {
  const ValueId middle = WholeLeftFactor();
  const auto is_read_so = [&](ValueId result) { return readers[result] == (result == middle ? 1 : 0); };
  if (!first.product_ || first.product_->factors.has_value() != product_->factors.has_value() ||
      !std::ranges::all_of(first.Results(), is_read_so)) {
    return std::nullopt;
  }
  std::array<Step, 2> steps;
  std::optional<Recipe> recipe =
      product_->factors ? ChainMatMuls(first, source, readers, steps) : ChainConvs(first, source, readers, steps);
  if (!recipe) return std::nullopt;
  auto& [step, second] = steps;
  step.recipe = *std::move(recipe);
  second.reads[0] = {};
  step.reads.insert(step.reads.end(), second.reads.begin(), second.reads.end());
  step.nodes.insert(step.nodes.end(), second.nodes.begin(), second.nodes.end());
  step.weights.insert(step.weights.end(), second.weights.begin(), second.weights.end());
  step.writes = second.writes;
  if (step.remark.empty()) step.remark = second.remark;
  return std::move(step);
}

Step CopyStep(const SymbolicGraph& source, const View& view, ValueId target) {
  IndexSpace space(source.CountOf(target));
  space.Add(view.layout);
  const Sizes sizes = space.sizes();
  const Sizes strides = view.layout.Strides(sizes).value();
  const Layout dense = Layout::Dense(space.count());
  Step step;
  if (std::ranges::count(strides, Size(0)) > 0) {
    RegionBuilder broadcast(source, sizes, 0, step);
    broadcast.Write(broadcast.Read(view), target, dense);
    step.recipe = RecipeOf(std::move(broadcast).Finish());
    return step;
  }
  const int64_t width = ByteWidth(source.graph.value(target).abstract.dtype);
  return {.recipe = CopyRecipe(width, sizes, strides, {dense.Strides(sizes).value()}),
          .reads = {{view.root, view.layout.offset().Times(width)}},
          .writes = {target}};
}

}  // namespace opexpand::inline internal
