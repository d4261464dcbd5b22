// How the size of a node's results follows from that of its operands.
#pragma once

#include <optional>

#include "opexpand/ir/interval.h"
#include "opexpand/ir/operation.h"

namespace opexpand::inline internal {

// Whether its results are elements of its operands, or decisions on them.
bool HandsOn(const Operation& op);

bool IsSquare(const Call& call);

// As OpTraits::degree; also for what moves data, and for a power with a constant exponent.
std::optional<double> DegreeOf(const Call& call);

// How many elements, or products, make one element of the result of a reduction, a running sum or a product.
Interval TermsOf(const Call& call);

// Whether it sums many products, or reads large weights. Such a node is where the time goes.
bool IsHeavy(const Call& call);

}  // namespace opexpand::inline internal
