// What passes, the executor and the input seeder need to know of an op. They ask this, and not the op's name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "opexpand/ir/interval.h"

namespace opexpand {

// An op's data is its first input, or all its inputs if they are variadic or broadcast. The others are parameters.
// A trait is a promise: a false one gives wrong results, and a missing one only forgoes what depends on it.
enum class OpTrait {
  // Which elements a result depends on.
  kElementwise,     // On those at the same index of the data.
  kBroadcasts,      // Elementwise, on inputs that all broadcast with each other.
  kKeepsShape,      // On any, but the result has the shape of the first input.
  kAlongAxis,       // On those along the attribute `axis`. All other axes are treated alike.
  kAlongLastAxes,   // On those along `axis` and all axes after it. Its parameters broadcast to its data.
  kReduces,         // As ReduceSum: with axes in input 1, `keepdims` and `noop_with_empty_axes`.
  kPools,           // On those of the same channel, which is axis 1.
  kReadsOnlyShape,  // On none.

  // Algebra.
  kCommutative,
  kKeepsSoleOperand,  // Of one input, or a reduction of one element, it gives just that.

  // Movement. Each of the others implies the first.
  kMovesData,     // Its results hold elements of its data, and nothing else.
  kIdentity,      // Its result is its input.
  kOnlyReshapes,  // The same elements in the same order.
  kOnlyRepeats,   // Each element once or more, so a result of the input's shape is the input.
  kOnlyExpands,   // It repeats as broadcasting does.
  kPermutesAxes,  // Into the order of the attribute `perm`, or else in reverse.
  kSlices,        // As Slice: with starts, ends, axes and steps in inputs 1 to 4.
  kGathers,       // The parts that input 1 picks: along `axis` if it has that attribute, or else by tuples of indices.
  kJoins,         // Its inputs, one after the other. It implies kAlongAxis too.

  // Where values come from.
  kHoldsConstant,  // Its result is in its attributes.
  kFills,          // The shape in input 0, with the attribute `value` or else with zeros.
  kPicksExtremes,  // Each element of its first result is the largest, or the least, of some elements of its data.
  kLoops,          // As Loop: a trip count and a condition come before the values that its `body` carries.
  kRandomToTrain,  // It is random only while it trains.

  // Sums of products of input 0 and the weights in input 1, plus any bias in input 2. The last two imply the first.
  kAppliesWeights,
  kMultipliesMatrices,  // Its channels are the last axis. The attributes `transA` and `transB` transpose a factor.
  kConvolves,           // As Conv: its channels are axis 1, and axis 0 of the weights.

  // Types.
  kSelects,           // It only moves, compares or picks elements, so any type that holds them will do.
  kWrapsAround,       // On integers, its result in a wider type narrows to the right one.
  kTypeIsMeaning,     // The type of an input decides what it computes, so it is never widened.
  kCasts,             // Elementwise: the same values, in the type of the attribute `to`.
  kReinterpretsBits,  // No type of it can be converted.

  // Quantisation.
  kRoundsToGrid,  // It rounds its first input to 16 bits or fewer, whatever it does next.
  kQuantizes,     // And gives the codes, for the scale in input 1.
  kDequantizes,   // The reverse.
  kSumsBytes,     // The exact sums of products of inputs 0 and 1, less their zero points in inputs 2 and 3.

  // Rounding and range.
  kDiscontinuous,      // The least change of a float input can make a result jump. Implied by kRoundsToGrid.
  kRoundsToWhole,      // Its results are whole numbers. It implies kDiscontinuous.
  kRoundsNearOne,      // Runtimes compute it to within a rounding of 1, however small the result.
  kRoundsWithLargest,  // Runtimes compute each result to within some roundings of the largest, as in an FFT.
  kBounded,            // Its results are moderate, however large its inputs.
  kFlattensOut,        // All inputs far below the others give the same result, as those that a mask hides.
  kPeriodic,           // It needs the absolute precision of its input, however large that is.
  kGrowsFast,          // Its results may be far larger than its inputs, as squares and exponentials are.
  kAccumulates,        // Its results grow with the number of elements.
  kAdds,               // It adds or subtracts its inputs.
  kMultiplies,
  kDivides,  // The first input by the second.
};

// An input whose elements pick rows of another, or its entries along the attribute `axis` if the op has that.
struct TableLookup {
  size_t indices;
  size_t table;
};

// The inputs of a product of bytes that hold its second factor, and that factor's zero point.
struct ByteWeights {
  size_t codes;
  size_t zero_point;
};

// Matrices of rank 3 whose codes fill the bytes of the last axis from the lowest bit on, as their zero points do.
struct PackedWeights {
  struct Inputs {
    size_t codes;
    size_t scales;
    size_t zero_points;
  };
  std::string bits;  // The attribute with the width of a code.
  std::vector<Inputs> matrices;
};

struct Call;

// Bounds one output of a call, given bounds on its inputs. That of an absent input is empty.
using IntervalFunction = std::function<Interval(const Call& call, const Intervals& inputs, size_t output)>;

class OpTraits {
 public:
  // Also adds those that they imply.
  void Add(std::initializer_list<OpTrait> traits);
  bool contains(OpTrait trait) const { return ((bits_ >> static_cast<int>(trait)) & 1) != 0; }

  // A second input that leaves the first as it is, as 0 does in a sum.
  std::optional<double> neutral;
  // Of a reduction: an element that leaves its result as it is.
  std::optional<double> neutral_element;
  // The input whose nonzero elements each make an entry of the result: 0 as in NonZero, or 1 as in Compress.
  std::optional<size_t> mask_input;
  // The inputs whose contents decide the shape of a result. A kernel is planned for each value of them.
  std::vector<size_t> shape_inputs;
  // The inputs that are clamped to the size of an axis, so that all values beyond it mean the same.
  std::vector<size_t> clamped_inputs;
  // The inputs that ONNX's checker or runtimes read only as int64, though the schema allows int32.
  std::vector<size_t> int64_inputs;
  std::vector<TableLookup> lookups;
  // An integer attribute that lets a runtime choose among results, and the value of it that leaves no choice.
  std::optional<std::pair<std::string, int64_t>> latitude;
  std::vector<ByteWeights> byte_weights;
  std::optional<PackedWeights> packed_weights;
  // The optional inputs that count as zeros if they are absent.
  std::vector<size_t> zero_defaults;
  // The float inputs that are places or sizes, and so need all their digits.
  std::vector<size_t> coordinate_inputs;
  // If its data is multiplied by s > 0, and any attribute `epsilon` by s * s, its result is by s to this power: 1 for
  // Relu, 0 for a normalisation. With 1, its data is all the inputs that are of its result's type group.
  std::optional<double> degree;
  // Without one, the bounds follow from its other traits, or else from its rule.
  IntervalFunction interval;

 private:
  uint64_t bits_ = 0;
};

}  // namespace opexpand
