// Seeks sizes that a model takes, with inference as the judge.
#include <algorithm>
#include <cmath>
#include <set>

#include "opexpand/ir/error.h"
#include "opexpand/measure/seeding.h"

namespace opexpand::inline internal {
namespace {

class SizeSearch {
 public:
  SizeSearch(const Model& model, const SampleStyle& style, const DimSizes& fixed, const Feeds& given,
             const ExpanderInfer& infer)
      : model_(model), style_(style), fixed_(fixed), given_(given), infer_(infer), graph_(model.graph) {}

  DimSizes Run() {
    DimSizes best = fixed_;
    NodeId furthest = Reach(best);
    while (furthest < graph_.node_count() && budget_ > 0) {
      const NodeId before = furthest;
      for (const DimSizes& moved : Moves(DimSizes(best), graph_.node(furthest))) {
        const NodeId reach = budget_ > 0 && furthest < graph_.node_count() ? Reach(moved) : 0;
        if (reach > furthest) std::tie(best, furthest) = std::pair(moved, reach);
      }
      if (furthest == before) break;
      if (furthest < graph_.node_count()) Reach(best);
    }
    return best;
  }

 private:
  // The first node that can't take what these sizes lead to.
  NodeId Reach(DimSizes sizes) {
    try {
      const std::map<std::string, Ints> shapes = StyledShapes(model_, style_, sizes, given_);
      for (const GraphInput& input : graph_.inputs) {
        GraphValue& value = graph_.value(input.value);
        if (shapes.contains(value.name)) value.abstract.shape = Shape::OfSizes(shapes.at(value.name));
        if (given_.contains(value.name)) value.abstract = Abstract::Of(given_.at(value.name));
      }
    } catch (const Error&) {
      return 0;
    }
    for (NodeId id = 0; id < graph_.node_count(); ++id, --budget_) {
      const Node& node = graph_.node(id);
      try {
        InferNode(graph_, id, infer_);
      } catch (const Error& error) {
        // A branch need not suit the sizes on which it is not taken.
        return error.kind() == ErrorKind::kInvalid && !node.op.HasSubgraphs() ? id : graph_.node_count();
      }
      if (LosesAllElements(node)) return id;
    }
    return graph_.node_count();
  }

  // As a window does that is larger than its input.
  bool LosesAllElements(const Node& node) const {
    const auto is_empty = [&](ValueId value) {
      return value != kNoValue && graph_.value(value).abstract.shape.element_count().Is(0);
    };
    return node.op.signature().FindAttribute("kernel_shape") != nullptr &&
           std::ranges::any_of(node.outputs, is_empty) && std::ranges::none_of(node.inputs, is_empty);
  }

  // The sizes that the node's operands have: one of them may be what a dim has to match.
  std::set<int64_t> SizesAround(const Node& node) const {
    std::set<int64_t> sizes = {2, 3};
    for (const ValueId operand : node.Operands()) {
      const Abstract& abstract = graph_.value(operand).abstract;
      for (const Dims& dims :
           {abstract.shape.has_rank() ? abstract.shape.dims() : Dims(), abstract.elements.value_or(Dims())}) {
        for (const Dim& dim : dims) {
          if (dim.is_static() && dim.size() > 0 && dim.size() <= kLargestSize) sizes.insert(dim.size());
        }
      }
    }
    return sizes;
  }

  bool Allows(const std::string& key, int64_t size) const {
    const auto bounds = model_.bounds.find(key);
    return !fixed_.contains(key) &&
           (bounds == model_.bounds.end() || (size >= bounds->second.min && size <= bounds->second.max));
  }

  std::vector<DimSizes> Moves(const DimSizes& from, const Node& stuck) const {
    DimSizes current = from;
    StyledShapes(model_, style_, current, given_);
    std::set<int64_t> sizes = SizesAround(stuck);
    for (const auto& [key, size] : current) {
      for (const auto& [other, addend] : current) sizes.insert({size, size + addend});
    }
    // Each dim alone; the dims of one axis of like inputs; all the dims that are no batch and have not been settled.
    std::map<std::string, std::set<std::string>> groups;
    for (const GraphInput& input : model_.graph.inputs) {
      const GraphValue& value = model_.graph.value(input.value);
      const Shape& shape = value.abstract.shape;
      for (int64_t axis = 0; shape.has_rank() && axis < shape.rank(); ++axis) {
        const std::string key = DimKey(value, axis);
        if (shape[axis].is_static() || !current.contains(key)) continue;
        groups["dim " + key].insert(key);
        if (shape[axis].symbol().empty()) groups[Format("axis {} of {}", axis, shape.rank())].insert(key);
        if ((axis > 0 || shape.rank() == 1) && (!from.contains(key) || from.at(key) > 4)) groups["lengths"].insert(key);
      }
    }
    std::vector<DimSizes> moves;
    const auto add = [&](const std::set<std::string>& keys, int64_t size) {
      DimSizes& moved = moves.emplace_back(from);
      for (const std::string& key : keys) {
        if (Allows(key, size)) moved[key] = size;
      }
      if (moved == from) moves.pop_back();
    };
    for (const auto& [name, keys] : groups) {
      for (auto size = sizes.upper_bound(1); size != sizes.end(); ++size) add(keys, *size);
    }
    // Last, since a 1 broadcasts with a size that it should equal.
    for (const auto& [name, keys] : groups) add(keys, 1);
    for (const int64_t size : {16, 32, 64, 128, 224, 256, 512, 1024, 2048, 4096, 16000}) {
      if (std::pow(size, MostInOneInput(groups["lengths"])) <= kMostElements) add(groups["lengths"], size);
    }
    return moves;
  }

  int MostInOneInput(const std::set<std::string>& keys) const {
    int most = 0;
    for (const GraphInput& input : model_.graph.inputs) {
      const GraphValue& value = model_.graph.value(input.value);
      int count = 0;
      for (int64_t axis = 0; value.abstract.shape.has_rank() && axis < value.abstract.shape.rank(); ++axis) {
        count += keys.contains(DimKey(value, axis)) ? 1 : 0;
      }
      most = std::max(most, count);
    }
    return most;
  }

  static constexpr int64_t kLargestSize = 1 << 16;
  static constexpr double kMostElements = 1 << 21;

  const Model& model_;
  const SampleStyle& style_;
  const DimSizes& fixed_;
  const Feeds& given_;
  const ExpanderInfer& infer_;
  Graph graph_;
  int64_t budget_ = 200'000;  // In nodes inferred.
};

}  // namespace

DimSizes SeekSizes(const Model& model, const SampleStyle& style, const DimSizes& fixed, const Feeds& given,
                   const ExpanderInfer& infer) {
  DimSizes all = fixed;
  StyledShapes(model, style, all, given);
  return all.size() == fixed.size() ? fixed : SizeSearch(model, style, fixed, given, infer).Run();
}

}  // namespace opexpand::inline internal
