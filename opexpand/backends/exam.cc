#include "opexpand/backends/exam.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "opexpand/formats/file.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/formats/tensor_file.h"
#include "opexpand/ir/text.h"
#include "opexpand/ir/walk.h"
#include "opexpand/verify/compare.h"

namespace opexpand::inline internal {
namespace {

using Level = Grade::Level;

// A 16-bit float can't tell what is beyond this from infinity, and some backends clamp to it.
constexpr double kBeyondHalves = 6e4;
constexpr double kStandsForInfinity = 1e30;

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
  const double huge = precision == DType::kFloat16 ? kBeyondHalves : kStandsForInfinity;
  return {shares, huge, quantises ? 1.0 : 0.0, extent == Extent::kWhole ? huge : 1};
}

double LargestOf(const Tensor& tensor, double huge) {
  double largest = 0;
  for (const double value : IsCompute(tensor.dtype()) ? tensor.ToDoubles() : std::vector<double>()) {
    if (std::abs(value) < huge) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

// Backends have their own types and ranks, so only the elements count. Returns the mismatch, if there is one.
std::string CompareElements(const Tensor& actual, const Tensor& expected, const Tensor& usual,
                            const Allowance& allowance, double& largest_error) {
  if (actual.element_count() != expected.element_count() || !IsCompute(actual.dtype())) {
    return Format("it is {}[{}], not [{}]", actual.dtype(), Join(actual.sizes(), ","), Join(expected.sizes(), ","));
  }
  const std::vector<double> got = actual.ToDoubles();
  const std::vector<double> wanted = expected.ToDoubles();
  const bool is_real = IsFloat(expected.dtype());
  // An output of zeros has the noise of what it usually holds.
  const double scale =
      std::max(LargestOf(expected, allowance.huge), std::clamp(LargestOf(usual, allowance.huge), kLeastScale, 0.1));
  const double steps = ByteWidth(expected.dtype()) == 1 && IsInteger(expected.dtype()) ? allowance.steps : 0;
  int64_t count = 0;
  int64_t first = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const bool both_huge = is_real && got[i] * wanted[i] > 0 && std::abs(wanted[i]) > allowance.huge &&
                           std::abs(got[i]) > allowance.huge_enough;
    if (std::isnan(wanted[i]) || both_huge) continue;
    const double error = std::abs(got[i] - wanted[i]);
    const double allowed =
        is_real ? allowance.shares.rtol * std::abs(wanted[i]) + allowance.shares.atol * scale : steps;
    if (std::isfinite(error) && error <= allowed) {
      largest_error = std::max(largest_error, error / scale);
    } else if (count++ == 0) {
      first = static_cast<int64_t>(i);
    }
  }
  return count == 0 ? "" : MismatchText(actual.Reshaped(expected.sizes()), expected, count, first);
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
