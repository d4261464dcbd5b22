#include "opexpand/executor/size.h"

#include <algorithm>
#include <charconv>
#include <iterator>
#include <string>

#include "opexpand/ir/error.h"
#include "opexpand/ir/polynomial.h"

namespace opexpand::inline internal {
namespace {

int64_t CheckedProduct(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) ThrowInvalid("a size of {} times {} overflows", a, b);
  return product;
}

}  // namespace

Size::Size(int64_t factor, Indices unknowns) : factor_(factor), unknowns_(std::move(unknowns)) {
  if (factor_ == 0) unknowns_.clear();
  std::ranges::sort(unknowns_);
}

int64_t Size::At(const Unknowns& values) const {
  int64_t value = factor_;
  for (const int unknown : unknowns_) value = CheckedProduct(value, values[unknown]);
  return value;
}

Dim Size::ToDim() const {
  Dim dim = factor_;
  for (const int unknown : unknowns_) dim = dim * Dim::Symbol(std::to_string(unknown), 2);
  return dim;
}

bool Size::Divides(const Size& multiple) const {
  return factor_ != 0 && multiple.factor_ % factor_ == 0 && std::ranges::includes(multiple.unknowns_, unknowns_);
}

Size operator*(const Size& a, const Size& b) {
  Size::Indices unknowns = a.unknowns_;
  unknowns.insert(unknowns.end(), b.unknowns_.begin(), b.unknowns_.end());
  return {CheckedProduct(a.factor_, b.factor_), std::move(unknowns)};
}

Size operator/(const Size& a, const Size& b) {
  Size quotient = a.factor_ / b.factor_;
  std::ranges::set_difference(a.unknowns_, b.unknowns_, std::back_inserter(quotient.unknowns_));
  return quotient;
}

std::strong_ordering operator<=>(const Size& a, const Size& b) {
  if (a.unknowns_.size() != b.unknowns_.size()) return a.unknowns_.size() <=> b.unknowns_.size();
  if (a.factor_ != b.factor_) return a.factor_ <=> b.factor_;
  return std::lexicographical_compare_three_way(a.unknowns_.begin(), a.unknowns_.end(), b.unknowns_.begin(),
                                                b.unknowns_.end());
}

Sizes SizesOf(const Shape& shape) {
  Sizes sizes;
  sizes.reserve(shape.rank());
  for (const Dim& dim : shape.dims()) {
    sizes.push_back(dim.is_static() ? dim.size() : SizeSum::Of(dim).value().terms().at(0));
  }
  return sizes;
}

Shape ShapeOf(const Sizes& sizes) {
  Dims dims(sizes.size());
  std::ranges::transform(sizes, dims.begin(), &Size::ToDim);
  return dims;
}

Size ProductOf(std::span<const Size> sizes) {
  if (std::ranges::count(sizes, 0, &Size::factor) > 0) return 0;
  Size product = 1;
  for (const Size& size : sizes) product = product * size;
  return product;
}

Ints ValuesOf(const Sizes& sizes, const Unknowns& values) {
  Ints numbers(sizes.size());
  std::ranges::transform(sizes, numbers.begin(), [&](const Size& size) { return size.At(values); });
  return numbers;
}

std::optional<SizeSum> SizeSum::Of(const Dim& dim) {
  if (dim.is_static()) return SizeSum(dim.size());
  const Polynomial* formula = dim.polynomial();
  if (formula == nullptr || formula->denominator() != 1) return std::nullopt;
  SizeSum sum;
  for (const auto& [symbols, factor] : formula->terms()) {
    Size::Indices unknowns;
    for (const Polynomial::Symbol& symbol : symbols) {
      // A user's inference may make symbols of its own.
      const char* const end = symbol.name.data() + symbol.name.size();
      if (std::from_chars(symbol.name.data(), end, unknowns.emplace_back()).ptr != end) return std::nullopt;
    }
    sum += Size(factor, std::move(unknowns));
  }
  return sum;
}

int64_t SizeSum::At(const Unknowns& values) const {
  uint64_t sum = 0;
  for (const Size& term : terms_) sum += term.At(values);
  return static_cast<int64_t>(sum);
}

SizeSum& SizeSum::operator+=(const Size& term) {
  auto alike = std::ranges::lower_bound(terms_, term.unknowns(), std::less(), &Size::unknowns);
  if (alike != terms_.end() && alike->unknowns() == term.unknowns()) {
    *alike = {alike->factor() + term.factor(), term.unknowns()};
  } else {
    alike = terms_.insert(alike, term);
  }
  if (*alike == 0) terms_.erase(alike);
  return *this;
}

SizeSum SizeSum::Times(int64_t factor) const {
  SizeSum product;
  for (const Size& term : terms_) product += term * factor;
  return product;
}

}  // namespace opexpand::inline internal
