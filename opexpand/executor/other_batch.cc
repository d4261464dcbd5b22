#include "opexpand/executor/other_batch.h"

#include <algorithm>
#include <utility>

namespace opexpand::inline internal {

std::optional<Frame> WithOtherBatch(const Graph& graph, Frame frame) {
  struct OpenSize {
    std::pair<int64_t, int64_t> size_and_axis;
    ValueId input;
  };
  std::vector<OpenSize> open;
  for (const GraphInput& input : graph.inputs) {
    const Shape& declared = graph.value(input.value).abstract.shape;
    for (int64_t axis = 0; declared.has_rank() && axis < declared.rank(); ++axis) {
      if (!declared[axis].is_static()) open.push_back({{frame[input.value].sizes()[axis], axis}, input.value});
    }
  }
  if (open.empty()) return std::nullopt;
  const auto [size, axis] = std::ranges::min(open, {}, &OpenSize::size_and_axis).size_and_axis;
  for (const auto& [size_and_axis, input] : open) {
    if (size_and_axis != std::pair(size, axis)) continue;
    Ints sizes = frame[input].sizes();
    sizes[axis] = size == 1 ? 2 : 1;
    frame[input] = Tensor::Allocate(frame[input].dtype(), std::move(sizes));
  }
  return frame;
}

}  // namespace opexpand::inline internal
