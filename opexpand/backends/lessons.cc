#include "opexpand/backends/lessons.h"

#include <algorithm>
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
  const auto add_list = [&](const char* key, Strings items) {
    std::ranges::transform(items, items.begin(), Quoted);
    if (!items.empty()) lines.push_back(Format("{} = [{}]", key, Join(items)));
  };
  add_list("prefer", lessons.preferred_rules);
  add_list("ops", {lessons.kept_ops.begin(), lessons.kept_ops.end()});
  return lines;
}

}  // namespace

std::string Lessons::Toml() const {
  std::string text;
  for (const std::string& line : Settings(*this)) text += line + "\n";
  for (const auto& [form, ruling] : forms) {
    text += Format("\n[[form]]\nnode = {}\n{}reason = {}\n", Quoted(form),
                   ruling.last_resort ? "last_resort = true\n" : "", Quoted(ruling.reason));
  }
  return text;
}

std::string Lessons::TargetFile(const std::string& base, const std::string& backend) const {
  return Format("format = 1\ndescription = {}\nextends = {}\n{}", Quoted("Learnt from " + backend), Quoted(base),
                Toml());
}

Strings Lessons::Lines() const {
  Strings lines = Settings(*this);
  for (const auto& [form, ruling] : forms) lines.push_back(Format("{}: {}", form, ruling.reason));
  return lines;
}

}  // namespace opexpand::inline internal
