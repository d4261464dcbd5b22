// The kinds of sample that are made up.
#pragma once

#include <optional>

#include "opexpand/measure/samples.h"
#include "opexpand/measure/value_facts.h"
#include "opexpand/measure/value_kinds.h"

namespace opexpand::inline internal {

struct SampleStyle {
  int seed = 0;
  int64_t batch = 2;
  int64_t length = 0;  // Of the other dynamic dims. With 0, each has a small one of its own.
  int64_t image = 64;
  std::optional<ValueKind> values;  // For the inputs that may be anything; ordinary ones otherwise.
  bool pads_left = false;
  bool odd_image = false;       // It is one lower and one wider, so that each halving leaves a rest.
  bool only_last_axes = false;  // Other dynamic dims are all taken for the batch.
};

// That of SeededSample().
SampleStyle UsualStyle(int index);
// The sizes at which a model most often goes wrong.
inline constexpr SampleStyle kShortest = {.seed = 3, .batch = 1, .length = 1, .image = 32};
inline constexpr SampleStyle kOddImage = {.seed = 40, .batch = 1, .length = 16, .odd_image = true};

// The key of an input's dim in DimSizes: its name or, if it has none, "input[axis]".
std::string DimKey(const GraphValue& input, int64_t axis);

// Whether the name has that word, in any case.
bool Mentions(std::string name, std::string_view word);
// Both by its name and by its use.
bool IsMask(const GraphValue& input, bool gates);
// Whether it is that, or positions or lengths by its name.
bool DescribesLayout(const GraphValue& input, bool gates);

// `sizes` gains all the dims that it lacks.
std::map<std::string, Ints> StyledShapes(const Model& model, const SampleStyle& style, DimSizes& sizes,
                                         const Feeds& given);
// `facts` tell which integers may be anything.
Sample StyledSample(const Model& model, const SampleStyle& style, DimSizes sizes, Feeds given,
                    const ValueFacts* facts = nullptr);

// Starts from the style's sizes, and changes whichever lets inference get furthest, until it gets through or nothing
// helps. Returns `fixed` with the changes added.
DimSizes SeekSizes(const Model& model, const SampleStyle& style, const DimSizes& fixed, const Feeds& given,
                   const ExpanderInfer& infer);

}  // namespace opexpand::inline internal
