// Pack and Unpack: codes of a few bits, or groups of them in another base, in a stream of words.
#include <bit>
#include <numeric>

#include "opexpand/rules/families.h"
#include "opexpand/rules/operands.h"
#include "opexpand/rules/packed_bits.h"

namespace opexpand::inline internal {
namespace {

// Groups and words are both cut into pieces of the most bits that divide the two.
struct Packing {
  int64_t radix;
  int64_t group_size;
  int64_t piece_radix;
  int64_t pieces_per_group;
  int64_t pieces_per_word;
  DType work;
};

Packing PackingOf(const Op& op, DType word) {
  if (word != DType::kUInt8 && word != DType::kUInt32) ThrowInvalid("words are uint8 or uint32, not {}", word);
  const bool by_bits = op.HasAttr("bits");
  if (by_bits == op.HasAttr("radix") || by_bits == op.HasAttr("group_size")) {
    ThrowInvalid("needs either bits, or radix and group_size");
  }
  const int64_t radix = by_bits ? int64_t{1} << Positive(op, "bits", 8) : Positive(op, "radix", 256);
  const int64_t group_size = by_bits ? 1 : Positive(op, "group_size", 62);
  int64_t combinations = 1;
  for (int64_t i = 0; i < group_size; ++i) {
    if (radix < 2 || __builtin_mul_overflow(combinations, radix, &combinations)) {
      ThrowInvalid("{} codes of radix {} make no group that fits int64", group_size, radix);
    }
  }
  const int group_bits = std::bit_width(static_cast<uint64_t>(combinations - 1));
  const int piece_bits = std::gcd(group_bits, BitWidth(word));
  const DType work = std::max(group_bits, BitWidth(word)) < 31 ? DType::kInt32 : DType::kInt64;
  return {radix, group_size, int64_t{1} << piece_bits, group_bits / piece_bits, BitWidth(word) / piece_bits, work};
}

Value PlaceValues(Value like, int64_t radix, int64_t places) {
  return like.emitter().Constant(Tensor::FromInts(like.dtype(), {places}, Powers(radix, places)));
}

// Each number of the last axis as that many digits, lowest first.
Value ToDigits(Value numbers, int64_t radix, int64_t places) {
  Emitter& e = numbers.emitter();
  if (places == 1) return numbers;
  return e.MergeAxes(e.Unsqueeze(numbers, {-1}) / PlaceValues(numbers, radix, places) % radix, -2);
}

// The reverse. The last number is filled with zeros. Runtimes may reduce integers in floats, so this adds them.
Value ToNumbers(Value digits, int64_t radix, int64_t places) {
  Emitter& e = digits.emitter();
  if (places == 1) return digits;
  const int64_t last = digits.rank() - 1;
  const Value count = (digits.size(last) + (places - 1)) / places;
  const Value whole = e.Pad(digits, last, 0, count * places - digits.size(last));
  const Value terms = e.ReshapeAxes(whole, last, last + 1, {count, places}) * PlaceValues(digits, radix, places);
  Value sum = e.Gather(terms, 0, -1);
  for (int64_t place = 1; place < places; ++place) sum = sum + e.Gather(terms, place, -1);
  return sum;
}

Value Pack(Emitter& e, const Op& op) {
  const DType word = op.DTypeAttr("output_type");
  const Packing packing = PackingOf(op, word);
  const Value codes = e.Cast(e.MoveAxis(op.Input(0), op.Int("axis"), -1), packing.work);
  const Value pieces =
      ToDigits(ToNumbers(codes, packing.radix, packing.group_size), packing.piece_radix, packing.pieces_per_group);
  return e.MoveAxis(e.Cast(ToNumbers(pieces, packing.piece_radix, packing.pieces_per_word), word), -1, op.Int("axis"));
}

Value Unpack(Emitter& e, const Op& op) {
  const Packing packing = PackingOf(op, op.Input(0).dtype());
  const Value count = AtLeast(AsScalar(op.Input(1)), 0, "count");
  const Value words = e.Cast(e.MoveAxis(op.Input(0), op.Int("axis"), -1), packing.work);
  const Value pieces = ToDigits(words, packing.piece_radix, packing.pieces_per_word);
  const Value codes =
      ToDigits(ToNumbers(pieces, packing.piece_radix, packing.pieces_per_group), packing.radix, packing.group_size);
  if (count.is_constant() && count.ints()[0] > codes.dim(-1).max()) {
    ThrowInvalid("count is {}, but the words hold {} codes", count.ints()[0], codes.dim(-1));
  }
  return e.MoveAxis(e.Cast(e.Slice(codes, -1, 0, count), DType::kUInt8), -1, op.Int("axis"));
}

}  // namespace

void AddPackingRules(RuleRegistry& rules) {
  rules.Add("Pack", "digits", Pack)
      .Sample("# x = [0, 1, 2, 3, 4, 5, 6, 7]\n# y = [136, 198, 250]\n(uint8[n] x) => (y) { y = Pack<bits = 3>(x) }")
      .Sample("# x = [1, 2]\n# y = [7]\n(uint8[2] x) => (y) { y = Pack<radix = 3, group_size = 5>(x) }");
  rules.Add("Unpack", "digits", Unpack)
      .Sample(
          "# x = [3137]\n# y = [1, 2, 3]\n(uint32[1] x) => (y) <int64 count = {3}> { y = Unpack<bits = 5>(x, count) }");
}

}  // namespace opexpand::inline internal
