// What the programs that time a model share.
#pragma once

#include <chrono>
#include <cstdio>

#include "opexpand/ir/attribute.h"

namespace opexpand {

using Clock = std::chrono::steady_clock;

inline double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Returns the exit code.
inline int RunMain(void (*body)(const Strings& arguments), int argc, char** argv) try {
  body({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

}  // namespace opexpand
