#include "opexpand/backends/lessons.h"

#include <sstream>

#include "opexpand/ir/text.h"
#include "opexpand/target/toml_library.h"

namespace opexpand::inline internal {
namespace {

std::string Quoted(const std::string& text) {
  std::ostringstream stream;
  stream << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  return stream.str();
}

Strings Settings(const Lessons& lessons) {
  Strings lines(lessons.demands.begin(), lessons.demands.end());
  if (lessons.opset) lines.push_back(Format("opset = {}", *lessons.opset));
  Strings rules;
  for (const std::string& rule : lessons.preferred_rules) rules.push_back(Quoted(rule));
  if (!rules.empty()) lines.push_back(Format("prefer = [{}]", Join(rules)));
  return lines;
}

}  // namespace

std::string Lessons::Toml() const {
  std::string text;
  for (const std::string& line : Settings(*this)) text += line + "\n";
  for (const auto& [form, ruling] : forms) {
    text += Format("\n[[form]]\nnode = {}\n{}reason = {}\n", Quoted(form), ruling.last_resort ? "last_resort = true\n" : "", Quoted(ruling.reason));
  }
  return text;
}

std::string Lessons::TargetFile(const std::string& base, const std::string& backend) const {
  return Format("format = 1\ndescription = {}\nextends = {}\n{}", Quoted("Learnt from " + backend), Quoted(base), Toml());
}

Strings Lessons::Lines() const {
  Strings lines = Settings(*this);
  for (const auto& [form, ruling] : forms) lines.push_back(Format("{}: {}", form, ruling.reason));
  return lines;
}

}  // namespace opexpand::inline internal
