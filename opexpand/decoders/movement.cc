// Fixed shapes for the ops that make, reshape or join tensors.
#include <algorithm>

#include "opexpand/decoders/step.h"
#include "opexpand/ops/queries.h"

namespace opexpand::decoders {
namespace {

using enum OpTrait;

// The result's axes, as runs of the factors of the input's. A factor that varies is never split.
Layout Regrouped(const Step& step) {
  Ints between = {1};  // The fixed sizes around the factors that vary.
  AxisLayout varying;
  for (const AxisLayout& axis : step.LayoutOf(0)) {
    for (const Extent& factor : axis) {
      if (factor.varies()) {
        varying.push_back(factor);
        between.push_back(1);
      } else {
        between.back() *= factor.rest;
      }
    }
  }
  const Shape& shape = step.call.Output(0).shape;
  const auto refuse = [&] {
    Decline("it makes {} into {}, which does not keep the rows and tokens apart", step.call.Input(0).shape, shape);
  };
  if (!shape.has_rank()) refuse();
  Layout layout;
  size_t next = 0;
  for (const Dim& dim : shape.dims()) {
    AxisLayout& axis = layout.emplace_back();
    const auto quotient = [&] { return dim.max() / std::max<int64_t>(step.sizes.DimOf(axis).max(), 1); };
    while (!ProvablyEqual(step.sizes.DimOf(axis) * quotient(), dim)) {
      if (next == varying.size()) refuse();
      if (between[next] != 1) axis.push_back({.rest = between[next]});
      axis.push_back(varying[next++]);
    }
    const int64_t inner = quotient();
    if (inner == 0 || between[next] % inner != 0) refuse();
    between[next] /= inner;
    if (inner != 1 || axis.empty()) axis.push_back({.rest = inner});
  }
  return layout;
}

Fixed Reshape(Step& step) {
  const Layout layout = Varies(step.LayoutOf(0)) ? Regrouped(step) : step.ResultLayout();
  return {step.e.Reshape(step.Input(0), step.sizes.Room(layout)), layout};
}

Fixed Transpose(Step& step) {
  const Layout from = step.LayoutOf(0);
  Ints order = AxisRange(0, std::ssize(from));
  std::ranges::reverse(order);
  Layout layout;
  for (const int64_t axis : step.op.IntListOr("perm", order)) layout.push_back(from[axis]);
  return {step.e.Emit(step.op, IntList(step.Inputs()).items, {}, 1)[0], layout};
}

Fixed Repeat(Step& step) {
  const Layout from = step.LayoutOf(0);
  const Layout to = step.ResultLayout();
  bool only_expands = true;
  for (size_t back = 1; back <= from.size(); ++back) {
    const AxisLayout& before = from[from.size() - back];
    const AxisLayout& after = to[to.size() - back];
    if (before == after || before == AxisLayout{{.rest = 1}}) continue;
    if (Varies(before) || Varies(after)) Decline("it repeats an axis that counts rows or tokens");
    only_expands = false;
  }
  if (only_expands) return {step.e.Expand(step.Input(0), step.sizes.Room(to)), to};
  Ints repeats = step.sizes.Room(to);
  for (size_t axis = 0; axis < from.size(); ++axis) repeats[axis] /= std::max<int64_t>(step.sizes.Room(from[axis]), 1);
  return step.Repeated({step.Input(0), step.e.List(repeats)})[0];
}

Fixed Range(Step& step) {
  const Value start = step.Input(0);
  return step.Giving(step.e.CastLike(step.counts.Positions(Sole(step.ResultLayout()[0])), start) * step.Input(2) +
                     start);
}

Fixed Sizes(Step& step) {
  const Layout layout = step.LayoutOf(0);
  Values sizes;
  for (const AxisLayout& axis : layout) sizes.push_back(step.counts.Size(axis));
  const Value shape = step.e.List(sizes);
  if (step.call.Output(0).shape.rank() == 0) return step.Giving(step.e.ReduceProd(shape, {0}, false));
  return step.Giving(step.e.Slice(shape, 0, step.op.IntOr("start", 0), step.op.IntOr("end", Emitter::kEnd)));
}

// The parts lie right as they are if the rows come first and the tokens last. Otherwise the gaps are closed.
Fixed Concat(Step& step) {
  // Exporters join an empty rest where all channels are rotated, and NPUs take no empty tensor.
  Values inputs = step.Inputs();
  const auto is_empty = [](Value part) { return part.shape().element_count().Is(0); };
  if (!std::ranges::all_of(inputs, is_empty)) std::erase_if(inputs, is_empty);
  Fixed joined = step.Repeated(inputs)[0];
  const int64_t axis = NormalizeAxis(step.op.Int("axis"), std::ssize(joined.layout));
  if (!Varies(joined.layout[axis])) return joined;
  const size_t count = step.node.inputs.size();
  std::vector<Extent> parts;
  bool is_in_order = true;
  for (size_t index = 0; index < count; ++index) {
    const Extent& part = parts.emplace_back(Sole(step.LayoutOf(index)[axis]));
    is_in_order &= (part.past == 0 || index == 0) && (part.tokens == 0 || index + 1 == count);
  }
  if (is_in_order) {
    const Fixed first = step.Read(step.node.inputs[0]);
    if (count == 2 && !first.cache.empty() && !first.new_rows.present() && parts[0].past != 0) {
      joined.cache = first.cache;
      joined.new_rows = step.Input(1);
    }
    return joined;
  }
  const Value positions = step.counts.Positions(Sole(joined.layout[axis]));
  Value entries;
  Extent start;
  for (const Extent& part : parts) {
    const Value within = positions - step.counts.Number(start);
    const Value own = step.counts.Entries(within, {part}) + step.sizes.Room(start);
    entries = entries.present() ? step.e.Where(within < 0, entries, own) : own;
    start = {start.past + part.past, start.tokens + part.tokens, start.rest + part.rest};
  }
  return step.Giving(step.e.Gather(joined.value, entries, axis));
}

// Nullopt if it pads an axis that varies, which its rule may do by joining.
Treatment PadOtherAxes(Step& step) {
  if (!step.call.Input(1).ints()) return std::nullopt;
  const Layout from = step.LayoutOf(0);
  const Ints pads = step.Constants(1);
  const int64_t rank = std::ssize(from);
  const Ints axes = step.call.Has(3) ? NormalizeAxes(step.Constants(3), rank) : AxisRange(0, rank);
  for (size_t index = 0; index < axes.size(); ++index) {
    if (Varies(from[axes[index]]) && (pads[index] != 0 || pads[index + axes.size()] != 0)) return std::nullopt;
  }
  return step.Repeated(step.Inputs());
}

}  // namespace

Treatment FixMovement(Step& step) {
  const Operation& op = step.op;
  if (op.Is(kOnlyReshapes)) return std::vector{Reshape(step)};
  if (op.Is(kPermutesAxes)) return std::vector{Transpose(step)};
  if (op.Is(kOnlyRepeats)) return std::vector{Repeat(step)};
  if (op.Is(kJoins)) return std::vector{Concat(step)};
  if (op.Is(kFills)) return step.Repeated({step.e.List(step.sizes.Room(step.ResultLayout()))});
  if (IsStandard(op, kReadsOnlyShape)) return std::vector{Sizes(step)};
  if (op.name() == "Range") return std::vector{Range(step)};
  if (op.name() == "Pad") return PadOtherAxes(step);
  return std::nullopt;
}

}  // namespace opexpand::decoders
