#include "opexpand/rules/fourier.h"

#include <numbers>
#include <span>

#include "opexpand/emitter/helpers.h"

namespace opexpand::inline internal {
namespace {

constexpr int64_t kLargestMatrix = 256;  // A length up to this is not split.
constexpr int64_t kRadix = 64;           // Prime factors are grouped up to this.

template <class Function>
Complex Map(const Complex& x, const Function& function) {
  return {function(x.re), x.im.present() ? function(x.im) : Value()};
}

// `b` must have an imaginary part.
Complex Product(std::string_view op, const Complex& a, const Complex& b) {
  const auto times = [&](Value left, Value right) { return EmitBinary(op, left, right); };
  if (!a.im.present()) return {times(a.re, b.re), times(a.re, b.im)};
  return {times(a.re, b.re) - times(a.im, b.im), times(a.re, b.im) + times(a.im, b.re)};
}

Complex Conjugate(const Complex& x) { return {x.re, -x.im}; }

// exp(-2 pi i k / n). Whole turns are dropped in integers, where that is exact.
Complex Root(Value k, Value n, DType dtype) {
  Emitter& e = k.emitter();
  const Value angle = e.Cast(k % n, dtype) / e.Cast(n, dtype) * (-2 * std::numbers::pi);
  // With an exact 0 at half a turn, the phase of a real signal's highest bin does not flip between pi and -pi.
  return {e.Cos(angle), e.Where(2 * (k % n) == n, 0, e.Sin(angle))};
}

// Cooley and Tukey's split, for rows [batch, length] whose length is the product of the radices.
Complex SplitTransform(const Complex& x, std::span<const Value> radices) {
  Emitter& e = x.re.emitter();
  const Value radix = radices[0];
  const Complex matrix = FourierMatrix(radix, radix, radix, x.re.dtype());
  if (radices.size() == 1) return Product("MatMul", x, matrix);
  const Value batch = x.re.size(0);
  const Value length = x.re.size(1);
  const Value rest = length / radix;
  const auto swap = [&](Value part) { return e.SwapAxes(e.Reshape(part, {batch, radix, rest}), 1, 2); };
  Complex y = Product("Mul", Product("MatMul", Map(x, swap), matrix), FourierMatrix(rest, radix, length, x.re.dtype()));
  y = Map(y, [&](Value part) { return e.Reshape(e.SwapAxes(part, 1, 2), {batch * radix, rest}); });
  return Map(SplitTransform(y, radices.subspan(1)), [&](Value part) { return e.Reshape(swap(part), {batch, length}); });
}

// Empty if the length is not constant, or has a large prime factor.
Values SmallFactors(Emitter& e, Value length) {
  if (!length.is_constant()) return {};
  Ints radices = {1};
  int64_t rest = length.ints()[0];
  for (int64_t factor = 2; factor <= kLargestMatrix; ++factor) {
    for (; rest % factor == 0; rest /= factor) {
      if (radices.back() > 1 && radices.back() * factor > kRadix) radices.push_back(1);
      radices.back() *= factor;
    }
  }
  Values factors;
  for (size_t i = 0; rest == 1 && i < radices.size(); ++i) factors.push_back(e.Cast(radices[i], DType::kInt64));
  return factors;
}

Complex PadRows(const Complex& x, Value length) {
  return Map(x, [&](Value part) { return part.emitter().Pad(part, 1, 0, length - part.size(1)); });
}

// Bluestein's identity j k = (j^2 + k^2 - (k - j)^2) / 2 makes the transform a convolution with a chirp. That is done
// by transforms of any size from 2 length on: here a cube, which splits in three whatever the length is at run time.
Complex ChirpTransform(const Complex& x, Value length, Value bins) {
  Emitter& e = x.re.emitter();
  const DType dtype = x.re.dtype();
  const Value side = e.Cast(e.Pow(e.Cast(2 * length, DType::kFloat32), 1.0 / 3) + 1.01, DType::kInt64);
  const Values radices(3, side);
  const Value size = side * side * side;
  const auto chirp = [&](Value k) { return Root(e.Unsqueeze(k * k, {0}), 2 * length, dtype); };
  const Value lag = Iota(e, size);
  const Complex filter = SplitTransform(Conjugate(chirp(e.Where(lag < length, lag, size - lag))), radices);
  const Complex signal = SplitTransform(PadRows(Product("Mul", x, chirp(Iota(e, x.re.size(1)))), size), radices);
  const Complex convolved = Conjugate(SplitTransform(Conjugate(Product("Mul", signal, filter)), radices));
  const auto first_bins = [&](Value part) { return e.Slice(part, 1, 0, bins) / e.Cast(size, dtype); };
  return Product("Mul", Map(convolved, first_bins), chirp(Iota(e, bins)));
}

}  // namespace

Complex FourierMatrix(Value rows, Value columns, Value length, DType dtype) {
  Emitter& e = rows.emitter();
  return Root(Iota(e, rows, 1) * Iota(e, columns), length, dtype);
}

Complex Fourier(const Complex& x, Value length, Value bins) {
  Emitter& e = x.re.emitter();

  if (length.is_constant() && length.number() <= kLargestMatrix) {
    return Product("MatMul", x, FourierMatrix(x.re.size(-1), bins, length, x.re.dtype()));
  }
  const int64_t last = x.re.rank() - 1;
  const Complex rows = Map(x, [&](Value part) { return e.Reshape(part, {e.SizeOf(part, 0, last), part.size(last)}); });
  const Values radices = SmallFactors(e, length);
  const Complex y =
      radices.empty() ? ChirpTransform(rows, length, bins) : SplitTransform(PadRows(rows, length), radices);
  return Map(y, [&](Value part) { return e.Reshape(e.Slice(part, 1, 0, bins), {e.ShapeOf(x.re, 0, last), bins}); });
}

}  // namespace opexpand::inline internal
