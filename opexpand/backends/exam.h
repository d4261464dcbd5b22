// A question with the values that it must give, and the grade of an answer.
#pragma once

#include <filesystem>

#include "opexpand/backends/backend.h"
#include "opexpand/measure/chance.h"

namespace opexpand::inline internal {

enum class SampleKind {
  kOrdinary,
  kChosen,  // Its values may be outside an op's domain, so an infinity is no part of the answer.
  kStrain,  // So large that 16 bits may overflow by right. To fail it is a blemish, and no fault.
};

// An output's largest value counts as at least this.
inline constexpr double kLeastScale = 0.01;

// Of the outputs that are random, by sample and output.
using Chances = std::map<std::pair<size_t, size_t>, Chance>;

struct Exam {
  Question question;
  // An absent tensor is not compared, and neither is an element that is NaN.
  Results expected;
  std::vector<SampleKind> kinds;
  Chances chances;
};

struct Grade {
  // From best to worst. It is a blemish to fall back to the CPU.
  enum class Level { kRight, kBlemished, kWrong, kRejected };

  Level level = Level::kRejected;
  std::string fault;
  std::vector<CpuNode> on_cpu;
  double largest_error = 0;  // As a share of the largest value of its output.
  std::string strain;        // How it is wrong on large values, if it is.
  bool was_stopped = false;
  bool is_late = false;
  double distance = 0;  // The sum of the outputs' distances on all samples, each counted up to 1.

  bool fails() const { return level >= Level::kWrong; }
};

// A single node gets less room than several, whose errors add up.
enum class Extent { kWhole, kPart, kNode };

// The coarser of the backend's and the graph's.
DType PrecisionOf(const Graph& graph, const Backend& backend);
Grade GradeOf(const Answer& answer, const Exam& exam, const Backend& backend, Extent extent);

// In the layout of ONNX's tests.
void SaveExam(const Exam& exam, const std::filesystem::path& folder);

// Rounds floats as the backend will, so that it and the reference decide ties alike.
Tensor AsBackendHolds(const Tensor& tensor, const Backend& backend);
// Makes infinities NaN, and so exempts them: on inputs out of an op's domain, backends may clamp.
Tensor WithoutInfinities(const Tensor& tensor);
bool HasNaN(const Tensor& tensor);

}  // namespace opexpand::inline internal
