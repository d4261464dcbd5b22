// What inference functions share: reading operands that hold sizes or axes, and moving their elements about.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "opexpand/infer/cpp_infer.h"

namespace opexpand::inline internal {

// What is known of each element of an integer or bool tensor; nullopt unless it is a constant or of a small fixed size.
std::optional<Dims> ElementsOf(const Abstract& value);
// The elements of an input that lists sizes or axes. Throws if its rank is above 1.
std::optional<Dims> ListInput(const Call& call, size_t index);
// The same, if all of them are fixed.
std::optional<Ints> FixedListInput(const Call& call, size_t index);
// Throws unless the input may have exactly one element.
Dim ScalarInput(const Call& call, size_t index);

// An element that is used as a size. Throws if it is negative.
Dim AsSize(const Dim& element, std::string_view what);
// A dim that is both. Throws if none can be.
Dim SameDim(const Dim& a, const Dim& b, std::string_view what);
// Throws if the input's rank is known to be lower.
void RequireRank(const Call& call, size_t index, int64_t least);
// Throws unless the string attribute is one of the choices.
void RequireOneOf(const Operation& op, std::string_view attribute, std::initializer_list<std::string_view> choices);

// Makes the shape that a loop carries cover `wider`, and tells whether it had to. A dim that changes becomes wholly
// unknown, so that a fixpoint ends.
bool Loosen(Shape& carried, const Shape& wider);

// Whether a tensor of this shape is small enough to carry its elements.
bool IsSmall(const Shape& shape);
// The elements at offset + index . strides, for each index of a small shape in row-major order.
Dims StridedElements(const Dims& elements, const Ints& sizes, const Ints& strides, int64_t offset = 0);
// The value's elements, broadcast to a small shape.
std::optional<Dims> BroadcastElements(const Abstract& value, const Shape& shape);

// Integer arithmetic on elements of type `dtype`, which may wrap.
Dim AddElements(const Dim& a, const Dim& b, DType dtype);
Dim MultiplyElements(const Dim& a, const Dim& b, DType dtype);
Dim CastElement(const Dim& element, DType dtype);

// Of an op that has OpTrait::kReduces.
Shape ReducedShape(const Call& call);
// For an op of one result whose traits tell its shape, and whose signature its dtype. Nullopt for any other.
std::optional<Abstract> InferByTraits(const Call& call);

void RegisterControlFlowInference(CppInfer& infer);
void RegisterElementwiseInference(CppInfer& infer);
void RegisterIndexingInference(CppInfer& infer);
void RegisterMovementInference(CppInfer& infer);
void RegisterReductionInference(CppInfer& infer);

// Registers a function for ops that have one output and no subgraph.
void RegisterSimple(CppInfer& infer, std::initializer_list<std::string_view> ops,
                    const std::function<Abstract(const Call& call)>& function);

}  // namespace opexpand::inline internal
