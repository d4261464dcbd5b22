#include "opexpand/backends/exam.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/formats/file.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/formats/tensor_file.h"
#include "opexpand/ir/text.h"
#include "opexpand/ir/walk.h"
#include "opexpand/measure/differences.h"

namespace opexpand::inline internal {
namespace {

using Level = Grade::Level;

struct Allowance {
  Tolerance shares;  // Of the element, and of the largest one.
  double huge;
  double steps;  // That the codes of a quantised output may be off.
  // From here on any value will do for a huge one. Inside a model it is as a rule a mask's, which backends clamp.
  double huge_enough;
};

bool RoundsToGrid(const Graph& graph) {
  bool rounds = false;
  ForEachNode(graph, [&](const Graph&, const Node& node) { rounds |= node.op.Is(OpTrait::kRoundsToGrid); });
  return rounds;
}

Allowance AllowanceFor(const Graph& graph, const Backend& backend, Extent extent) {
  const DType precision = PrecisionOf(graph, backend);
  const bool quantises = RoundsToGrid(graph);
  Tolerance shares = precision == DType::kBFloat16               ? Tolerance{4e-2, 4e-2}
                     : precision == DType::kFloat16 || quantises ? Tolerance{2e-2, 2e-2}
                                                                 : Tolerance{1e-3, 5e-4};
  if (extent == Extent::kNode) shares = {shares.rtol / 2, shares.atol / 2};
  const double huge = precision == DType::kFloat16 ? kNearFloat16Limit : kNearFloat32Limit;
  return {shares, huge, quantises ? 1.0 : 0.0, extent == Extent::kWhole ? huge : 1};
}

// Backends have their own types and ranks, so only the elements count. Returns the mismatch, if there is one.
std::string CompareElements(const Tensor& actual, const Tensor& expected, const Tensor& usual,
                            const Allowance& allowance, double& largest_error) {
  if (actual.element_count() != expected.element_count() || !IsCompute(actual.dtype())) {
    return Format("it is {}[{}], not [{}]", actual.dtype(), Join(actual.sizes(), ","), Join(expected.sizes(), ","));
  }
  // An output of zeros has the noise of what it usually holds.
  const double scale = std::max(LargestBelow(expected, allowance.huge),
                                std::clamp(LargestBelow(usual, allowance.huge), kLeastScale, 0.1));
  const double steps = ByteWidth(expected.dtype()) == 1 && IsInteger(expected.dtype()) ? allowance.steps : 0;
  Budget budget = {.tolerance = {0, steps}, .excuses_nan = true};
  if (IsFloat(expected.dtype())) {
    budget = {{allowance.shares.rtol, allowance.shares.atol * scale}, allowance.huge, allowance.huge_enough, true};
  }
  const Differences found = Measure(actual, expected, budget);
  largest_error = found.largest_error / scale;
  return MismatchText(actual, expected, found.misses);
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
    return {.level = Level::kRejected, .fault = *answer.rejection, .was_stopped = answer.was_stopped};
  }
  Grade grade = {.level = answer.on_cpu.empty() ? Level::kRight : Level::kBlemished, .on_cpu = answer.on_cpu};
  if (!backend.runs()) return grade;
  const Graph& graph = exam.question.model.graph;
  const auto wrong = [&](std::string fault) { return Grade{Level::kWrong, std::move(fault), answer.on_cpu}; };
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
      double error = 0;
      const std::string mismatch = CompareElements(outputs[i], expected, exam.expected[0][i], allowance, error);
      if (exam.kinds[sample] != SampleKind::kStrain) {
        if (!mismatch.empty()) {
          return wrong(Format("in '{}' on sample {}, {}", graph.outputs[i].name, sample, mismatch));
        }
        grade.largest_error = std::max(grade.largest_error, error);
      } else if (!mismatch.empty()) {
        grade.level = Level::kBlemished;
        grade.strain = Format("in '{}', {}", graph.outputs[i].name, mismatch);
      }
    }
  }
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
