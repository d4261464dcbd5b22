// The formula of a dim: a sum of products of symbols with integer coefficients, over one integer denominator.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace opexpand {

// Kept in lowest terms, so equal formulas compare equal. Arithmetic gives nullopt on overflow or an unwieldy result.
class Polynomial {
 public:
  struct Symbol {
    std::string name;
    int64_t min;
    int64_t max;
    auto operator<=>(const Symbol&) const = default;
  };
  using Product = std::vector<Symbol>;  // Sorted; empty for the constant term.

  explicit Polynomial(int64_t constant);
  explicit Polynomial(Symbol symbol);

  const std::map<Product, int64_t>& terms() const { return terms_; }
  int64_t denominator() const { return denominator_; }
  bool operator==(const Polynomial&) const = default;

  std::optional<Polynomial> Plus(const Polynomial& other) const;
  std::optional<Polynomial> Times(const Polynomial& other) const;
  // Nullopt where the quotient is not a polynomial.
  std::optional<Polynomial> Over(const Polynomial& other) const;

 private:
  // Adds a * b * product; false on overflow.
  bool AddTerm(const Product& product, int64_t a, int64_t b);
  std::optional<Polynomial> InLowestTerms() &&;

  std::map<Product, int64_t> terms_;
  int64_t denominator_ = 1;
};

std::string ToString(const Polynomial& polynomial);

}  // namespace opexpand
