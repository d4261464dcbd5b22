#include "opexpand/toolkit/wording.h"

#include <algorithm>

#include "opexpand/ir/text.h"
#include "opexpand/measure/nearness.h"

namespace opexpand::inline internal {

std::string TableText(const Table& rows, std::string_view layout) {
  std::vector<size_t> widths(layout.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  Strings lines;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += "  " + (layout[i] == 'r' ? padding + row[i] : row[i] + padding);
    }
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return Join(lines, "\n");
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

std::string Word(Decision::Outcome outcome) {
  switch (outcome) {
    case Decision::Outcome::kFolded: return "folded";
    case Decision::Outcome::kExpanded: return "expanded";
    case Decision::Outcome::kBlocked: break;
  }
  return "blocked";
}

std::string Decibels(double snr) {
  return snr >= kMostDecibels ? "exact" : snr <= -kMostDecibels ? "lost" : Format("{:.1f} dB", snr);
}

std::string AccuracyTable(const std::vector<OutputAccuracy>& outputs) {
  Table rows = {{"output", "signal to noise", "cosine", "agreement"}};
  for (const auto& [name, snr, cosine, agreement] : outputs) {
    rows.push_back({name, Decibels(snr), Format("{:.5f}", cosine), Format("{:.1f}%", 100 * agreement)});
  }
  return TableText(rows, "lrrr");
}

}  // namespace opexpand::inline internal
