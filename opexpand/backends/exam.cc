#include "opexpand/backends/exam.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/formats/file.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/formats/tensor_file.h"
#include "opexpand/ir/readers.h"
#include "opexpand/ir/text.h"
#include "opexpand/ir/walk.h"
#include "opexpand/measure/differences.h"

namespace opexpand::inline internal {
namespace {

using Level = Grade::Level;

struct Allowance {
  Tolerance shares;  // Of the element, and of the largest one.
  double huge;

  // From here on any value will do for a huge one. Inside a model it is as a rule a mask's, which backends clamp.
  double huge_enough;
  // Over several quantised layers, codes that tip make others tip, so only the sum of the errors is bounded.
  bool by_noise;
};

// A runtime that multiplies by quantised weights as they are rounds the other factor too.
bool RoundsToGrid(const Graph& graph) {
  bool rounds = false;
  ForEachNode(graph, [&](const Graph& owner, const Node& node) {
    const Node* weights = node.op.Is(OpTrait::kAppliesWeights) ? ProducerOf(owner, node.inputs[1]) : nullptr;
    rounds |= node.op.Is(OpTrait::kRoundsToGrid) || (weights != nullptr && weights->op.Is(OpTrait::kDequantizes));
  });
  return rounds;
}

bool QuantisesSeveralTimes(const Graph& graph) {
  return std::ranges::count_if(graph.nodes(), [](const Node& node) { return node.op.Is(OpTrait::kRoundsToGrid); }) > 2;
}

// How far apart the neighbouring values of a quantised output are, which may be rounded either way; 0 for any other.
double StepOf(const Graph& graph, ValueId id) {
  if (id == kNoValue || graph.value(id).producer == kNoNode) return 0;
  const Node& node = graph.node(graph.value(id).producer);
  if (node.op.Is(OpTrait::kRoundsToGrid)) return IsInteger(graph.value(id).abstract.dtype) ? 1 : 0;
  if (node.op.Is(OpTrait::kDequantizes)) {
    const Tensor& scale = graph.value(node.inputs[1]).abstract.constant;
    return StepOf(graph, node.inputs[0]) * LargestBelow(scale, kInfinity);
  }
  const bool hands_on =
      node.op.Is(OpTrait::kMovesData) || node.op.Is(OpTrait::kCasts) || node.op.Is(OpTrait::kPicksExtremes);
  return hands_on && id == node.outputs[0] && !node.op.Is(OpTrait::kJoins) ? StepOf(graph, node.inputs[0]) : 0;
}

Allowance AllowanceFor(const Graph& graph, const Backend& backend, Extent extent) {
  const DType precision = PrecisionOf(graph, backend);
  const bool quantises = RoundsToGrid(graph);
  Tolerance shares = precision == DType::kBFloat16               ? Tolerance{4e-2, 4e-2}
                     : precision == DType::kFloat16 || quantises ? Tolerance{2e-2, 2e-2}
                                                                 : Tolerance{1e-3, 5e-4};
  if (extent == Extent::kNode) shares = {shares.rtol / 2, shares.atol / 2};
  const double huge = precision == DType::kFloat16 ? kNearFloat16Limit : kNearFloat32Limit;
  return {shares, huge, extent == Extent::kWhole ? huge : 1, extent != Extent::kNode && QuantisesSeveralTimes(graph)};
}

struct Expectation {
  const Tensor& tensor;
  const Tensor& usual;  // On the first sample.
  double step;
  const Chance* chance;
};

struct Finding {
  std::string mismatch;
  double largest_error = 0;
  double distance = 1;
};

// The errors are 20 dB below the values, and none stands out, in a part with a range of its own either.
bool IsQuantisationNoise(const Tensor& actual, const Tensor& expected, Budget budget, const Differences& found,
                         double scale) {
  constexpr double kMostDistance = 0.1;
  constexpr double kMostShareOfScale = 0.1;
  if (found.misses.empty() || !(found.distance <= kMostDistance)) return false;
  budget.tolerance.atol = kMostShareOfScale * scale;
  return Measure(actual, expected, budget).misses.empty();
}

// Backends have their own types and ranks, so only the elements count.
Finding CompareElements(const Tensor& actual, const Expectation& expectation, const Allowance& allowance) {
  const auto& [expected, usual, step, chance] = expectation;
  const bool has_any_size = chance != nullptr && chance->count > 0;
  if ((actual.element_count() != expected.element_count() && !has_any_size) || !IsCompute(actual.dtype())) {
    return {Format("it is {}[{}], not [{}]", actual.dtype(), Join(actual.sizes(), ","), Join(expected.sizes(), ","))};
  }
  // An output of zeros has the noise of what it usually holds.
  const double least = std::clamp(LargestBelow(usual, allowance.huge), kLeastScale, 0.1);
  const double largest = LargestOfData(expected, allowance.huge);
  const double scale = std::max(largest, least);
  Budget budget = {.excuses_nan = true, .least_atol = step};
  if (IsFloat(expected.dtype())) {
    const double atol = allowance.shares.atol * scale;
    budget = {.tolerance = {allowance.shares.rtol, atol},
              .infinite_from = allowance.huge,
              .stand_in_from = allowance.huge_enough,
              .excuses_nan = true,
              .ranges = {expected, largest},
              .least_atol =
                  std::max({step, allowance.shares.atol * least, DefaultTolerance(DType::kFloat32, expected).atol})};
  }
  const double atol = budget.tolerance.atol;
  if (chance != nullptr) budget.least_atol = atol + LeewayOf(*chance);
  const Differences found = has_any_size ? Differences() : Measure(actual, expected, budget);
  const bool is_noise =
      allowance.by_noise && IsFloat(expected.dtype()) && IsQuantisationNoise(actual, expected, budget, found, scale);
  const std::string mismatch = is_noise ? "" : MismatchText(actual, expected, found.misses);
  if (chance != nullptr && mismatch.empty()) return {DistributionMismatch(actual, expected, *chance, atol), 0, 0};
  return {mismatch, found.largest_error / scale, std::min(found.distance, 1.0)};
}

}  // namespace

DType PrecisionOf(const Graph& graph, const Backend& backend) {
  DTypeSet types = {backend.precision()};
  ForEachNode(graph, [&](const Graph& owner, const Node& node) {
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) types = types | DTypeSet{owner.value(output).abstract.dtype};
    }
  });
  for (const DType half : {DType::kBFloat16, DType::kFloat16}) {
    if (types.contains(half)) return half;
  }
  return DType::kFloat32;
}

