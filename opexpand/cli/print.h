// What the commands print with: lines, messages and progress.
#pragma once

#include <string>
#include <string_view>

#include "opexpand/ir/text.h"

namespace opexpand::cli {

// To standard output. Here and below, control characters, which a name may have and a terminal would obey, are escaped.
void PrintLine(std::string_view line);

template <class... Args>
void Print(fmt::format_string<Args...> pattern, Args&&... args) {
  PrintLine(Format(pattern, std::forward<Args>(args)...));
}

// Throws if what was printed can't be written.
void Flush();
// For what follows the writing of files. That can't be undone, so the command must not fail here.
void PrintIfPossible(std::string_view line);

// To standard error.
void Warn(std::string_view message);
void PrintError(std::string_view message);
void Trace(std::string_view line);

// On a terminal, shows what is going on, and how far it has got if there is a total. What is printed next erases it.
void ShowProgress(std::string_view activity, size_t done = 0, size_t total = 0);

}  // namespace opexpand::cli
