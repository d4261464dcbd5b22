// The pass that keeps tensors within a maximum rank, by merging the axes that an op treats alike. A tensor above the
// rank stays only as an input or output of the graph, or of a node whose axes can't be merged.
#include <algorithm>
#include <map>

#include "opexpand/emitter/emitter.h"
#include "opexpand/ops/axis_groups.h"
#include "opexpand/ops/queries.h"
#include "opexpand/passes/pipeline.h"

namespace opexpand::inline internal::passes {
namespace {

using merging::Grouping;
using merging::Kind;
using merging::SizeSource;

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
      default: return Grouped(*merging::Group(call_, kind_));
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
    const std::vector<SizeSource> sources = merging::SizeSources(call_);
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
    const std::vector<Ints> wanted = merging::TransposedRuns(call_);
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
  const Kind kind_ = merging::KindOf(call_.op);
  std::vector<Merged> inputs_;
};

bool NeedsMerging(const Call& call, int64_t max_rank) {
  return IsAboveRank(call, max_rank) && merging::CanMergeAxes(call, max_rank);
}

class AxisMerger {
 public:
  AxisMerger(Rewriter& rewriter, int64_t max_rank) : rewriter_(rewriter), max_rank_(max_rank) {}

  void Run() {
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      if (NeedsMerging(graph_.CallOf(graph_.node(id)), max_rank_)) Merge(id);
    }
  }

 private:
  bool IsHigh(ValueId value) const {
    return value != kNoValue && graph_.value(value).abstract.shape.has_rank() &&
           graph_.value(value).abstract.shape.rank() > max_rank_;
  }

  Merged Read(Emitter& e, ValueId value, ValueIds& operands) {
    if (value == kNoValue) return {};
    const auto read = [&](ValueId id) { return e.Input("", graph_.value(operands.emplace_back(id)).abstract); };
    const auto found = parts_.find(value);
    Merged merged{read(found == parts_.end() ? value : found->second[0])};
    size_t part = 1;
    for (const Dim& dim : graph_.value(value).abstract.shape.dims()) {
      merged.sizes.push_back(dim.is_static()         ? e.Cast(dim.size(), DType::kInt64)
                             : found == parts_.end() ? merged.data.size(std::ssize(merged.sizes))
                                                     : read(found->second[part++]));
    }
    return merged;
  }

  void Merge(NodeId id) {
    const Node& node = graph_.node(id);
    Emitter e(rewriter_.context().ops, rewriter_.context().infer);
    ValueIds operands;
    std::vector<Merged> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(Read(e, input, operands));
    const Call call = graph_.CallOf(node);
    const std::vector<Merged> outputs = MergedCall(e, call, std::move(inputs)).Emit(max_rank_);
    Values values;
    ValueIds results;
    for (size_t i = 0; i < outputs.size(); ++i) {
      values.push_back(e.Reshape(outputs[i].data, outputs[i].sizes));
      results.push_back(node.outputs[i]);
      if (!IsHigh(node.outputs[i])) continue;
      const auto keep = [&](Value part) {
        values.push_back(part);
        results.push_back(parts_[node.outputs[i]].emplace_back(rewriter_.AddValue({.abstract = part.abstract()})));
      };
      keep(outputs[i].data);
      for (size_t axis = 0; axis < outputs[i].sizes.size(); ++axis) {
        if (!call.Output(i).shape[axis].is_static()) keep(outputs[i].sizes[axis]);
      }
    }
    rewriter_.Splice(id, e.Finish(values), std::move(operands), std::move(results), node.op.name() + "/merged-axes");
  }

  Rewriter& rewriter_;
  const Graph& graph_ = rewriter_.graph();
  int64_t max_rank_;
  std::map<ValueId, ValueIds> parts_;  // For a tensor above the rank: its elements, then its dynamic sizes.
};

}  // namespace

bool MergeAxes(RewriteState& state) {
  const std::optional<int64_t> rank = state.target.demands().max_rank;
  const auto needs_it = [&](const Graph& owner, const Node& node) { return NeedsMerging(owner.CallOf(node), *rank); };
  if (!rank || !state.NeedsFitting("merged-axes", Format("its rank is above {}", *rank), needs_it)) return false;
  return state.Apply([&](Rewriter& rewriter) { AxisMerger(rewriter, *rank).Run(); });
}

}  // namespace opexpand::inline internal::passes
