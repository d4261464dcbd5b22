#include "opexpand/ir/abstract.h"

#include <algorithm>

#include "opexpand/ir/text.h"

namespace opexpand {

Abstract Abstract::Of(Tensor tensor) {
  Abstract abstract{.dtype = tensor.dtype(), .shape = Shape::OfSizes(tensor.sizes())};
  if (abstract.CanCarryElements()) {
    const Ints values = tensor.ToInts();
    abstract.elements.emplace(values.begin(), values.end());
  }
  abstract.constant = std::move(tensor);
  return abstract;
}

bool Abstract::CanCarryElements() const {
  return (kIndexTypes.contains(dtype) || dtype == DType::kBool) && shape.is_static() &&
         shape.element_count().max() <= kMaxElements;
}

std::optional<Ints> Abstract::ints() const {
  if (constant && !IsFloat(dtype) && IsCompute(dtype)) return constant.ToInts();
  if (!elements || !std::ranges::all_of(*elements, &Dim::is_static)) return std::nullopt;
  Ints values(elements->size());
  std::ranges::transform(*elements, values.begin(), &Dim::min);
  return values;
}

std::string ToString(const Abstract& abstract) {
  return abstract.other_type ? "non-tensor" : Format("{}{}", abstract.dtype, abstract.shape);
}

}  // namespace opexpand
