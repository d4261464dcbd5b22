#include "opexpand/expander/match.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "opexpand/expander/same_meaning.h"
#include "opexpand/ir/text.h"

namespace opexpand::inline internal {
namespace {

constexpr size_t kMaxProductNodes = 8;

std::optional<double> NumberOf(const Graph& graph, ValueId value) {
  const Tensor& constant = graph.value(value).abstract.constant;
  if (!constant || !IsCompute(constant.dtype()) || constant.element_count() != 1) return std::nullopt;
  return constant.DoubleAt(0);
}

// coefficient * factor^±1 * ..., however it was grouped.
struct Product {
  struct Factor {
    ValueId value;
    bool inverse;
  };

  double coefficient = 1;
  std::vector<Factor> factors;
  std::vector<NodeId> nodes;

  // Looks through the root, and through the products that only it uses.
  void Absorb(const Graph& graph, const std::vector<int>& uses, ValueId value, bool inverse = false) {
    if (const std::optional<double> number = NumberOf(graph, value)) {
      coefficient = inverse ? coefficient / *number : coefficient * *number;
      return;
    }
    const NodeId producer = graph.value(value).producer;
    const bool open = producer != kNoNode && IsProductOp(graph.node(producer).op) && nodes.size() < kMaxProductNodes &&
                      (nodes.empty() || uses[value] == 1);
    const Node* node = open ? &graph.node(producer) : nullptr;
    const std::optional<double> power =
        open && node->op.name() == "Pow" ? NumberOf(graph, node->inputs[1]) : std::nullopt;
    if (!open || (node->op.name() == "Pow" && power != 2 && power != 3)) return factors.push_back({value, inverse});
    nodes.push_back(producer);
    if (power) {
      factors.insert(factors.end(), static_cast<size_t>(*power), {node->inputs[0], inverse});
    } else if (node->op.name() == "Reciprocal") {
      Absorb(graph, uses, node->inputs[0], !inverse);
    } else {
      Absorb(graph, uses, node->inputs[0], inverse);
      Absorb(graph, uses, node->inputs[1], inverse != (node->op.name() == "Div"));
    }
  }
};

// Backtracks: each step is handed the rest of the search, and undoes its own choice if that fails.
class Matcher {
 public:
  using Rest = std::function<bool()>;

  Matcher(const Graph& pattern, const Graph& graph, const std::vector<int>& uses, Miss* miss)
      : miss_(miss),
        pattern_(pattern),
        pattern_uses_(pattern.UseCounts()),
        graph_(graph),
        uses_(uses),
        bound_(pattern.values().size(), kNoValue) {}

  std::optional<Match> At(ValueId root) {
    Match match;
    const auto finish = [&] {
      match = {.nodes = covered_};
      for (const GraphInput& input : pattern_.inputs) match.variables.push_back(bound_[input.value]);
      std::ranges::sort(match.nodes);
      match.nodes.erase(std::ranges::unique(match.nodes).begin(), match.nodes.end());
      return IsClosed(match, root) || Missed([] { return "another node reads a value inside it"; });
    };
    return MatchValue(pattern_.outputs[0].value, root, finish) ? std::optional(match) : std::nullopt;
  }

 private:
  // Returns false. The reason counts if no attempt has covered more nodes, or as many and more variables.
  template <class Why>
  bool Missed(const Why& why) {
    const std::pair progress(covered_.size(), variables_met_);
    if (miss_ != nullptr && (miss_->why.empty() || progress > std::pair(miss_->nodes, variables_at_miss_))) {
      *miss_ = {covered_.size(), why()};
      variables_at_miss_ = variables_met_;
    }
    return false;
  }

  std::string NameOf(ValueId found) const { return Format("'{}'", graph_.value(found).name); }

  bool MatchValue(ValueId sought, ValueId found, const Rest& rest) {
    if (sought == kNoValue || found == kNoValue) {
      return sought == found ? rest() : Missed([&] {
        return sought == kNoValue ? NameOf(found) + " is one input too many" : "an input is absent";
      });
    }
    const GraphValue& wanted = pattern_.value(sought);
    if (wanted.abstract.constant) {
      const Tensor& given = graph_.value(found).abstract.constant;
      return SameConstant(wanted.abstract.constant, given) ? rest() : Missed([&] {
        return Format("{} is {}, not {}", NameOf(found), given ? ToString(given) : "no constant",
                      wanted.abstract.constant);
      });
    }
    if (wanted.producer == kNoNode) return Bind(sought, found, rest);
    if (graph_.value(found).producer == kNoNode) {
      return Missed([&] {
        return Format("{} is not the result of a {}", NameOf(found), pattern_.node(wanted.producer).op.name());
      });
    }
    if (IsProductOp(pattern_.node(wanted.producer).op) && IsFloat(graph_.value(found).abstract.dtype)) {
      Product left;
      Product right;
      left.Absorb(pattern_, pattern_uses_, sought);
      right.Absorb(graph_, uses_, found);
      const bool alike = !left.nodes.empty() && left.factors.size() == right.factors.size() && !right.nodes.empty() &&
                         Near(right.coefficient, left.coefficient, graph_.value(found).abstract.dtype);
      if (alike && Cover(right.nodes, [&] { return MatchFactors(left, right, 0, rest); })) return true;
      if (!alike && !right.nodes.empty() && left.factors.size() == right.factors.size()) {
        Missed([&] {
          return Format("{} has the constant factor {:g}, not {:g}", NameOf(found), right.coefficient,
                        left.coefficient);
        });
      }
    }
    // Node by node, a variable can also stand for a constant factor.
    return MatchNode(sought, found, rest);
  }

