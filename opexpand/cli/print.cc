#include "opexpand/cli/print.h"

#include <algorithm>
#include <cstdio>

namespace opexpand::cli {

void PrintLine(std::string_view line) { fmt::print("{}\n", line); }

void Warn(std::string_view message) {
  std::fflush(stdout);
  fmt::print(stderr, "warning: {}\n", message);
}

void PrintTable(const Table& rows, std::string_view layout) {
  std::vector<size_t> widths(layout.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += "  " + (layout[i] == 'r' ? padding + row[i] : row[i] + padding);
    }
    PrintLine(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string Count(int64_t count, std::string_view noun) {
  return Format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string Duration(double seconds) {
  if (seconds < 1e-3) return Format("{:.1f} us", seconds * 1e6);
  return seconds < 1 ? Format("{:.2f} ms", seconds * 1e3) : Format("{:.2f} s", seconds);
}

}  // namespace opexpand::cli
