// Decides which nodes keep their float type when a model is converted to a narrower one.
#pragma once

#include "opexpand/precision/evidence.h"
#include "opexpand/precision/plan.h"

namespace opexpand::inline internal {

PrecisionPlan PlanPrecision(const Evidence& evidence, const TypeMap& types);

}  // namespace opexpand::inline internal
