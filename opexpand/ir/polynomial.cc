#include "opexpand/ir/polynomial.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <ranges>

#include "opexpand/ir/text.h"

namespace opexpand {
namespace {

constexpr size_t kMaxTerms = 16;
constexpr size_t kMaxDegree = 8;
// Leaves room to negate a coefficient.
constexpr int64_t kMaxCoefficient = int64_t{1} << 62;

}  // namespace

Polynomial::Polynomial(int64_t constant) {
  if (constant != 0) terms_[{}] = constant;
}

Polynomial::Polynomial(Symbol symbol) { terms_[{std::move(symbol)}] = 1; }

bool Polynomial::AddTerm(const Product& product, int64_t a, int64_t b) {
  int64_t& sum = terms_[product];
  int64_t term = 0;
  return product.size() <= kMaxDegree && !__builtin_mul_overflow(a, b, &term) &&
         !__builtin_add_overflow(sum, term, &sum) && sum > -kMaxCoefficient && sum < kMaxCoefficient;
}

std::optional<Polynomial> Polynomial::InLowestTerms() && {
  std::erase_if(terms_, [](const auto& term) { return term.second == 0; });
  if (terms_.size() > kMaxTerms || denominator_ <= -kMaxCoefficient) return std::nullopt;
  int64_t common = denominator_;
  for (const auto& [product, coefficient] : terms_) common = std::gcd(common, coefficient);
  if ((common < 0) != (denominator_ < 0)) common = -common;
  for (auto& [product, coefficient] : terms_) coefficient /= common;
  denominator_ /= common;
  return std::move(*this);
}

std::optional<Polynomial> Polynomial::Plus(const Polynomial& other) const {
  Polynomial sum(0);
  if (__builtin_mul_overflow(denominator_, other.denominator_, &sum.denominator_)) return std::nullopt;
  for (const auto& [product, coefficient] : terms_) {
    if (!sum.AddTerm(product, coefficient, other.denominator_)) return std::nullopt;
  }
  for (const auto& [product, coefficient] : other.terms_) {
    if (!sum.AddTerm(product, coefficient, denominator_)) return std::nullopt;
  }
  return std::move(sum).InLowestTerms();
}

std::optional<Polynomial> Polynomial::Times(const Polynomial& other) const {
  Polynomial result(0);
  if (__builtin_mul_overflow(denominator_, other.denominator_, &result.denominator_)) return std::nullopt;
  for (const auto& [left, a] : terms_) {
    for (const auto& [right, b] : other.terms_) {
      Product product;
      std::ranges::merge(left, right, std::back_inserter(product));
      if (!result.AddTerm(product, a, b)) return std::nullopt;
    }
  }
  return std::move(result).InLowestTerms();
}

// Divides by one term of the divisor, and keeps the quotient if it multiplies back.
std::optional<Polynomial> Polynomial::Over(const Polynomial& other) const {
  if (other.terms_.empty()) return std::nullopt;
  const auto& [divisor, scale] = *other.terms_.rbegin();
  Polynomial quotient(0);
  if (__builtin_mul_overflow(denominator_, scale, &quotient.denominator_)) return std::nullopt;
  for (const auto& [product, coefficient] : terms_) {
    if (!std::ranges::includes(product, divisor)) continue;
    Product rest;
    std::ranges::set_difference(product, divisor, std::back_inserter(rest));
    if (!quotient.AddTerm(rest, coefficient, other.denominator_)) return std::nullopt;
  }
  std::optional<Polynomial> result = std::move(quotient).InLowestTerms();
  return result && result->Times(other) == *this ? result : std::nullopt;
}

std::string ToString(const Polynomial& polynomial) {
  std::string text;
  std::string constant;
  for (const auto& [product, coefficient] : polynomial.terms()) {
    if (product.empty()) {
      constant = Format("{:+}", coefficient);
      continue;
    }
    text += coefficient < 0 ? "-" : text.empty() ? "" : "+";
    if (std::abs(coefficient) != 1) text += Format("{}*", std::abs(coefficient));
    text += Join(product | std::views::transform(&Polynomial::Symbol::name), "*");
  }
  text += constant;
  if (polynomial.denominator() == 1) return text;
  return Format("{}/{}", polynomial.terms().size() > 1 ? "(" + text + ")" : text, polynomial.denominator());
}

}  // namespace opexpand
