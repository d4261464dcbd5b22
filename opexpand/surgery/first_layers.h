// The nodes that first compute on an image, and what they can take over of its normalisation.
#pragma once

#include <optional>
#include <vector>

#include "opexpand/surgery/pixels.h"

namespace opexpand::inline internal {

class FirstLayers {
 public:
  // It borrows the graph, whose input has a known rank.
  FirstLayers(Graph& graph, ValueId input, const ExpanderInfer& infer);

  struct Channels {
    int64_t axis;  // Of the input.
    int64_t count;
  };
  // As a convolution reads them, if one does.
  std::optional<Channels> channels() const;

  // Returns the steps that are left, which are all of them unless only convolutions read the image.
  PixelSteps FoldIntoWeights(PixelSteps steps);

  // The frame's bytes are codes of this scale and zero point, both scalars.
  struct Grid {
    Tensor scale;
    Tensor zero_point;
  };
  // Where the model only quantises the image, and each byte would get its own value back as its code.
  std::optional<Grid> FoldIntoCodes(const PixelSteps& steps);

 private:
  struct Layer {
    NodeId node;
    Ints axes;  // For each axis of its data, that of the input.
  };

  void Follow(ValueId value, const Ints& axes, const std::vector<std::vector<NodeId>>& readers);
  // No tensor unless that input of the layer is a constant.
  Tensor ConstantOf(const Layer& layer, size_t index) const;
  bool TakesFactors(const Layer& layer, const PixelSteps& steps) const;
  void Refit(const Layer& layer, const PixelSteps& steps, bool with_mean);
  void RenamePassed();

  Graph& graph_;
  std::vector<Layer> layers_;
  ValueIds passed_;  // The image on its way to the layers.
  bool has_other_readers_ = false;
};

}  // namespace opexpand::inline internal
