#include "opexpand/executor/recipe.h"

#include "opexpand/kernels/products/weights.h"
#include "opexpand/kernels/strided_copy.h"
#include "opexpand/loops/layout.h"
#include "opexpand/loops/memo.h"

namespace opexpand::inline internal {
namespace {

AxisInts AxisValuesOf(const Sizes& sizes, const Unknowns& values) {
  AxisInts numbers;
  for (const Size& size : sizes) numbers.push_back(size.At(values));
  return numbers;
}

}  // namespace

void SymbolicView::Fill(RegionView& view, const Unknowns& values) const {
  view.strides = AxisValuesOf(strides, values);
  view.offset = offset.At(values);
}

SymbolicRegion::SymbolicRegion(Region region, const Sizes& sizes, const std::vector<SymbolicView>& views)
    : fixed_part_(std::move(region)) {
  fixed_part_.sizes.resize(sizes.size());
  for (RegionInput& input : fixed_part_.inputs) input.view.strides.resize(sizes.size());
  for (RegionOutput& output : fixed_part_.outputs) output.view.strides.resize(sizes.size());
  const auto add = [&](const Term& term) {
    term.size.is_fixed() ? Add(term, {}, fixed_part_) : open_terms_.push_back(term);
  };
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    add({-1, axis, sizes[axis]});
    for (int view = 0; view < std::ssize(views); ++view) add({view, axis, views[view].strides[axis]});
  }
  fixed_part_.has_fixed_sizes = open_terms_.empty();
  for (int view = 0; view < std::ssize(views); ++view) {
    for (const Size& size : views[view].offset.terms()) add({view, -1, size});
  }
}

void SymbolicRegion::Add(const Term& term, const Unknowns& values, Region& region) {
  const int64_t value = term.size.At(values);
  if (term.view < 0) {
    region.sizes[term.axis] = value;
    return;
  }
  const int64_t output = term.view - std::ssize(region.inputs);
  RegionView& view = output < 0 ? region.inputs[term.view].view : region.outputs[output].view;
  (term.axis < 0 ? view.offset : view.strides[term.axis]) += value;
}

Region SymbolicRegion::At(const Unknowns& values) const {
  Region sized = fixed_part_;
  for (const Term& term : open_terms_) Add(term, values, sized);
  return sized;
}

MatMulWork SymbolicProduct::At(const Unknowns& values) const {
  MatMulWork sized = work;
  if (epilogue) sized.epilogue = epilogue->At(values);
  sized.sizes = AxisValuesOf(sizes, values);
  sized.depth = depth.At(values);
  a.Fill(sized.a, values);
  b.Fill(sized.b, values);
  return sized;
}

ConvWork SymbolicConv::At(const Unknowns& values) const {
  ConvWork sized = work;
  sized.x = AxisValuesOf(x, values);
  sized.y = AxisValuesOf(y, values);
  if (product.epilogue) sized.epilogue = product.epilogue->At(values);
  return sized;
}

Dependence Dependence::Between(const Unknowns& a, const Unknowns& b) {
  Dependence changes;
  changes.AddNumbers();
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i]) changes.AddUnknown(i);
  }
  return changes;
}

Recipe& Recipe::On(const Size& size) {
  AppendToKey(key_, size.factor(), size.unknowns().size());
  for (const int unknown : size.unknowns()) {
    AppendToKey(key_, unknown);
    dependence_.AddUnknown(unknown);
  }
  return *this;
}

Recipe& Recipe::On(const Sizes& sizes) {
  AppendToKey(key_, sizes.size());
  for (const Size& size : sizes) On(size);
  return *this;
}

Recipe& Recipe::On(const SymbolicView& view) { return On(view.strides).On(view.offset.terms()); }

Recipe& Recipe::On(const SymbolicRegion& region) {
  AppendToKey(key_, KeyOf(region.fixed_part_), region.open_terms_.size());
  for (const auto& [view, axis, size] : region.open_terms_) {
    AppendToKey(key_, view, axis);
    On(size);
  }
  return *this;
}

Recipe& Recipe::On(const SymbolicProduct& product) {
  const MatMulWork& work = product.work;
  AppendToKey(key_, work.has_parameter, work.a_dtype, work.dtype, work.a_block, product.epilogue.has_value(),
              work.weights != nullptr);
  if (work.weights) {
    const products::Panels& panels = work.weights->matrix.panels;
    const products::CodeFormat& codes = panels.codes;
    AppendToKey(key_, work.weights->filters.get(), work.weights->matrix.arithmetic, panels.coding, panels.panel_bytes,
                panels.row_bytes, panels.has_small_bytes, panels.balance_at, codes.bits, codes.block, codes.has_zeros,
                codes.has_offsets, codes.zero, codes.table, codes.header);
  }
  if (product.epilogue) On(*product.epilogue);
  return On(product.sizes).On(product.depth).On(product.a).On(product.b);
}

Recipe& Recipe::On(const SymbolicConv& conv) {
  AppendToKey(key_, conv.op, conv.work.w, conv.work.x_dtype, conv.work.has_bias);
  return On(conv.product).On(conv.x).On(conv.y);
}

Recipe& Recipe::On(const SlotCall& call, const SizeProgram& program) {
  AppendToKey(key_, call.op, call.inputs, call.outputs);
  reads_slots_ = true;
  for (const SlotIds* slots : {&call.inputs, &call.outputs}) {
    for (const SlotId slot : *slots) {
      if (slot == kNoSlot) continue;
      On(program.slots[slot].sizes);
      if (program.slots[slot].is_number) dependence_.AddNumbers();
    }
  }
  return *this;
}

Recipe& Recipe::OnAddress(const void* address) {
  AppendToKey(key_, address);
  return *this;
}

Recipe CopyRecipe(int64_t width, const Sizes& sizes, const Sizes& from, const SymbolicView& to) {
  Recipe recipe = Recipe("copy").On(width).On(sizes).On(from).On(to);
  recipe.make = [=](const Sizing& sizing) -> SizedKernel {
    const Unknowns& values = sizing.unknowns();
    return {[copy = StridedCopy(width, AxisValuesOf(sizes, values), AxisValuesOf(from, values),
                                AxisValuesOf(to.strides, values)),
             offset = to.offset.At(values) * width](const Buffers& buffers) {
      copy(buffers.inputs[0], Advance(buffers.outputs[0], offset));
    }};
  };
  return recipe;
}

}  // namespace opexpand::inline internal
