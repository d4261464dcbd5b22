// The one exception type that opexpand throws, and how it gains context as it rises.
#pragma once

#include <exception>
#include <string>
#include <utility>

#include "opexpand/ir/text.h"

namespace opexpand {

// The values are the command line's exit codes.
enum class ErrorKind {
  kUnsupported = 1,  // A valid model that can't be lowered, run or written.
  kInvalid = 2,      // Bad usage or invalid input.
};

class Error : public std::exception {
 public:
  Error(ErrorKind kind, std::string message) : kind_(kind), message_(std::move(message)) {}

  ErrorKind kind() const { return kind_; }
  const char* what() const noexcept override { return message_.c_str(); }
  void AddContext(const std::string& context) { message_ = context + ": " + message_; }

 private:
  ErrorKind kind_;
  std::string message_;
};

#ifdef FMT_HEADER_ONLY
[[noreturn]] inline void Throw(ErrorKind kind, fmt::string_view pattern, fmt::format_args args) {
  throw Error(kind, FormatErased(pattern, args));
}
#else
[[noreturn]] void Throw(ErrorKind kind, fmt::string_view pattern, fmt::format_args args);
#endif

template <class... Args>
[[noreturn]] void ThrowInvalid(fmt::format_string<Args...> pattern, Args&&... args) {
  Throw(ErrorKind::kInvalid, TextOfPattern(pattern), fmt::make_format_args(args...));
}

template <class... Args>
[[noreturn]] void ThrowUnsupported(fmt::format_string<Args...> pattern, Args&&... args) {
  Throw(ErrorKind::kUnsupported, TextOfPattern(pattern), fmt::make_format_args(args...));
}

// Returns body(). If that throws an Error, describe() goes in front of its message.
template <class Describe, class Body>
decltype(auto) WithContext(const Describe& describe, const Body& body) {
  try {
    return body();
  } catch (Error& error) {
    error.AddContext(describe());
    throw;
  }
}

}  // namespace opexpand
