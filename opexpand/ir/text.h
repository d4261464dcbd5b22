// Formatting of messages. Any type with a ToString() in its namespace can be an argument.
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <fmt/base.h>

namespace opexpand {

template <class T>
concept Printable =
    (std::is_class_v<T> || std::is_enum_v<T>) && !std::convertible_to<T, std::string_view> && requires(const T& value) {
      { ToString(value) } -> std::same_as<std::string>;
    };

// Out of line, so that no header needs the heavy <fmt/format.h>.
std::string FormatErased(fmt::string_view pattern, fmt::format_args args);

template <class... Args>
std::string Format(fmt::format_string<Args...> pattern, Args&&... args) {
  return FormatErased(pattern.get(), fmt::make_format_args(args...));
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
