// Reads whole numbers of at least 0 from text: sizes, offsets and ranks.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace opexpand::inline internal {

// Nullopt unless the text is all digits, and T holds them.
template <class T = int64_t>
std::optional<T> ParseCount(std::string_view text) {
  T count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || text.starts_with('-')) return std::nullopt;
  return count;
}

// "1,3,224", or nothing for an empty list.
template <class T = int64_t>
std::optional<std::vector<T>> ParseCounts(std::string_view text) {
  std::vector<T> counts;
  for (size_t begin = 0; !text.empty() && begin <= text.size();) {
    const size_t end = std::min(text.find(',', begin), text.size());
    const std::optional<T> count = ParseCount<T>(text.substr(begin, end - begin));
    if (!count) return std::nullopt;
    counts.push_back(*count);
    begin = end + 1;
  }
  return counts;
}

// "MIN:MAX", or "SIZE" for both.
inline std::optional<std::pair<int64_t, int64_t>> ParseRange(std::string_view text) {
  const size_t colon = text.find(':');
  const std::optional<int64_t> min = ParseCount(text.substr(0, colon));
  const std::optional<int64_t> max = colon == std::string_view::npos ? min : ParseCount(text.substr(colon + 1));
  if (!min || !max) return std::nullopt;
  return std::pair(*min, *max);
}

}  // namespace opexpand::inline internal
