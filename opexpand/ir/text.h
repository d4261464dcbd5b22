// Formatting of messages. Any type with a ToString() in its namespace can be an argument.
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

// The installed package sets this. A program then formats with whichever fmt it has, from version 9 on, and no type of
// fmt's passes between it and the library.
#ifdef FMT_HEADER_ONLY
#include <fmt/format.h>
#else
#include <fmt/base.h>
#endif

namespace opexpand {

template <class T>
concept Printable =
    (std::is_class_v<T> || std::is_enum_v<T>) && !std::convertible_to<T, std::string_view> && requires(const T& value) {
      { ToString(value) } -> std::same_as<std::string>;
    };

#ifdef FMT_HEADER_ONLY
inline std::string FormatErased(fmt::string_view pattern, fmt::format_args args) { return fmt::vformat(pattern, args); }
#else
// Out of line, so that no header needs the heavy <fmt/format.h>.
std::string FormatErased(fmt::string_view pattern, fmt::format_args args);
#endif

template <class Pattern>
fmt::string_view TextOfPattern(const Pattern& pattern) {
#if FMT_VERSION >= 100000
  return pattern.get();
#else
  return pattern;
#endif
}

template <class... Args>
std::string Format(fmt::format_string<Args...> pattern, Args&&... args) {
  return FormatErased(TextOfPattern(pattern), fmt::make_format_args(args...));
}

template <class Range>
std::string Join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    text += Format("{}{}", first ? std::string_view() : separator, item);
    first = false;
  }
  return text;
}

// "; did you mean 'Gelu'?" for the candidate nearest to a misspelt name, or nothing if none is near.
std::string DidYouMean(std::string_view name, const std::vector<std::string>& candidates);

}  // namespace opexpand

template <opexpand::Printable T>
struct fmt::formatter<T> {
  constexpr auto parse(format_parse_context& context) { return context.begin(); }
  auto format(const T& value, format_context& context) const {
    return fmt::format_to(context.out(), "{}", ToString(value));
  }
};
