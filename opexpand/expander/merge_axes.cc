#include "opexpand/expander/merge_axes.h"

#include <algorithm>
#include <map>
#include <set>

#include "opexpand/emitter/emitter.h"
#include "opexpand/expander/splice.h"
#include "opexpand/infer/broadcast.h"

namespace opexpand {
namespace {

// Any permutation is a series of swaps of two blocks of axes, each between the axes before and after them.
constexpr int64_t kRankOfBlockSwap = 4;

enum class Kind { kOther, kReshape, kShape, kTranspose, kExpand, kMap, kAlongAxis, kReduce, kSlice };

Kind KindOf(const std::string& op) {
  static const std::set<std::string_view> kUnary = {"Abs",
                                                    "Acos",
                                                    "Acosh",
                                                    "Asin",
                                                    "Asinh",
                                                    "Atan",
                                                    "Atanh",
                                                    "BitwiseNot",
                                                    "Cast",
                                                    "Ceil",
                                                    "Celu",
                                                    "Clip",
                                                    "Cos",
                                                    "Cosh",
                                                    "Elu",
                                                    "Erf",
                                                    "DequantizeLinear",
                                                    "Exp",
                                                    "Gelu",
                                                    "Floor",
                                                    "IsInf",
                                                    "HardSwish",
                                                    "HardSigmoid",
                                                    "LeakyRelu",
                                                    "IsNaN",
                                                    "QuantizeLinear",
                                                    "Log",
                                                    "Mish",
                                                    "Neg",
                                                    "Not",
                                                    "Relu",
                                                    "Round",
                                                    "Reciprocal",
                                                    "Selu",
                                                    "ThresholdedRelu",
                                                    "Shrink",
                                                    "Sign",
                                                    "Sin",
                                                    "Sigmoid",
                                                    "Sinh",
                                                    "Softplus",
                                                    "Softsign",
                                                    "Sqrt",
                                                    "Swish",
                                                    "Tan",
                                                    "Tanh"};
  if (op == "Reshape" || op == "Squeeze" || op == "Unsqueeze" || op == "Flatten" || op == "Identity") {
    return Kind::kReshape;
  }
  if (op == "Shape") return Kind::kShape;
  if (op == "Transpose") return Kind::kTranspose;
  if (op == "Expand") return Kind::kExpand;
  if (op == "Slice") return Kind::kSlice;
  if (op == "Concat" || op == "Split" || op == "Softmax" || op == "LogSoftmax") return Kind::kAlongAxis;
  if (op.starts_with("Reduce")) return Kind::kReduce;
  return Broadcasts(op) || kUnary.contains(op) ? Kind::kMap : Kind::kOther;
}

// The leading inputs that hold data, and not axes or bounds.
size_t DataInputCount(const Call& call) {
  return Broadcasts(call.op.name()) || call.op.name() == "Concat" ? call.inputs.size() : 1;
}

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

// Runs of neighbouring axes that merge into one, among the right-aligned axes of a call's data.
struct Grouping {
  Ints group_of;  // For each axis.
  Ints active;    // The axes that the op acts along.
  int64_t rank() const { return group_of.empty() ? 0 : group_of.back() + 1; }
};

// For each data input, '1' if it is broadcast along the axis, 'n' if it is not, and '?' if only a run can tell.
std::string BroadcastPattern(const Call& call, int64_t axis, const Dim& full) {
  std::string pattern;
  for (size_t i = 0; i < DataInputCount(call); ++i) {
    const Shape& shape = call.Input(i).shape;
    const Dim own = -axis <= shape.rank() ? shape[axis] : 1;
    pattern += own.Is(1) ? '1' : !own.MayBe(1) || ProvablyEqual(own, full) ? 'n' : '?';
  }
  if (call.op.name() != "Expand" && std::ranges::count(pattern, '1') + 1 == std::ssize(pattern)) {
    std::ranges::replace(pattern, '?', 'n');
  }
  return pattern;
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

// The axes of a Transpose's input that are not 1, as runs that stay together, in the order of the output.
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

// Where the size of an axis of a reshaping op's output can be had from.
struct SizeSource {
  enum { kFixed, kInputAxis, kShapeElement, kRemainder } kind;
  int64_t index = 0;
};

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

// A tensor as its elements, in a tensor of any shape, and its own sizes as int64 scalars.
struct Merged {
  Value data;
  Values sizes;
};

// Emits one call on merged tensors.
class MergedCall {
 public:
  MergedCall(Emitter& e, const Call& call, std::vector<Merged> inputs)
      : e_(e), call_(call), inputs_(std::move(inputs)) {}

  std::vector<Merged> Emit(int64_t max_rank) {
    switch (kind_) {
      case Kind::kReshape: return {Reshaped()};
      case Kind::kShape: return {SizesAsVector()};
      case Kind::kTranspose: return {Transposed(max_rank)};
      default: return Grouped(*Group(call_, kind_));
    }
  }

 private:
  Value Size(int64_t size) { return e_.Cast(size, DType::kInt64); }

  Value Product(const Values& sizes) {
    Value product = Size(1);
    for (const Value size : sizes) product = product * size;
    return product;
  }

  Merged Reshaped() {
    const Merged& x = inputs_[0];
    const std::vector<SizeSource> sources = SizeSources(call_);
    Values sizes;
    for (const SizeSource& source : sources) {
      sizes.push_back(source.kind == SizeSource::kInputAxis ? x.sizes[source.index]
                      : source.kind == SizeSource::kShapeElement
                          ? e_.Gather(inputs_[1].data, source.index)
                          : Size(source.kind == SizeSource::kFixed ? source.index : 1));
    }
    const auto open = std::ranges::find(sources, SizeSource::kRemainder, &SizeSource::kind);
    if (open != sources.end()) sizes[open - sources.begin()] = Product(x.sizes) / e_.Max(Product(sizes), 1);
    return {x.data, sizes};
  }

  Merged SizesAsVector() {
    const Values& sizes = inputs_[0].sizes;
    const Value part = e_.Slice(e_.List(sizes), 0, call_.op.Int("start"), call_.op.IntOr("end", Emitter::kEnd));
    return {part, {part.size(0)}};
  }

  Merged Transposed(int64_t max_rank) {
    const Merged& x = inputs_[0];
    const std::vector<Ints> wanted = TransposedRuns(call_);
    std::vector<Ints> runs = wanted;
    std::ranges::sort(runs);
    const auto size_of = [&](size_t begin, size_t end) {
      Values sizes;
      for (size_t run = begin; run < end; ++run) {
        for (const int64_t axis : runs[run]) sizes.push_back(x.sizes[axis]);
      }
      return Product(sizes);
    };
    const auto position = [&](size_t i) -> size_t { return std::ranges::find(runs, wanted[i]) - runs.begin(); };
    Merged result{x.data};
    if (std::ssize(runs) <= max_rank) {
      Values sizes;
      Ints perm;
      for (size_t i = 0; i < runs.size(); ++i) {
        sizes.push_back(size_of(i, i + 1));
        perm.push_back(position(i));
      }
      if (runs.size() > 1) result.data = e_.Transpose(e_.Reshape(x.data, sizes), perm);
    }
    for (size_t i = 0; std::ssize(runs) > max_rank && i < runs.size(); ++i) {
      const size_t at = position(i);
      if (at == i) continue;
      const Values blocks = {size_of(0, i), size_of(i, at), size_of(at, at + 1), size_of(at + 1, runs.size())};
      result.data = e_.SwapAxes(e_.Reshape(result.data, blocks), 1, 2);
      std::rotate(runs.begin() + i, runs.begin() + at, runs.begin() + at + 1);
    }
    const Ints identity = AxisRange(0, std::ssize(x.sizes));
    for (const int64_t axis : call_.op.IntListOr("perm", Ints(identity.rbegin(), identity.rend()))) {
      result.sizes.push_back(x.sizes[axis]);
    }
    return result;
  }

  Values GroupSizes(const Values& sizes, const Grouping& grouping) {
    Values grouped(grouping.rank(), Size(1));
    auto group = grouping.group_of.end() - std::ssize(sizes);
    for (const Value size : sizes) {
      grouped[*group] = grouped[*group] * size;
      ++group;
    }
    return grouped;
  }

  // The sizes of the output, on the axes that the op does not act along.
  Values FrameSizes(int64_t rank) {
    Values sizes(rank, Size(1));
    for (int64_t axis = -rank; axis < 0; ++axis) {
      const Shape& output = call_.Output(0).shape;
      if (kind_ == Kind::kExpand && !output[axis].Is(1)) {
        sizes[rank + axis] = output[axis].is_static() ? Size(output[axis].size()) : Value();
      }
      for (size_t i = 0; i < DataInputCount(call_); ++i) {
        const Shape& shape = call_.Input(i).shape;
        if (-axis <= shape.rank() && !shape[axis].Is(1)) sizes[rank + axis] = inputs_[i].sizes[shape.rank() + axis];
      }
      if (!sizes[rank + axis].present()) sizes[rank + axis] = e_.Gather(inputs_[1].data, inputs_[1].sizes[0] + axis);
    }
    return sizes;
  }

  std::vector<Merged> Grouped(const Grouping& grouping) {
    const Values frame = FrameSizes(std::ssize(grouping.group_of));
    std::vector<Operand> operands;
    for (const Merged& input : inputs_) {
      const bool is_data = operands.size() < DataInputCount(call_) && !input.sizes.empty();
      operands.emplace_back(is_data ? e_.Reshape(input.data, GroupSizes(input.sizes, grouping)) : input.data);
    }
    Ints groups;
    for (const int64_t axis : grouping.active) {
      if (std::ranges::count(groups, grouping.group_of[axis]) == 0) groups.push_back(grouping.group_of[axis]);
    }
    Operation op = call_.op;
    if (kind_ == Kind::kAlongAxis) op.attributes().Set("axis", groups[0]);
    if (kind_ == Kind::kExpand) operands[1] = e_.List(GroupSizes(frame, grouping));
    if (kind_ == Kind::kReduce || kind_ == Kind::kSlice) {
      const size_t slot = kind_ == Kind::kReduce ? 1 : 3;
      operands.resize(std::max(operands.size(), slot + 1));
      operands[slot] = e_.CastLike(e_.List(groups), kind_ == Kind::kSlice ? inputs_[1].data : frame[0]);
    }
    std::vector<Merged> results;
    for (const Value data : e_.Emit(op, operands, {}, call_.outputs.size())) {
      Values sizes = frame;
      for (const int64_t axis : grouping.active) {
        sizes[axis] = kind_ != Kind::kReduce ? data.size(grouping.group_of[axis])
                      : op.Flag("keepdims")  ? Size(1)
                                             : Value();
      }
      std::erase_if(sizes, [](Value size) { return !size.present(); });
      results.push_back({data, sizes});
    }
    return results;
  }

  Emitter& e_;
  const Call& call_;
  const Kind kind_ = KindOf(call_.op.name());
  std::vector<Merged> inputs_;
};

class AxisMerger {
 public:
  AxisMerger(Graph graph, int64_t max_rank, const Context& context)
      : work_(std::move(graph)), max_rank_(max_rank), context_(context) {}

  Graph Run() && {
    for (const Node& node : work_.nodes()) {
      const auto is_high = [&](ValueId value) { return IsHigh(value); };
      const bool any_high = std::ranges::any_of(node.inputs, is_high) || std::ranges::any_of(node.outputs, is_high);
      if (any_high && CanMergeAxes(work_.CallOf(node), max_rank_)) {
        Merge(node);
      } else {
        next_.Copy(node);
      }
    }
    return std::move(next_).Finish();
  }

 private:
  bool IsHigh(ValueId value) const {
    return value != kNoValue && work_.value(value).abstract.shape.has_rank() &&
           work_.value(value).abstract.shape.rank() > max_rank_;
  }

  Merged Read(Emitter& e, ValueId value, ValueIds& operands) {
    if (value == kNoValue) return {};
    const auto read = [&](ValueId id) { return e.Input("", work_.value(operands.emplace_back(id)).abstract); };
    const auto found = parts_.find(value);
    Merged merged{read(found == parts_.end() ? value : found->second[0])};
    size_t part = 1;
    for (const Dim& dim : work_.value(value).abstract.shape.dims()) {
      merged.sizes.push_back(dim.is_static()         ? e.Cast(dim.size(), DType::kInt64)
                             : found == parts_.end() ? merged.data.size(std::ssize(merged.sizes))
                                                     : read(found->second[part++]));
    }
    return merged;
  }

  void Merge(const Node& node) {
    Emitter e(context_.ops, context_.infer);
    ValueIds operands;
    std::vector<Merged> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(Read(e, input, operands));
    const Call call = work_.CallOf(node);
    const std::vector<Merged> outputs = MergedCall(e, call, std::move(inputs)).Emit(max_rank_);
    Values values;
    ValueIds results;
    for (size_t i = 0; i < outputs.size(); ++i) {
      values.push_back(e.Reshape(outputs[i].data, outputs[i].sizes));
      results.push_back(node.outputs[i]);
      if (!IsHigh(node.outputs[i])) continue;
      const auto keep = [&](Value part) {
        values.push_back(part);
        results.push_back(parts_[node.outputs[i]].emplace_back(work_.AddValue({.abstract = part.abstract()})));
      };
      keep(outputs[i].data);
      for (size_t axis = 0; axis < outputs[i].sizes.size(); ++axis) {
        if (!call.Output(i).shape[axis].is_static()) keep(outputs[i].sizes[axis]);
      }
    }
    next_.Splice(e.Finish(values), operands, results, node, node.op.name() + "/merged-axes");
  }

  Graph work_;
  int64_t max_rank_;
  const Context& context_;
  Successor next_{work_};
  std::map<ValueId, ValueIds> parts_;  // For a tensor above the rank: its elements, then its dynamic sizes.
};

}  // namespace

bool CanMergeAxes(const Call& call, int64_t max_rank) {
  const Kind kind = KindOf(call.op.name());
  const auto is_typed = [](const Abstract* value) {
    return value->shape.has_rank() && value->dtype != DType::kUnknown;
  };
  if (kind == Kind::kOther) return false;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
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

Graph MergeAxes(Graph graph, int64_t max_rank, const Context& context) {
  return AxisMerger(std::move(graph), max_rank, context).Run();
}

}  // namespace opexpand
