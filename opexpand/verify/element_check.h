// Compares two tensors with a tolerance for each element.
#pragma once

#include <optional>
#include <vector>

#include "opexpand/measure/differences.h"
#include "opexpand/verify/verify.h"

namespace opexpand::inline internal {

// A conversion to a 16-bit float that moves a tensor by this share of its norm has spoilt it, however sensitive the
// original is.
inline constexpr double kFarApartInHalves = 0.1;

struct ElementRules {
  DType precision = DType::kFloat32;
  bool narrowed = false;          // A conversion to a 16-bit float has made the actual value.
  bool any_integer_type = false;  // Or, for bytes, float32.
  // The inputs were chosen to be extreme, and prove nothing where the original itself breaks down.
  bool extreme = false;
  // Both models round to a grid inside an op, so a few integers may be one step apart.
  bool requantised = false;
  std::optional<double> rtol;
  std::optional<double> atol;
};

// At first an element may be off by rtol times its own size, and the smallest 2%, or 14% of 16-bit floats, count as
// large as the next. Each disturbed run then widens the tolerance of the elements that it moves.
class ElementCheck {
 public:
  ElementCheck(std::string name, Tensor actual, Tensor expected, const ElementRules& rules);

  const std::string& name() const { return result_.name; }
  bool matches() const { return result_.comparison.matches() && suspects_.empty(); }
  bool CanWiden() const { return can_widen_ && !suspects_.empty(); }
  // By no more than rtol times the tensor's largest element, or one step of a requantised code.
  bool IsSlightlyOff() const;
  size_t suspect_count() const { return suspects_.size(); }
  // Fails it for good if it is further off than this.
  void LimitDistance(double limit);
  void Widen(const Tensor& disturbed, const Tensor& undisturbed);
  // For a model that can't be disturbed: by the tensor's largest element.
  void WidenByMagnitude();

  OutputCheck Result() const;
  // The norm of the differences over that of the expected values. Infinite for another shape, or an overflow.
  double distance() const { return distance_; }
  bool overflows() const { return overflows_; }

 private:
  using Suspect = Differences::Miss;

  void CompareElements();
  bool AreNeighbouringCodes() const;

  Tensor actual_;
  Tensor expected_;
  ElementRules rules_;
  OutputCheck result_;
  std::vector<Suspect> suspects_;
  bool can_widen_ = false;
  double distance_ = 0;
  bool overflows_ = false;
};

// Whether it has an element that is not NaN or infinite.
bool SaysSomething(const Tensor& tensor);

}  // namespace opexpand::inline internal
