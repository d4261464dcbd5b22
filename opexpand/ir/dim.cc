#include "opexpand/ir/dim.h"

#include <algorithm>

#include "opexpand/ir/error.h"
#include "opexpand/ir/polynomial.h"

namespace opexpand {
namespace {

constexpr int64_t kInfinity = Dim::kUnbounded;

bool IsInfinite(int64_t bound) { return bound >= kInfinity || bound <= -kInfinity; }

// An infinite bound stays infinite; of two opposite ones, `tie` wins.
int64_t AddBounds(int64_t a, int64_t b, int64_t tie) {
  if (IsInfinite(a) && IsInfinite(b) && (a < 0) != (b < 0)) return tie;
  int64_t sum = 0;
  if (IsInfinite(b)) return b < 0 ? -kInfinity : kInfinity;
  if (IsInfinite(a) || __builtin_add_overflow(a, b, &sum)) return a < 0 ? -kInfinity : kInfinity;
  return sum;
}

int64_t MultiplyBounds(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) return (a < 0) != (b < 0) ? -kInfinity : kInfinity;
  return product;
}

// Rounds down. The divisor is positive.
int64_t FloorQuotient(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

// Saturated bounds may coincide, which must not pass for a static size.
Dim Saturated(int64_t min, int64_t max) {
  return min == max && IsInfinite(min) ? Dim::AnyInteger() : Dim::Between(min, max);
}

Dim AddIntervals(const Dim& a, const Dim& b) {
  // A static operand is a number, even where it equals the mark for "unbounded".
  if ((a.is_static() && IsInfinite(a.min())) || (b.is_static() && IsInfinite(b.min()))) return Dim::AnyInteger();
  return Saturated(AddBounds(a.min(), b.min(), -kInfinity), AddBounds(a.max(), b.max(), kInfinity));
}

Dim MultiplyIntervals(const Dim& a, const Dim& b) {
  const auto [min, max] = std::minmax({MultiplyBounds(a.min(), b.min()), MultiplyBounds(a.min(), b.max()),
                                       MultiplyBounds(a.max(), b.min()), MultiplyBounds(a.max(), b.max())});
  return Saturated(min, max);
}

// A division by zero has no result, so only the positive part of b counts.
Dim DivideIntervals(const Dim& a, const Dim& b) {
  if (b.min() < 0 || b.max() == 0) return Dim::AnyInteger();
  const int64_t least = std::max<int64_t>(b.min(), 1);
  if (a.is_static() && b.is_static()) return FloorQuotient(a.min(), least);
  return Dim::Between(a.min() <= -kInfinity ? -kInfinity : FloorQuotient(a.min(), a.min() < 0 ? least : b.max()),
                      a.max() == kInfinity ? kInfinity : FloorQuotient(a.max(), a.max() < 0 ? b.max() : least));
}

Dim IntervalOf(const Polynomial& formula) {
  Dim sum = 0;
  for (const auto& [product, coefficient] : formula.terms()) {
    Dim term = coefficient;
    for (const auto& symbol : product) term = MultiplyIntervals(term, Dim::Between(symbol.min, symbol.max));
    sum = AddIntervals(sum, term);
  }
  return DivideIntervals(sum, formula.denominator());
}

}  // namespace

Dim Dim::Between(int64_t min, int64_t max) {
  Dim dim;
  dim.min_ = min;
  dim.max_ = max;
  return dim;
}

Dim Dim::Symbol(std::string name, int64_t min, int64_t max) {
  return WithFormula(Between(min, max), Polynomial({std::move(name), min, max}));
}

Dim Dim::WithFormula(Dim interval, std::optional<Polynomial> formula) {
  if (!formula) return interval;
  const Dim implied = IntervalOf(*formula);
  if (MayBeEqual(interval, implied)) interval = interval.Clamped(implied.min_, implied.max_);
  if (!interval.is_static()) interval.formula_ = std::make_shared<const Polynomial>(*std::move(formula));
  return interval;
}

std::optional<Polynomial> Dim::AsPolynomial() const {
  if (is_static()) return Polynomial(min_);
  return formula_ ? std::optional(*formula_) : std::nullopt;
}

int64_t Dim::size() const {
  if (!is_static()) ThrowUnsupported("needs a fixed size, not {}", *this);
  return min_;
}

std::string Dim::symbol() const {
  if (!formula_ || formula_->terms().size() != 1 || formula_->denominator() != 1) return "";
  const auto& [product, coefficient] = *formula_->terms().begin();
  return product.size() == 1 && coefficient == 1 ? product[0].name : "";
}

std::string Dim::formula() const { return formula_ ? ToString(*formula_) : ""; }

Dim Dim::Clamped(int64_t min, int64_t max) const {
  Dim dim = Between(std::clamp(min_, min, max), std::clamp(max_, min, max));
  if (!dim.is_static()) dim.formula_ = formula_;
  return dim;
}

bool operator==(const Dim& a, const Dim& b) {
  return a.min_ == b.min_ && a.max_ == b.max_ && (a.formula_ == b.formula_ || ProvablyEqual(a, b));
}

bool ProvablyEqual(const Dim& a, const Dim& b) {
  if (a.is_static()) return b.Is(a.min_);
  return a.formula_ && b.formula_ && (a.formula_ == b.formula_ || *a.formula_ == *b.formula_);
}

bool MayBeEqual(const Dim& a, const Dim& b) { return a.min() <= b.max() && b.min() <= a.max(); }

Dim operator+(const Dim& a, const Dim& b) {
  if (a.Is(0) || b.Is(0)) return a.Is(0) ? b : a;
  if (int64_t sum = 0; a.is_static() && b.is_static()) {
    return __builtin_add_overflow(a.min_, b.min_, &sum) ? Dim::AnyInteger() : sum;
  }
  const auto left = a.AsPolynomial();
  const auto right = b.AsPolynomial();
  return Dim::WithFormula(AddIntervals(a, b), left && right ? left->Plus(*right) : std::nullopt);
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.Is(1) || b.Is(1)) return a.Is(1) ? b : a;
  if (int64_t product = 0; a.is_static() && b.is_static()) {
    return __builtin_mul_overflow(a.min_, b.min_, &product) ? Dim::AnyInteger() : product;
  }
  const auto left = a.AsPolynomial();
  const auto right = b.AsPolynomial();
  return Dim::WithFormula(MultiplyIntervals(a, b), left && right ? left->Times(*right) : std::nullopt);
}

