// Spectra, windows and the mel filter bank.
#include <numbers>

#include "opexpand/rules/coordinates.h"
#include "opexpand/rules/fourier.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

constexpr int64_t kLongestConvFrame = 512;

bool IsComplex(Value signal) {
  const int64_t parts = signal.static_size(-1);
  if (parts != 1 && parts != 2) ThrowInvalid("the signal has shape {}, which must end in 1 or 2", signal.shape());
  return parts == 2;
}

// The first `count` samples; all of them if there are no more.
Complex Samples(Emitter& e, Value signal, int64_t axis, Value count) {
  const Value cut = count.SameAs(signal.size(axis)) ? signal : e.Slice(signal, axis, 0, count);
  const auto part = [&](int index) { return e.MoveAxis(e.Gather(cut, index, -1), axis, -1); };
  return {part(0), IsComplex(signal) ? part(1) : Value()};
}

// The inverse is the conjugate of the conjugate's transform, over the length.
Values Dft(Emitter& e, const Op& op) {
  const Value signal = op.Input(0);
  const int64_t axis = NormalizeAxis(op.Has(2) ? AsScalar(op.Input(2)).ints()[0] : -2, signal.rank());
  if (axis == signal.rank() - 1) ThrowInvalid("axis {} holds the real and imaginary parts", axis);
  const bool inverse = op.Flag("inverse");
  const bool to_real = inverse && op.Flag("onesided");
  const Value size = signal.size(axis);
  const Value length = AtLeast(op.Has(1) ? AsScalar(op.Input(1))
                               : to_real ? 2 * (size - 1)
                                         : size,
                               1, "the transform's length");
  const Value half = length / 2 + 1;
  Complex x = Samples(e, signal, axis, to_real ? half : length);
  if (inverse) {
    // Each frequency of a one-sided spectrum also stands for its mirror image, unless it is its own.
    const Value k = Iota(e, x.re.size(-1));
    const Value weight = (to_real ? 2 - e.CastLike(k == 0 || 2 * k == length, signal) : e.CastLike(1, signal)) /
                         e.CastLike(length, signal);
    x = {x.re * weight, x.im.present() ? x.im * -weight : Value()};
  }
  const Complex y = Fourier(x, length, op.Flag("onesided") && !inverse ? half : length);
  const auto part = [&](Value values) { return e.Unsqueeze(e.MoveAxis(values, -1, axis), {-1}); };
  return to_real ? part(y.re) : e.Concat({part(y.re), part(inverse ? -y.im : y.im)}, -1);
}

Value FrameLength(const Op& op) {
  const Value samples = op.Input(0).size(1);
  const bool by_window = op.Has(2) && (!op.Has(3) || op.Input(2).dim(0).is_static());
  const Value length = by_window ? InputOfRank(op, 2, 1).size(0) : op.Has(3) ? AsScalar(op.Input(3)) : samples;
  if (length.is_constant() && length.ints()[0] > op.Input(0).dim(1).max()) {
    ThrowInvalid("a frame of {} is longer than the signal, of {}", length.ints()[0], op.Input(0).dim(1));
  }
  return AtLeast(length, 1, "the frame's length");
}

Value FrameStep(const Op& op) { return AtLeast(AsScalar(op.Input(1)), 1, "frame_step"); }

// As [batch, samples, parts]. PyTorch exports a real signal without the last axis.
Value StftSignal(Emitter& e, const Op& op) {
  return op.Input(0).rank() == 2 ? e.Unsqueeze(op.Input(0), {2}) : InputOfRank(op, 0, 3);
}

// The windowed basis is the weights of a strided convolution.
Values StftByConv(Emitter& e, const Op& op) {
  const Value signal = StftSignal(e, op);
  const Value length = FrameLength(op);
  const Value step = FrameStep(op);
  if (IsComplex(signal)) Decline("the signal is complex");
  if (signal.dtype() == DType::kFloat64) Decline("runtimes lack Conv in float64");
  if (length.number() > kLongestConvFrame) Decline("a frame of {} is cheaper to transform in stages", length.number());
  const Value bins = op.Flag("onesided") ? length / 2 + 1 : length;
  const Complex basis = FourierMatrix(bins, length, length, signal.dtype());
  const Value waves = e.Concat({e.Unsqueeze(basis.re, {1}), e.Unsqueeze(basis.im, {1})}, 1);
  const Value weights = e.Reshape(op.Has(2) ? waves * op.Input(2) : waves, {2 * bins, 1, length});
  const Value y = e.Emit("Conv", {e.SwapAxes(signal, 1, 2), weights}, {{"strides", step.ints()}});
  return e.ReshapeAxes(e.SwapAxes(y, 1, 2), 2, 3, {bins, 2});
}