  bool MatchNode(ValueId sought, ValueId found, const Rest& rest) {
    const Node& left = pattern_.node(pattern_.value(sought).producer);
    const Node& right = graph_.node(graph_.value(found).producer);
    const auto position = [](const Node& node, ValueId value) {
      return std::ranges::find(node.outputs, value) - node.outputs.begin();
    };
    if (left.op.name() != right.op.name() || position(left, sought) != position(right, found)) {
      return Missed([&] { return Format("{} is not a {}", graph_.Describe(right), left.op.name()); });
    }
    return Cover({graph_.value(found).producer}, [&] {
      const Call call = graph_.CallOf(right);
      if (const std::optional<std::string> other = OtherAttribute(left.op, call)) {
        return Missed([&] { return Format("{} has {}", graph_.Describe(right), *other); });
      }
      ValueIds wanted = left.inputs;
      ValueIds given = right.inputs;
      wanted.resize(std::max(wanted.size(), given.size()), kNoValue);
      given.resize(wanted.size(), kNoValue);
      for (size_t i = 0; i < wanted.size(); ++i) {
        if (wanted[i] != kNoValue && NamesSameAxes(pattern_.value(wanted[i]).abstract, call, i)) {
          wanted[i] = given[i] = kNoValue;
        }
      }
      if (MatchInputs(wanted, given, 0, rest)) return true;
      return left.op.Is(OpTrait::kCommutative) && wanted.size() == 2 &&
             MatchInputs(wanted, {given[1], given[0]}, 0, rest);
    });
  }

  bool MatchInputs(const ValueIds& sought, const ValueIds& found, size_t next, const Rest& rest) {
    if (next == sought.size()) return rest();
    return MatchValue(sought[next], found[next], [&] { return MatchInputs(sought, found, next + 1, rest); });
  }

  bool MatchFactors(const Product& sought, Product& found, size_t next, const Rest& rest) {
    if (next == sought.factors.size()) return rest();
    for (size_t i = next; i < found.factors.size(); ++i) {
      std::swap(found.factors[next], found.factors[i]);
      const auto others = [&] { return MatchFactors(sought, found, next + 1, rest); };
      if (sought.factors[next].inverse == found.factors[next].inverse &&
          MatchValue(sought.factors[next].value, found.factors[next].value, others)) {
        return true;
      }
      std::swap(found.factors[next], found.factors[i]);
    }
    return false;
  }

  bool Bind(ValueId variable, ValueId found, const Rest& after) {
    const auto rest = [&] {
      ++variables_met_;
      const bool matches = after();
      --variables_met_;
      return matches;
    };
    if (const ValueId bound = bound_[variable]; bound != kNoValue) {
      const Tensor& constant = graph_.value(found).abstract.constant;
      const bool is_same = bound == found || (constant && constant == graph_.value(bound).abstract.constant);
      return is_same
                 ? rest()
                 : Missed([&] { return Format("one variable would be both {} and {}", NameOf(bound), NameOf(found)); });
    }
    bound_[variable] = found;
    if (rest()) return true;
    bound_[variable] = kNoValue;
    return false;
  }

  bool Cover(const std::vector<NodeId>& nodes, const Rest& rest) {
    if (std::ranges::any_of(nodes, [&](NodeId id) { return graph_.node(id).origin != nullptr; })) {
      return Missed([] { return "a rule or a pattern has emitted one of its nodes"; });
    }
    covered_.insert(covered_.end(), nodes.begin(), nodes.end());
    if (rest()) return true;
    covered_.resize(covered_.size() - nodes.size());
    return false;
  }

  static bool SameConstant(const Tensor& sought, const Tensor& found) {
    if (!found || !IsCompute(found.dtype()) || found.element_count() != sought.element_count()) return false;
    if (sought.element_count() != 1 && sought.sizes() != found.sizes()) return false;
    return std::ranges::equal(found.ToDoubles(), sought.ToDoubles(),
                              [&](double a, double b) { return Near(a, b, found.dtype()); });
  }

  // Whether the root is all that the rest of the graph needs from the covered nodes.
  bool IsClosed(const Match& match, ValueId root) const {
    std::map<ValueId, int> inner_uses;
    for (const NodeId id : match.nodes) {
      for (const ValueId operand : graph_.node(id).Operands()) ++inner_uses[operand];
    }
    for (const NodeId id : match.nodes) {
      for (const ValueId output : graph_.node(id).outputs) {
        if (output == kNoValue || output == root) continue;
        if (inner_uses[output] != uses_[output] || std::ranges::count(match.variables, output) > 0) return false;
      }
    }
    return true;
  }

  Miss* miss_;  // Null if nobody asks why.
  int variables_met_ = 0;
  int variables_at_miss_ = 0;
  const Graph& pattern_;
  std::vector<int> pattern_uses_;
  const Graph& graph_;
  const std::vector<int>& uses_;
  ValueIds bound_;
  std::vector<NodeId> covered_;
};

}  // namespace

bool IsProductOp(const Operation& op) {
  return op.name() == "Mul" || op.name() == "Div" || op.name() == "Reciprocal" || op.name() == "Pow";
}

std::optional<Match> MatchAt(const Graph& pattern, const Graph& graph, const std::vector<int>& uses, ValueId root,
                             Miss* miss) {
  const Operation& sought = pattern.nodes().back().op;
  const Operation& found = graph.node(graph.value(root).producer).op;
  if (!found.signature().unknown_part.empty()) return std::nullopt;
  if (sought.name() != found.name() && !(IsProductOp(sought) && IsProductOp(found))) return std::nullopt;
  return Matcher(pattern, graph, uses, miss).At(root);
}

}  // namespace opexpand::inline internal
