#include "opexpand/cli/print.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <utility>

#include <unistd.h>

#include "opexpand/ir/error.h"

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

void Flush() {
  if (std::fflush(stdout) != 0) ThrowUnsupported("can't write to standard output");
}

void PrintIfPossible(std::string_view line) {
  std::signal(SIGPIPE, SIG_IGN);
  const std::string text = Escaped(line) + "\n";
  [[maybe_unused]] const ssize_t written = write(STDOUT_FILENO, text.data(), text.size());
}

void Trace(std::string_view line) { std::fputs((Escaped(line) + "\n").c_str(), stderr); }

void Warn(std::string_view message) { Complain("warning", message); }

void PrintError(std::string_view message) { Complain("error", message); }

void ShowProgress(std::string_view activity, size_t done, size_t total) {
  SetStatus(total == 0 ? Format("{}...", activity) : Format("{}... {}%", activity, 100 * done / total));
}

}  // namespace opexpand::cli