Grade GradeOf(const Answer& answer, const Exam& exam, const Backend& backend, Extent extent) {
  if (answer.rejection) {
    return {.level = Level::kRejected,
            .fault = *answer.rejection,
            .was_stopped = answer.was_stopped,
            .is_late = answer.is_late};
  }
  Grade grade = {.level = answer.on_cpu.empty() ? Level::kRight : Level::kBlemished, .on_cpu = answer.on_cpu};
  if (!backend.runs()) return grade;
  const Graph& graph = exam.question.model.graph;
  const auto wrong = [&](std::string fault) {
    return Grade{.level = Level::kWrong, .fault = std::move(fault), .on_cpu = answer.on_cpu, .distance = kInfinity};
  };
  if (answer.results.size() != exam.expected.size()) {
    return wrong(Format("it answers {} of {} samples", answer.results.size(), exam.expected.size()));
  }
  const Allowance allowance = AllowanceFor(graph, backend, extent);
  for (size_t sample = 0; sample < exam.expected.size(); ++sample) {
    const std::vector<Tensor>& outputs = answer.results[sample];
    if (outputs.size() != graph.outputs.size()) {
      return wrong(Format("it gives {} outputs, not {}", outputs.size(), graph.outputs.size()));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& expected = exam.expected[sample][i];
      if (!IsCompute(expected.dtype())) continue;
      const auto chance = exam.chances.find({sample, i});
      const auto [mismatch, error, distance] =
          CompareElements(outputs[i],
                          {expected, exam.expected[0][i], StepOf(graph, graph.outputs[i].value),
                           chance != exam.chances.end() ? &chance->second : nullptr},
                          allowance);
      if (exam.kinds[sample] != SampleKind::kStrain) {
        grade.largest_error = std::max(grade.largest_error, error);
        grade.distance += distance;
        if (mismatch.empty() || grade.fails()) continue;
        grade.level = Level::kWrong;
        grade.fault = Format("in '{}' on sample {}, {}", graph.outputs[i].name, sample, mismatch);
      } else if (!mismatch.empty()) {
        grade.level = std::max(grade.level, Level::kBlemished);
        grade.strain = Format("in '{}', {}", graph.outputs[i].name, mismatch);
      }
    }
  }
  if (grade.fails()) grade.strain.clear();
  return grade;
}

void SaveExam(const Exam& exam, const std::filesystem::path& folder) {
  const Graph& graph = exam.question.model.graph;
  MakeFolder(folder);
  WriteModel(exam.question.model, folder / "model.onnx");
  for (size_t sample = 0; sample < exam.expected.size(); ++sample) {
    const std::filesystem::path data = folder / Format("test_data_set_{}", sample);
    MakeFolder(data);
    size_t count = 0;
    for (const GraphInput& input : graph.inputs) {
      const std::string& name = graph.value(input.value).name;
      if (input.default_value) continue;
      WriteTensor({name, exam.question.samples[sample].at(name)}, data / Format("input_{}.pb", count++));
    }
    for (size_t i = 0; i < exam.expected[sample].size(); ++i) {
      const Tensor& tensor = exam.expected[sample][i];
      if (tensor) WriteTensor({graph.outputs[i].name, tensor}, data / Format("output_{}.pb", i));
    }
  }
}

Tensor AsBackendHolds(const Tensor& tensor, const Backend& backend) {
  if (!IsFloat(tensor.dtype()) || !IsHalf(backend.precision())) return tensor;
  return Converted(Converted(tensor, backend.precision()), tensor.dtype());
}

Tensor WithoutInfinities(const Tensor& tensor) {
  if (!IsFloat(tensor.dtype())) return tensor;
  std::vector<double> values = tensor.ToDoubles();
  std::ranges::replace_if(
      values, [](double value) { return std::isinf(value); }, std::numeric_limits<double>::quiet_NaN());
  return Tensor::FromDoubles(tensor.dtype(), tensor.sizes(), values);
}

bool HasNaN(const Tensor& tensor) {
  return IsFloat(tensor.dtype()) &&
         std::ranges::any_of(tensor.ToDoubles(), [](double value) { return std::isnan(value); });
}

}  // namespace opexpand::inline internal
