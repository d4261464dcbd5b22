// What the commands print with: lines, tables and numbers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "opexpand/ir/text.h"

namespace opexpand::cli {

// To standard output. Here and below, control characters, which a name may have and a terminal would obey, are escaped.
void PrintLine(std::string_view line);

template <class... Args>
void Print(fmt::format_string<Args...> pattern, Args&&... args) {
  PrintLine(Format(pattern, std::forward<Args>(args)...));
}

// To standard error.
void Warn(std::string_view message);
void PrintError(std::string_view message);
void Trace(std::string_view line);

// On a terminal, shows what is going on, and how far it has got if there is a total. What is printed next erases it.
void ShowProgress(std::string_view activity, size_t done = 0, size_t total = 0);

using Table = std::vector<std::vector<std::string>>;

// Aligns the columns. `layout` has an 'r' for each that is aligned right, and an 'l' for each other.
void PrintTable(const Table& rows, std::string_view layout);

// "1 node", "2 nodes".
std::string Count(int64_t count, std::string_view noun);
// "90.4 MB".
std::string Bytes(int64_t bytes);
// "812 us", "3.4 ms", "1.2 s".
std::string Duration(double seconds);

}  // namespace opexpand::cli
