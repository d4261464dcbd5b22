// Reads the commands' requests from the keywords of a call. python/opexpand/_options.py has them all, with their
// defaults.
#pragma once

#include "opexpand/python/conversion.h"
#include "opexpand/toolkit/requests.h"

namespace opexpand::python {

NamedBounds DimsOf(const Object& dims);
ComparisonRequest ComparisonOf(const Object& options);
// Its observer calls into Python.
CheckRequest CheckRequestOf(const Object& options);

}  // namespace opexpand::python
