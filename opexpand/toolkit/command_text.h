// Words requests as arguments for a shell. Names stay text there, whatever they hold.
#pragma once

#include <string>

#include "opexpand/toolkit/toolkit.h"

namespace opexpand::inline internal {

// The options that may unblock a rewrite.
struct Cure {
  ModelPreparation preparation;
  std::optional<int> opset;
  bool allow_approximate = false;
  bool split = false;
  std::optional<int> cache;
};

// "--dim batch=1 --to boxes".
std::string OptionsText(const Cure& cure);
// The options with the sizes that the cure adds to those given.
std::string GuessesText(const ModelPreparation& given, const Cure& cure);
std::string KeepText(const std::string& op);
std::string CommandText(const Toolkit& toolkit, const std::string& model, const CheckRequest& request,
                        const Cure& cure);

}  // namespace opexpand::inline internal
