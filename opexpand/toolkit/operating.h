// The part of a model's preparation that --then, --batch and --pixels ask for.
#pragma once

#include "opexpand/toolkit/preparation.h"

namespace opexpand::inline internal {

// Throws on an option that needs another.
bool AsksForSurgery(const SurgeryRequest& request);

// Fixes dims, freezes inputs and cuts, as a preparation without surgery asks.
using Preparer = std::function<PreparedModel(const Model& model, const ModelPreparation& preparation)>;

// Each dim, shape and constant goes to the models that have it. Nothing is converted.
PreparedModel Operate(const Model& original, const ModelPreparation& preparation, const Preparer& prepare,
                      const Target& target, const Context& context);

// Of frames that the target can't take as bytes.
void AddSurgeryWarnings(const PreparedModel& prepared, Strings& warnings);

// Throws if one of the files is the appended model, or holds its weights.
void ProtectAppended(const PreparedModel& prepared, const Strings& files, const Toolkit& toolkit);

// Adds what no later check can tell: whether the surgery itself is right. `path` is the original's.
void VerifySurgery(const PreparedModel& prepared, const std::string& path, const VerifyOptions& options,
                   const Toolkit& toolkit, Verification& verification);

}  // namespace opexpand::inline internal
