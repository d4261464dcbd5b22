#include "opexpand/measure/stated_values.h"

#include <algorithm>
#include <sstream>

#include <nlohmann/json.hpp>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

using Json = nlohmann::json;

// JSON has no words for NaN and the infinities, so they go through it as strings.
std::string QuoteNonFinite(std::string json) {
  for (const std::string_view word : {"NaN", "Infinity"}) {
    for (size_t at = json.find(word); at != std::string::npos; at = json.find(word, at + word.size() + 2)) {
      json.insert(at + word.size(), "\"");
      json.insert(at > 0 && json[at - 1] == '-' ? at - 1 : at, "\"");
    }
  }
  return json;
}

Tensor FromElements(const std::vector<Json>& elements, DType dtype, Ints sizes) {
  if (IsFloat(dtype)) {
    std::vector<double> values;
    values.reserve(elements.size());
    for (const Json& item : elements) {
      if (item.is_boolean()) {
        values.push_back(item.get<bool>() ? 1 : 0);
        continue;
      }
      constexpr double kInfinity = std::numeric_limits<double>::infinity();
      values.push_back(item == "NaN"         ? std::numeric_limits<double>::quiet_NaN()
                       : item == "Infinity"  ? kInfinity
                       : item == "-Infinity" ? -kInfinity
                                             : item.get<double>());
    }
    return Tensor::FromDoubles(dtype, std::move(sizes), values);
  }
  Ints values;
  for (const Json& item : elements) values.push_back(item.is_boolean() ? item.get<bool>() : item.get<int64_t>());
  return Tensor::FromInts(dtype, std::move(sizes), values);
}

}  // namespace

std::map<std::string, std::string> StatedValues(std::string_view text) {
  std::map<std::string, std::string> values;
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string hash;
    std::string name;
    std::string equals;
    std::string json;
    if (words >> hash >> name >> equals && hash == "#" && equals == "=" && std::getline(words, json)) {
      values[name] = json;
    }
  }
  return values;
}

Tensor TensorFromJson(std::string json, DType dtype) try {
  const auto check_rank = [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    return Shape::OfRank(depth).has_rank();  // Throws above the limit.
  };
  std::vector<Json> level(1, Json::parse(QuoteNonFinite(std::move(json)), check_rank));
  if (level[0].is_object()) return FromElements(std::vector<Json>(1, level[0].at("fill")), dtype, level[0].at("shape"));
  Ints sizes;
  while (!level.empty() && level[0].is_array()) {
    sizes.push_back(std::ssize(level[0]));
    std::vector<Json> next;
    for (const Json& list : level) {
      if (!list.is_array() || std::ssize(list) != sizes.back()) ThrowInvalid("its lists differ in length");
      next.insert(next.end(), list.begin(), list.end());
    }
    level = std::move(next);
  }
  return FromElements(level, dtype, std::move(sizes));
} catch (const Json::exception& error) {
  ThrowInvalid("{}", error.what());
}

}  // namespace opexpand::inline internal
