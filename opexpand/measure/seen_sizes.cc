#include "opexpand/measure/seen_sizes.h"

#include "opexpand/measure/seeding.h"

namespace opexpand::inline internal {

void SeenSizes::Add(const Feeds& inputs) {
  for (const auto& [name, tensor] : inputs) shapes_[name].insert(tensor.sizes());
}

DimSizes SeenSizes::UnvariedDims(const Graph& graph) const {
  std::map<std::string, std::set<int64_t>> seen;
  for (const GraphInput& input : graph.inputs) {
    const GraphValue& value = graph.value(input.value);
    const Shape& shape = value.abstract.shape;
    if (!shapes_.contains(value.name) || !shape.has_rank()) continue;
    for (const Ints& sizes : shapes_.at(value.name)) {
      for (int64_t axis = 0; axis < std::min(shape.rank(), std::ssize(sizes)); ++axis) {
        if (!shape[axis].is_static()) seen[DimKey(value, axis)].insert(sizes[axis]);
      }
    }
  }
  DimSizes unvaried;
  for (const auto& [dim, sizes] : seen) {
    if (sizes.size() == 1) unvaried[dim] = *sizes.begin();
  }
  return unvaried;
}

}  // namespace opexpand::inline internal
