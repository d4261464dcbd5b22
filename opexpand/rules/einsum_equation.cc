#include "opexpand/rules/einsum_equation.h"

#include <algorithm>
#include <map>
#include <string>

#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

constexpr std::string_view kEllipsis = "...";

Ints Letters(std::string_view text) {
  for (const char c : text) {
    if ((c < 'a' || c > 'z') && (c < 'A' || c > 'Z')) ThrowInvalid("'{}' has more than letters and one ellipsis", text);
  }
  return {text.begin(), text.end()};
}

Ints Labels(std::string_view term, int64_t ellipsis_axes) {
  const size_t dots = term.find(kEllipsis);
  Ints labels = Letters(term.substr(0, dots));
  if (dots == std::string_view::npos) return labels;
  for (int64_t label = -ellipsis_axes; label < 0; ++label) labels.push_back(label);
  for (const int64_t label : Letters(term.substr(dots + kEllipsis.size()))) labels.push_back(label);
  return labels;
}

std::vector<Ints> InputLabels(std::string_view terms, const Ints& ranks) {
  const int64_t count = std::ranges::count(terms, ',') + 1;
  if (count != std::ssize(ranks)) ThrowInvalid("there are {} terms for {} inputs", count, ranks.size());
  std::vector<Ints> inputs;
  for (const int64_t rank : ranks) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    inputs.push_back(Labels(term, rank - std::ssize(Labels(term, 0))));
    if (std::ssize(inputs.back()) != rank) ThrowInvalid("'{}' does not fit an input of rank {}", term, rank);
  }
  return inputs;
}

EinsumEquation Parse(std::string_view text, const Ints& ranks) {
  const size_t arrow = text.find("->");
  EinsumEquation equation = {.inputs = InputLabels(text.substr(0, arrow), ranks)};
  std::map<int64_t, int> uses;
  for (const Ints& labels : equation.inputs) {
    for (const int64_t label : labels) ++uses[label];
  }
  if (arrow == std::string_view::npos) {
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) equation.output.push_back(label);
    }
    return equation;
  }
  equation.output = Labels(text.substr(arrow + 2), uses.empty() ? 0 : -uses.begin()->first);
  for (const int64_t label : equation.output) {
    if (uses.erase(label) == 0) {
      ThrowInvalid("the output's '{}' is in no input, or comes twice", static_cast<char>(label));
    }
  }
  return equation;
}

}  // namespace

EinsumEquation ParseEinsumEquation(std::string_view text, const Ints& ranks) {
  std::string compact(text);
  std::erase(compact, ' ');
  return WithContext([&] { return Format("equation '{}'", text); }, [&] { return Parse(compact, ranks); });
}

}  // namespace opexpand::inline internal
