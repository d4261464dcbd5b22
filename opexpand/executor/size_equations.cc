#include "opexpand/executor/size_equations.h"

#include <algorithm>
#include <iterator>
#include <numeric>

namespace opexpand::inline internal {

SizeSolution::SizeSolution(const SizeEquations& equations, size_t unknown_count) : formulas_(unknown_count) {
  // A later equation may make an earlier one simple enough.
  for (int round = 0; round < 2; ++round) {
    for (const auto& [a, b] : equations) Solve(Simplified(a), Simplified(b));
  }
}

Size SizeSolution::Simplified(const Size& size) const {
  Size product = size.factor();
  for (const int unknown : size.unknowns()) {
    const std::optional<Size>& formula = formulas_[unknown];
    product = product * (formula ? Simplified(*formula) : Size(1, {unknown}));
  }
  return product;
}

void SizeSolution::Solve(Size a, Size b) {
  if (a == b) return;
  Size::Indices shared;
  std::ranges::set_intersection(a.unknowns(), b.unknowns(), std::back_inserter(shared));
  const Size common(std::gcd(a.factor(), b.factor()), std::move(shared));
  a = a / common;
  b = b / common;
  // Of two unknowns, the older one stays.
  if (!a.is_unknown() || (b.is_unknown() && a < b)) std::swap(a, b);
  if (a.is_unknown()) formulas_[a.unknowns()[0]] = b;
}

}  // namespace opexpand::inline internal
