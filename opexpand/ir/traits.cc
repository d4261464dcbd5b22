#include "opexpand/ir/traits.h"

#include <utility>

namespace opexpand {

void OpTraits::Add(std::initializer_list<OpTrait> traits) {
  using enum OpTrait;
  static constexpr std::pair<OpTrait, OpTrait> kImplications[] = {
      {kBroadcasts, kElementwise},
      {kCasts, kElementwise},
      {kCasts, kTypeIsMeaning},
      {kIdentity, kMovesData},
      {kOnlyReshapes, kMovesData},
      {kOnlyRepeats, kMovesData},
      {kOnlyExpands, kOnlyRepeats},
      {kReinterpretsBits, kTypeIsMeaning},
      {kQuantizes, kRoundsToGrid},
      {kRoundsToGrid, kDiscontinuous},
      {kRoundsToWhole, kDiscontinuous},
      {kPermutesAxes, kMovesData},
      {kSlices, kMovesData},
      {kGathers, kMovesData},
      {kJoins, kMovesData},
      {kJoins, kAlongAxis},
      {kMultipliesMatrices, kAppliesWeights},
      {kConvolves, kAppliesWeights},
  };
  for (const OpTrait trait : traits) {
    bits_ |= uint64_t{1} << static_cast<int>(trait);
    for (const auto& [premise, consequence] : kImplications) {
      if (premise == trait) Add({consequence});
    }
  }
}

}  // namespace opexpand
