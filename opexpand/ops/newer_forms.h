// Tells the forms of ONNX's ops that came after the opset that a rule or a kernel was written for.
#pragma once

#include <optional>
#include <string>

#include "opexpand/ir/operation.h"

namespace opexpand::inline internal {

// Whether that value of a string attribute came after the op's version `since`.
bool IsNewerChoice(std::string_view op, std::string_view attribute, std::string_view value, int since);

// What the call has that the op's version `since` can't express, though its signature is the same: "reduction 'mean'".
// Empty if there is nothing.
std::string NewerValue(const Call& call, int since);

// Why code that was written for the op as of that opset might misread the call; nullopt if it can't.
std::optional<std::string> WhyNewerThan(const Call& call, int opset);

}  // namespace opexpand::inline internal
