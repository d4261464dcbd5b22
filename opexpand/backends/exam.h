// A question with the values that it must give, and the grade of an answer.
#pragma once

#include "opexpand/backends/backend.h"

namespace opexpand::inline internal {

struct Exam {
  Question question;
  // An absent tensor is not compared, and neither is an element that is NaN.
  Results expected;
};

struct Grade {
  // From best to worst.
  enum class Level { kRight, kPartlyOnCpu, kWrong, kRejected };

  Level level = Level::kRejected;
  std::string fault;
  std::vector<CpuNode> on_cpu;
  double largest_error = 0;  // As a share of the largest value of its output.

  bool fails() const { return level >= Level::kWrong; }
};

// A part of a model gets less room than the whole, in which the errors of parts add up.
enum class Extent { kWhole, kPart };

// The coarser of the backend's and the graph's.
DType PrecisionOf(const Graph& graph, const Backend& backend);
Grade GradeOf(const Answer& answer, const Exam& exam, const Backend& backend, Extent extent);

// Rounds floats as the backend will, so that it and the reference decide ties alike.
Tensor AsBackendHolds(const Tensor& tensor, const Backend& backend);
// Makes infinities NaN, and so exempts them: on inputs out of an op's domain, backends may clamp.
Tensor WithoutInfinities(const Tensor& tensor);
bool HasNaN(const Tensor& tensor);

}  // namespace opexpand::inline internal
