#include "opexpand/arithmetic/watch.h"

#include <algorithm>
#include <cmath>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/analysis/unfolding.h"
#include "opexpand/measure/compare.h"

namespace opexpand::inline internal {

namespace {

Glimpse GlimpseOf(const Tensor& tensor) {
  constexpr int64_t kMostPicks = 2048;
  Glimpse glimpse = {.count = tensor.element_count()};
  if (!IsCompute(tensor.dtype())) return glimpse;
  const Tensor floats = Converted(tensor, DType::kFloat32);
  const float* numbers = floats.data<float>();
  float largest = 0;
  for (int64_t i = 0; i < glimpse.count; ++i) {
    const float size = std::abs(numbers[i]);
    const bool is_data = size < static_cast<float>(kNearFloat32Limit);
    largest = is_data && size > largest ? size : largest;
    glimpse.infinite += is_data ? 0 : 1;
  }
  glimpse.largest = largest;
  if (!IsFloat(tensor.dtype())) {
    glimpse.hash = std::hash<std::string_view>()({floats.data<char>(), floats.bytes().size()});
    return glimpse;
  }
  const int64_t picks = std::min(glimpse.count, kMostPicks);
  glimpse.picks = Tensor::Allocate(DType::kFloat32, {picks});
  // An even stride would keep meeting the same channel.
  for (int64_t i = 0, stride = picks > 0 ? glimpse.count / picks : 0; i < picks; ++i) {
    glimpse.picks.mutable_data<float>()[i] = numbers[i * glimpse.count / picks + i * 7919 % stride];
  }
  return glimpse;
}

}  // namespace

Watcher::Watcher(const Graph& graph, const Model& around, const Lab& lab, bool runs_often)
    : graph_(graph), probed_(graph, around, lab.compiler(/*fuse=*/false)) {
  if (!runs_often) probed_.SpareMemory();
  std::vector<bool> is_output(graph.value_count());
  for (const GraphOutput& output : graph.outputs) is_output[output.value] = true;
  const auto want = [&](ValueId id) {
    const GraphValue& value = graph.value(id);
    if ((is_output[id] || !value.name.empty()) && IsCompute(value.abstract.dtype) && !value.abstract.constant) {
      wanted_.push_back({ProbedGraph::Key(id)});
    }
  };
  std::ranges::for_each(graph.inputs, want, &GraphInput::value);
  for (const Node& node : graph.nodes()) std::ranges::for_each(Present(node.outputs), want);
}

Watched Watcher::Watch(const Feeds& inputs) {
  Watched watched;
  const Attempt attempt = Try([&] {
    Collect(inputs, watched);
    return Feeds();
  });
  watched.refusal = attempt.refusal;
  return watched;
}

void Watcher::Collect(const Feeds& inputs, Watched& watched) {
  std::multimap<ValueId, const std::string*> outputs;
  for (const GraphOutput& output : graph_.outputs) outputs.emplace(output.value, &output.name);
  Probe probe(probed_, probed_.Known(inputs), wanted_);
  for (size_t i = 0; i < wanted_.size(); ++i) {
    for (const auto& [key, tensor] : probe.At(i)) {
      const ValueId id = std::stoi(key);
      watched.values[graph_.value(id).name] = GlimpseOf(tensor);
      for (auto [output, end] = outputs.equal_range(id); output != end; ++output)
        watched.outputs[*output->second] = tensor;
    }
    if (const std::optional<Error>& refusal = probe.refusal()) throw Error(*refusal);
  }
}

}  // namespace opexpand::inline internal
