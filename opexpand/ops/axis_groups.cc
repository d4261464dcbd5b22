#include "opexpand/ops/axis_groups.h"

#include <algorithm>

#include "opexpand/ops/queries.h"

namespace opexpand::merging {
namespace {

// Any permutation is a series of swaps of two blocks of axes, each between the axes before and after them.
constexpr int64_t kRankOfBlockSwap = 4;

// The axes that the op acts along; nullopt if they aren't known.
std::optional<Ints> ActiveAxes(const Call& call, Kind kind) {
  const int64_t rank = call.Input(0).shape.rank();
  std::optional<Ints> axes = Ints{};
  if (kind == Kind::kAlongAxis) {
    axes = call.op.IntOr("flatten", 0) == 0 ? std::optional(Ints{call.op.Int("axis")}) : std::nullopt;
  } else if (kind == Kind::kReduce) {
    axes = call.Has(1) ? call.Input(1).ints() : axes;
    if (axes && axes->empty()) axes = AxisRange(0, call.op.Flag("noop_with_empty_axes") ? 0 : rank);
  } else if (kind == Kind::kSlice) {
    const Dim count = call.Input(1).shape.element_count();
    axes = call.Has(3)         ? call.Input(3).ints()
           : count.is_static() ? std::optional(AxisRange(0, count.size()))
                               : std::nullopt;
  }
  return axes ? std::optional(NormalizeAxes(*axes, rank)) : axes;
}

// For each data input, '1' if it is broadcast along the axis, 'n' if it is not, and '?' if only a run can tell.
std::string BroadcastPattern(const Call& call, int64_t axis, const Dim& full) {
  std::string pattern;
  for (size_t i = 0; i < DataInputCount(call); ++i) {
    const Shape& shape = call.Input(i).shape;
    const Dim own = -axis <= shape.rank() ? shape[axis] : 1;
    pattern += own.Is(1) ? '1' : !own.MayBe(1) || ProvablyEqual(own, full) ? 'n' : '?';
  }
  if (!call.op.Is(OpTrait::kOnlyExpands) && std::ranges::count(pattern, '1') + 1 == std::ssize(pattern)) {
    std::ranges::replace(pattern, '?', 'n');
  }
  return pattern;
}

}  // namespace

Kind KindOf(const Operation& op) {
  using enum OpTrait;
  if (op.Is(kOnlyReshapes) || op.Is(kIdentity)) return Kind::kReshape;
  if (op.Is(kAlongAxis)) return Kind::kAlongAxis;
  if (op.Is(kReduces)) return Kind::kReduce;
  if (op.Is(kElementwise)) return Kind::kMap;
  // Each of these has parameters of its own, which merging must restate.
  if (op.name() == "Shape") return Kind::kShape;
  if (op.name() == "Transpose") return Kind::kTranspose;
  if (op.name() == "Expand") return Kind::kExpand;
  return op.name() == "Slice" ? Kind::kSlice : Kind::kOther;
}

std::optional<Grouping> Group(const Call& call, Kind kind) {
  const std::optional<Ints> active = ActiveAxes(call, kind);
  if (!active) return std::nullopt;
  const bool broadcasts = kind == Kind::kMap || kind == Kind::kExpand;
  const Shape& frame = broadcasts ? call.Output(0).shape : call.Input(0).shape;
  Grouping grouping{.active = *active};
  std::string last;
  int64_t group = 0;
  for (int64_t axis = 0; axis < frame.rank(); ++axis) {
    std::string key = broadcasts ? BroadcastPattern(call, axis - frame.rank(), frame[axis]) : "n";
    if (key.find('?') != std::string::npos) {
      if (kind == Kind::kExpand) return std::nullopt;
      grouping.active.push_back(axis);
    }
    if (std::ranges::count(grouping.active, axis) > 0) {
      key = kind == Kind::kReduce ? "reduced" : std::to_string(-axis - 1);
    } else if (frame[axis].Is(1)) {
      key = last;
    }
    if (key != last && !last.empty()) ++group;
    last = key;
    grouping.group_of.push_back(group);
  }
  return grouping;
}

std::vector<Ints> TransposedRuns(const Call& call) {
  const Shape& shape = call.Input(0).shape;
  const Ints identity = AxisRange(0, shape.rank());
  std::vector<Ints> runs;
  for (const int64_t axis : call.op.IntListOr("perm", Ints(identity.rbegin(), identity.rend()))) {
    if (shape[axis].Is(1)) continue;
    int64_t before = axis - 1;
    while (before >= 0 && shape[before].Is(1)) --before;
    if (runs.empty() || runs.back().back() != before) runs.emplace_back();
    runs.back().push_back(axis);
  }
  return runs;
}

std::vector<SizeSource> SizeSources(const Call& call) {
  const Dims& from = call.Input(0).shape.dims();
  const bool listed = call.op.name() == "Reshape" && call.Input(1).elements;
  std::vector<SizeSource> sources;
  for (const Dim& dim : call.Output(0).shape.dims()) {
    const int64_t axis = std::ssize(sources);
    const auto twin = std::ranges::find_if(from, [&](const Dim& other) { return ProvablyEqual(dim, other); });
    const Dim element = listed ? (*call.Input(1).elements)[axis] : -1;
    sources.push_back(dim.is_static()      ? SizeSource{SizeSource::kFixed, dim.size()}
                      : twin != from.end() ? SizeSource{SizeSource::kInputAxis, twin - from.begin()}
                      : element.Is(0)      ? SizeSource{SizeSource::kInputAxis, axis}
                      : element.min() > 0 || ProvablyEqual(element, dim) ? SizeSource{SizeSource::kShapeElement, axis}
                                                                         : SizeSource{SizeSource::kRemainder});
  }
  return sources;
}

bool CanMergeAxes(const Call& call, int64_t max_rank) {
  const Kind kind = KindOf(call.op);
  const auto is_typed = [](const Abstract* value) {
    return value->shape.has_rank() && value->dtype != DType::kUnknown;
  };
  if (kind == Kind::kOther) return false;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.Has(i) && i < DataInputCount(call)) return false;
    if (!call.Has(i)) continue;
    // Of an elementwise op's parameters, such as a scale, only one for the whole tensor is blind to the axes.
    const bool is_parameter = kind == Kind::kMap && i >= DataInputCount(call);
    if (!is_typed(call.inputs[i]) ||
        (is_parameter && (!call.Input(i).shape.element_count().Is(1) || call.Input(i).shape.rank() > 1))) {
      return false;
    }
  }
  if (!std::ranges::all_of(call.outputs,
                           [&](const Abstract* output) { return output != nullptr && is_typed(output); })) {
    return false;
  }
  switch (kind) {
    case Kind::kShape: return true;
    case Kind::kReshape: return std::ranges::count(SizeSources(call), SizeSource::kRemainder, &SizeSource::kind) <= 1;
    case Kind::kTranspose: return max_rank >= kRankOfBlockSwap || std::ssize(TransposedRuns(call)) <= max_rank;
    default: {
      const std::optional<Grouping> grouping = Group(call, kind);
      return grouping && grouping->rank() <= max_rank;
    }
  }
}

}  // namespace opexpand::merging
