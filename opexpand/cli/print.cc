#include "opexpand/cli/print.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include <unistd.h>

namespace opexpand::cli {
namespace {

std::string Escaped(std::string_view text) {
  std::string escaped;
  for (const unsigned char letter : text) {
    if ((letter < ' ' && letter != '\n' && letter != '\t') || letter == 0x7f) {
      escaped += Format("\\x{:02x}", letter);
    } else {
      escaped += static_cast<char>(letter);
    }
  }
  return escaped;
}

// Replaces the terminal's line of progress, if that changes it.
void SetStatus(const std::string& status) {
  static const bool on_terminal = isatty(STDERR_FILENO) != 0;
  static std::string shown;
  if (on_terminal && std::exchange(shown, status) != status) fmt::print(stderr, "\r\033[K{}", status);
}

void Complain(std::string_view kind, std::string_view message) {
  SetStatus("");
  std::fflush(stdout);
  Trace(Format("{}: {}", kind, message));
}

}  // namespace

void PrintLine(std::string_view line) {
  SetStatus("");
  fmt::print("{}\n", Escaped(line));
}

void Trace(std::string_view line) { std::fputs((Escaped(line) + "\n").c_str(), stderr); }

void Warn(std::string_view message) { Complain("warning", message); }

void PrintError(std::string_view message) { Complain("error", message); }

void ShowProgress(std::string_view activity, size_t done, size_t total) {
  SetStatus(total == 0 ? Format("{}...", activity) : Format("{}... {}%", activity, 100 * done / total));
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

std::string Bytes(int64_t bytes) {
  if (bytes < 1'000'000) return Format("{:.1f} kB", bytes / 1e3);
  return bytes < 1'000'000'000 ? Format("{:.1f} MB", bytes / 1e6) : Format("{:.2f} GB", bytes / 1e9);
}

std::string Duration(double seconds) {
  if (seconds < 1e-3) return Format("{:.1f} us", seconds * 1e6);
  return seconds < 1 ? Format("{:.2f} ms", seconds * 1e3) : Format("{:.2f} s", seconds);
}

}  // namespace opexpand::cli
