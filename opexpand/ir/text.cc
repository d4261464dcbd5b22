#include "opexpand/ir/text.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include <fmt/format.h>

namespace opexpand {
namespace {

// Levenshtein distance, ignoring case.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const bool differs = std::tolower(letter) != std::tolower(static_cast<unsigned char>(b[j]));
      diagonal = std::exchange(row[j + 1], std::min({row[j] + 1, row[j + 1] + 1, diagonal + differs}));
    }
  }
  return row.back();
}

}  // namespace

std::string FormatErased(fmt::string_view pattern, fmt::format_args args) { return fmt::vformat(pattern, args); }

std::string DidYouMean(std::string_view name, const std::vector<std::string>& candidates) {
  const auto distance = [name](const std::string& candidate) { return EditDistance(name, candidate); };
  const auto nearest = std::ranges::min_element(candidates, {}, distance);
  if (nearest == candidates.end() || distance(*nearest) > std::max<size_t>(2, name.size() / 2)) return "";
  return Format("; did you mean '{}'?", *nearest);
}

}  // namespace opexpand