Dim ExactDiv(const Dim& a, const Dim& b) {
  const auto left = a.AsPolynomial();
  const auto right = b.AsPolynomial();
  return Dim::WithFormula(DivideIntervals(a, b), left && right ? left->Over(*right) : std::nullopt);
}

Dim FloorDiv(const Dim& a, const Dim& b) {
  if (b.Is(1)) return a;
  if (!a.formula_) return DivideIntervals(a, b);
  // (k*b + r) / b is k + r/b, so only the constant term may leave a remainder.
  const auto constant = a.formula_->terms().find({});
  if (b.is_static() && b.min_ > 0 && a.formula_->denominator() == 1 && constant != a.formula_->terms().end()) {
    return FloorDiv(a - constant->second, b).formula_
               ? FloorDiv(a - constant->second, b) + FloorQuotient(constant->second, b.min_)
               : DivideIntervals(a, b);
  }
  const auto divisor = b.AsPolynomial();
  const auto quotient = divisor ? a.formula_->Over(*divisor) : std::nullopt;
  return Dim::WithFormula(DivideIntervals(a, b), quotient && quotient->denominator() == 1 ? quotient : std::nullopt);
}

Dim CeilDiv(const Dim& a, const Dim& b) { return FloorDiv(a * -1, b) * -1; }

Dim Min(const Dim& a, const Dim& b) {
  if (a.max() <= b.min() || (b - a).min() >= 0) return a;
  if (b.max() <= a.min() || (a - b).min() >= 0) return b;
  return Dim::Between(std::min(a.min(), b.min()), std::min(a.max(), b.max()));
}

Dim Max(const Dim& a, const Dim& b) {
  if (a.max() <= b.min() || (b - a).min() >= 0) return b;
  if (b.max() <= a.min() || (a - b).min() >= 0) return a;
  return Dim::Between(std::max(a.min(), b.min()), std::max(a.max(), b.max()));
}

Dim Either(const Dim& a, const Dim& b) {
  return a == b ? a : Dim::Between(std::min(a.min(), b.min()), std::max(a.max(), b.max()));
}

std::optional<Dim> Both(const Dim& a, const Dim& b) {
  if (!MayBeEqual(a, b)) return std::nullopt;
  return a.formula().empty() ? b.Clamped(a.min(), a.max()) : a.Clamped(b.min(), b.max());
}

std::string ToString(const Dim& dim) {
  if (dim.is_static()) return std::to_string(dim.min());
  std::string text = dim.formula();
  if (text.empty()) text = "?";
  if (dim.min() == 0 && dim.max() == kInfinity) return text;
  const auto bound = [](int64_t value) { return IsInfinite(value) ? "" : std::to_string(value); };
  return Format("{}{{{}..{}}}", text, bound(dim.min()), bound(dim.max()));
}

}  // namespace opexpand
