// Makes up samples of a wanted kind, and seeks on until the model takes them.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "opexpand/measure/runner.h"
#include "opexpand/measure/seeding.h"

namespace opexpand::inline internal {

// The pixels of an image that is not normalised.
inline constexpr double kStrainingSize = 255;

struct Wish {
  SampleStyle style;
  Feeds settings;  // For some inputs.
  enum class Sizes {
    kOfStyle,
    kAsBefore,  // Those of the first sample that was taken.
    kNew,       // It is wished for their sake, and there is no sample if an earlier one had them.
  } sizes = Sizes::kOfStyle;
};

struct SoughtSample {
  Sample sample;
  Attempt reference;
  bool extreme = false;  // Its values are such that the model may break down.
};

// Other values for those inputs of a sample that bear them.
enum class Variation { kWideIntegers, kIndicesFromEnd, kStrainingFloats, kSpecialFloats };

class SampleSource {
 public:
  // All samples have `sizes` and `given`. It borrows the model, its facts and the inference.
  SampleSource(const Model& model, const ValueFacts& facts, const ExpanderInfer& infer, DimSizes sizes, Feeds given,
               Runner run)
      : model_(model),
        facts_(facts),
        infer_(infer),
        sizes_(std::move(sizes)),
        given_(std::move(given)),
        run_(std::move(run)) {}

  // The model may have refused it, after all that was tried.
  std::optional<SoughtSample> Seek(const Wish& wish);
  // Nullopt if that changes nothing, or the model refuses the result.
  std::optional<SoughtSample> Vary(const Sample& sample, Variation variation);
  // Each value that matters for each input of one element that is compared with a constant, or decides a branch.
  std::vector<Feeds> Settings() const;

 private:
  using Change = std::function<std::optional<double>(const GraphValue& input, ValueId id, double element)>;

  std::vector<SampleStyle> StylesFor(const Wish& wish) const;
  // Returns whether the model takes the sample, once it is changed.
  bool TryChanged(SoughtSample& sought, const Change& change) const;

  const Model& model_;
  const ValueFacts& facts_;
  const ExpanderInfer& infer_;
  DimSizes sizes_;
  Feeds given_;
  Runner run_;
  Random random_{0};
  std::optional<DimSizes> taken_sizes_;  // The first that the model took.
  std::optional<ValueKind> taken_values_;
  std::set<std::map<std::string, Ints>> taken_shapes_;
};

}  // namespace opexpand::inline internal