Values StftByFrames(Emitter& e, const Op& op) {
  const Value signal = StftSignal(e, op);
  const Value length = FrameLength(op);
  const Value step = FrameStep(op);
  const Value starts = Iota(e, (signal.size(1) - length + step) / step) * step;
  const Value frames = e.Gather(signal, e.Unsqueeze(starts, {1}) + Iota(e, length), 1);
  return e.Emit("DFT", {op.Has(2) ? frames * e.Unsqueeze(op.Input(2), {1}) : frames, length},
                {{"onesided", op.Int("onesided")}});
}

// a0 - a1 cos(2 pi n / N) + a2 cos(4 pi n / N)
RuleBody CosineWindow(double a0, double a1, double a2) {
  return [=](Emitter& e, const Op& op) -> Values {
    const DType output = op.DTypeAttr("output_datatype");
    const DType real = output == DType::kFloat64 ? output : DType::kFloat32;
    const Value size = AtLeast(AsScalar(op.Input(0)), 0, "size");
    const Value angle =
        Ramp(e, size, real) * (2 * std::numbers::pi) / e.Cast(op.Flag("periodic") ? size : size - 1, real);
    const auto coefficient = [&](std::string_view name, double usual) {
      return op.attributes().Find(name) != nullptr ? op.Float(name) : usual;
    };
    const Value window = coefficient("alpha", a0) - coefficient("beta", a1) * e.Cos(angle);
    return e.Cast(a2 == 0 ? window : window + a2 * e.Cos(2 * angle), output);
  };
}

// Triangles over corners that are evenly spaced in mel = log(1 + hertz / 700), and rounded down to bins. The corners
// are found in float64, since a rounding error would move one by a whole bin.
Values MelWeightMatrix(Emitter& e, const Op& op) {
  const auto real = [&](size_t input) { return AsScalar(op.Input(input), DType::kFloat64); };
  const Value bands = AtLeast(AsScalar(op.Input(0)), 0, "num_mel_bins");
  const Value bins = AtLeast(AsScalar(op.Input(1)), 0, "dft_length") / 2 + 1;
  const Value low = e.Log(1 + real(3) / 700);
  const Value mel = low + Ramp(e, bands + 2, DType::kFloat64) * (e.Log(1 + real(4) / 700) - low) / (real(0) + 2);
  const DType output = op.DTypeAttr("output_datatype");
  const Value corners = e.Cast(e.Cast((real(1) + 1) * 700 * (e.Exp(mel) - 1) / real(2), DType::kInt64),
                               output == DType::kFloat64 ? output : DType::kFloat32);
  const auto corner = [&](int64_t offset) { return e.Gather(corners, Iota(e, bands) + offset); };
  const Value distance = e.Unsqueeze(Ramp(e, bins, corners.dtype()), {1}) - corner(1);
  const Value width = e.Max(e.Where(distance < 0, corner(1) - corner(0), corner(2) - corner(1)), 1);
  return e.Cast(e.Max(1 - e.Abs(distance) / width, 0), output);
}

}  // namespace

void AddSignalRules(RuleRegistry& rules) {
  rules.Add("DFT", "matmul", Dft)
      .ComputeInFloat32()
      .Sample("(T[n,6,1] x) => (y) <int64 length = {9}> { y = DFT<onesided = 1>(x, length) }")
      .Sample(R"((T[2,5,3,2] x) => (y) <int64 axis = {1}> { y = DFT<inverse = 1>(x, "", axis) })")
      .Sample("(T[2,512,2] x) => (y) { y = DFT<inverse = 1>(x) }")
      .Sample("# length = 7\n(T[n,9,2] x, int64 length) => (y) { y = DFT(x, length) }");
  rules.Add("STFT", "conv", StftByConv)
      .ComputeInFloat32()
      .Sample("(T[n,30,1] x, T[8] window) => (y) <int64 step = {5}> { y = STFT(x, step, window) }");
  rules.Add("STFT", "frames", StftByFrames).ComputeInFloat32();
  const auto add_window = [&](const char* op, double a0, double a1, double a2) {
    rules.Add(op, "cosines", CosineWindow(a0, a1, a2))
        .Sample(Format("() => (y) <int64 size = {{9}}> {{ y = {}<periodic = 0>(size) }}", op));
  };
  add_window("HannWindow", 0.5, 0.5, 0);
  add_window("HammingWindow", 25.0 / 46, 21.0 / 46, 0);
  add_window("BlackmanWindow", 0.42, 0.5, 0.08);
  rules.Add("MelWeightMatrix", "triangles", MelWeightMatrix).Sample(R"(() => (y)
        <int64 bands = {10}, int64 length = {64}, int64 rate = {16000}, float low = {20}, float high = {7600}> {
        y = MelWeightMatrix(bands, length, rate, low, high) })");
}

}  // namespace opexpand::inline internal
