#include "opexpand/decoders/fixed_shapes.h"

#include <algorithm>
#include <map>

#include "opexpand/decoders/step.h"
#include "opexpand/emitter/simplify.h"
#include "opexpand/expander/apply_rule.h"
#include "opexpand/ir/interruption.h"
#include "opexpand/ir/readers.h"

namespace opexpand::decoders {
namespace {

using enum OpTrait;

// The emitter keeps no names, so they are put back when it has finished.
struct Naming {
  Value value;
  std::string name;
  std::string node;
};

struct Workshop {
  const Context& context;
  const StepSizes& sizes;
  Emitter& e;
  InferWithGaps& infer;
  Counts counts;
  std::vector<Naming> names;
  Strings expanding;  // The ops whose rules are being followed.
};

// For the source, or for the patch of a rule.
class ShapeFixer {
 public:
  ShapeFixer(const Graph& graph, std::vector<Fixed> inputs, Workshop& shop)
      : graph_(graph), shop_(shop), fixed_(graph.value_count()) {
    for (size_t index = 0; index < inputs.size(); ++index) fixed_[graph.inputs[index].value] = std::move(inputs[index]);
  }

  std::vector<Fixed> Run() && {
    for (const Node& node : graph_.nodes()) {
      InterruptionCheck::Poll();
      const auto describe = [&] { return shop_.expanding.empty() ? graph_.Describe(node) : node.op.name(); };
      std::vector<Fixed> results =
          WithContext(describe, [&] { return Fix(node, std::bind_front(&ShapeFixer::Find, this)); });
      for (size_t index = 0; index < node.outputs.size(); ++index) {
        const ValueId id = node.outputs[index];
        if (id == kNoValue) continue;
        if (shop_.expanding.empty()) shop_.names.push_back({results[index].value, graph_.value(id).name, node.name});
        fixed_[id] = std::move(results[index]);
      }
    }
    std::vector<Fixed> outputs;
    outputs.reserve(graph_.outputs.size());
    for (const GraphOutput& output : graph_.outputs) outputs.push_back(Find(output.value, {}));
    return outputs;
  }

 private:
  Fixed Find(ValueId id, std::optional<int64_t> cleared) {
    if (cleared) return WithoutUnfilledRows(id, *cleared);
    if (!fixed_[id].value.present()) {
      const Tensor& constant = graph_.value(id).abstract.constant;
      fixed_[id].value = shop_.e.Constant(constant);
      for (const int64_t size : constant.sizes()) fixed_[id].layout.push_back({{.rest = size}});
      if (shop_.expanding.empty()) shop_.names.push_back({fixed_[id].value, graph_.value(id).name});
    }
    return fixed_[id];
  }

  // They are cleared before the cache is repeated for each head, where it is smallest.
  Fixed WithoutUnfilledRows(ValueId id, int64_t axis) {
    const auto row_axes = [](const Layout& layout) {
      Ints axes = AxisRange(0, std::ssize(layout));
      std::erase_if(axes, [&](int64_t each) { return std::ranges::count(layout[each], 1, &Extent::past) == 0; });
      return axes;
    };
    Fixed fixed = Find(id, {});
    const Extent extent = Sole(fixed.layout[axis]);
    if (extent.past == 0) return fixed;
    const Node* node = ProducerOf(graph_, id);
    const bool moves =
        node != nullptr && (node->op.Is(kOnlyReshapes) || node->op.Is(kOnlyExpands) || node->op.Is(kPermutesAxes));
    if (moves && row_axes(fixed.layout).size() == 1) {
      const Layout before = Find(node->inputs[0], {}).layout;
      if (const Ints axes = row_axes(before); axes.size() == 1 && before[axes[0]].size() == 1) {
        const Fixed source = WithoutUnfilledRows(node->inputs[0], axes[0]);
        return Fix(*node, [&](ValueId each, auto) { return each == node->inputs[0] ? source : Find(each, {}); })[0];
      }
    }
    const Extent rows = {1, 0, shop_.sizes.Room(extent) - shop_.sizes.length};
    return {shop_.counts.Masked(fixed.value, axis, rows, 0), fixed.layout, true};
  }

  std::vector<Fixed> Fix(const Node& node, const Step::Lookup& lookup) {
    Step step(shop_.e, shop_.infer, shop_.sizes, shop_.counts, graph_, node, lookup);
    const int64_t uses = shop_.counts.uses();
    Treatment results = Treat(step);
    const bool reads_counts = results && shop_.counts.uses() > uses;
    if (!results) results = Expand(step);
    for (Fixed& result : *results) {
      if (!result.value.present()) continue;
      result.reads_counts |= reads_counts || step.reads_counts();
      if (result.value.shape() != Shape::OfSizes(shop_.sizes.Room(result.layout))) {
        Decline("its result would have the shape {}, not [{}]", result.value.shape(),
                Join(shop_.sizes.Room(result.layout), ","));
      }
    }
    return *std::move(results);
  }

  static Treatment Treat(Step& step) {
    if (const Value numbers = Numbers(step); numbers.present()) return std::vector{step.Giving(numbers)};
    if (const std::optional<size_t> passed = PassedInput(step.call);
        passed && step.LayoutOf(*passed) == step.ResultLayout()) {
      return std::vector{step.Read(step.node.inputs[*passed])};
    }
    if (step.op.Is(kJoins) && HasEmptyPart(step)) return FixMovement(step);
    if (IsFixedAlready(step)) return step.Repeated(step.Inputs());
    for (const auto treat : {FixMovement, FixIndexing, FixArithmetic}) {
      if (Treatment results = treat(step)) return results;
    }
    return std::nullopt;
  }

  // Integers whose formulas inference knows. So a sum in which the real tokens cancel does not depend on them.
  static Value Numbers(Step& step) {
    if (step.node.outputs.size() != 1 || !step.call.HasOutput(0) || step.op.effect() != Effect::kPure) return {};
    const Abstract& result = step.call.Output(0);
    if (const Tensor contents = KnownContents(result)) return step.e.Constant(contents);
    if (!result.elements || !std::ranges::all_of(*result.elements, [&](const Dim& element) {
          return step.sizes.AsNumber(element).has_value();
        })) {
      return {};
    }
    Values numbers;
    for (const Dim& element : *result.elements) numbers.push_back(step.counts.Number(*step.sizes.AsNumber(element)));
    const Value all = numbers.size() == 1 ? numbers[0] : step.e.List(numbers);
    return step.e.Cast(step.e.Reshape(all, result.shape.sizes()), result.dtype);
  }

  static bool HasEmptyPart(const Step& step) {
    return std::ranges::any_of(step.call.inputs,
                               [](const Abstract* part) { return part->shape.element_count().Is(0); });
  }

  static bool IsFixedAlready(const Step& step) {
    const auto is_fixed = [](const Abstract* value) { return value == nullptr || value->shape.is_static(); };
    const auto is_constant = [&](size_t index) {
      return !step.call.Has(index) || step.call.Input(index).constant || step.call.Input(index).ints();
    };
    return std::ranges::all_of(step.call.inputs, is_fixed) && std::ranges::all_of(step.call.captures, is_fixed) &&
           std::ranges::all_of(step.call.outputs, is_fixed) &&
           std::ranges::all_of(step.op.traits().shape_inputs, is_constant);
  }

  // By the first of the op's rules whose nodes can all be fixed.
  std::vector<Fixed> Expand(Step& step) {
    constexpr size_t kDeepest = 6;
    std::string failure;
    const bool may_expand =
        shop_.expanding.size() < kDeepest && std::ranges::count(shop_.expanding, step.op.name()) == 0;
    if (step.op.HasSubgraphs()) Decline("it is control flow over rows or tokens");
    for (const Rule* rule : shop_.context.rules.RulesFor(step.op.name())) {
      if (!may_expand || rule->keeps_op || rule->only_if_preferred || !rule->approximation.empty()) continue;
      const size_t depth = shop_.expanding.size();
      try {
        shop_.expanding.push_back(step.op.name());
        std::vector<Fixed> results = Follow(*rule, step);
        shop_.expanding.pop_back();
        return results;
      } catch (const Error& error) {
        shop_.expanding.resize(depth);
        if (failure.empty()) failure = Format("in its rule '{}', {}", rule->name, error.what());
      }
    }
    Decline("{}", failure.empty() ? "nothing tells how it treats an axis that counts rows or tokens" : failure);
  }

  // If the rule needs neither of the two numbers, the op treats each token alone, and so it stays as it is.
  std::vector<Fixed> Follow(const Rule& rule, Step& step) {
    std::vector<bool> wanted;
    for (const ValueId output : step.node.outputs) wanted.push_back(output != kNoValue);
    const Graph patch = BuildPatch(rule, step.call, wanted, shop_.context.ops, shop_.context.infer);
    std::vector<Fixed> operands;
    bool stays = true;
    for (const ValueId operand : step.node.Operands()) {
      Fixed& fixed = operands.emplace_back(step.Read(operand));
      fixed.reads_counts = false;
      for (const AxisLayout& axis : fixed.layout) stays &= std::ranges::count(axis, 1, &Extent::past) == 0;
      const std::optional<Dims>& numbers = graph_.value(operand).abstract.elements;
      stays &= !numbers || std::ranges::all_of(
                               *numbers, [](const Dim& each) { return each.is_static() || each.formula().empty(); });
    }
    std::vector<Fixed> given = ShapeFixer(patch, std::move(operands), shop_).Run();
    stays &= std::ranges::none_of(given, &Fixed::reads_counts);
    const Values same = stays ? step.Again(step.Inputs()) : Values();
    std::vector<Fixed> results(wanted.size());
    for (size_t index = 0, next = 0; index < wanted.size(); ++index) {
      if (!wanted[index]) continue;
      results[index] = std::move(given[next++]);
      if (stays) results[index].value = same[index];
    }
    return results;
  }

  const Graph& graph_;
  Workshop& shop_;
  std::vector<Fixed> fixed_;
};

Fixed DeclareInput(Emitter& e, const GraphValue& input, const Port& port, const StepSizes& sizes) {
  Fixed fixed = {.cache = port.role == Role::kCache ? port.name : ""};
  for (const Dim& dim : input.abstract.shape.dims()) fixed.layout.push_back({sizes.AsSize(dim).value()});
  Ints room = sizes.Room(fixed.layout);
  if (port.role == Role::kMask) room[1] = sizes.length + sizes.chunk;
  fixed.value = e.Input(input.name, {input.abstract.dtype, Shape::OfSizes(room)});
  return fixed;
}

// What the host gets for an output of the source.
Value AsOutput(const Fixed& fixed, const std::string& name, const Interface& interface, const StepSizes& sizes) {
  const auto port = std::ranges::find(interface.ports, name, &Port::output);
  if (port == interface.ports.end() || port->role != Role::kCache) return fixed.value;
  const Dim rows = sizes.DimOf(fixed.layout.at(port->axis));
  if (fixed.cache.empty() && ProvablyEqual(rows, sizes.tokens()) && sizes.is_first) return fixed.value;
  if (fixed.cache != port->name || !fixed.new_rows.present() || !ProvablyEqual(rows, sizes.past() + sizes.tokens())) {
    ThrowUnsupported("output '{}' is not its input '{}' with a row for each token after it", name, port->name);
  }
  return fixed.new_rows;
}

// A node that has no name of the source's is named after one that reads it.
void NameNodes(Graph& graph, const std::vector<Naming>& names, size_t first_output) {
  std::vector<bool> is_input(graph.value_count());
  for (const GraphInput& input : graph.inputs) is_input[input.value] = true;
  Strings owners(graph.node_count());
  for (size_t index = 0; index < names.size(); ++index) {
    const ValueId id = graph.outputs[first_output + index].value;
    GraphValue& value = graph.value(id);
    if (is_input[id] || !value.name.empty()) continue;
    value.name = names[index].name;
    if (value.producer == kNoNode || !owners[value.producer].empty()) continue;
    graph.node(value.producer).name = names[index].node;
    owners[value.producer] = names[index].node.empty() ? value.name : names[index].node;
  }
  std::map<std::string, int> counts;
  for (NodeId id = graph.node_count() - 1; id >= 0; --id) {
    for (const ValueId operand : graph.node(id).Operands()) {
      const NodeId producer = graph.value(operand).producer;
      if (producer == kNoNode || !owners[producer].empty() || owners[id].empty()) continue;
      Node& node = graph.node(producer);
      owners[producer] = owners[id];
      const std::string stem = Format("{}/fixed-cache/{}", owners[id], node.op.signature().type());
      node.name = Format("{}_{}", stem, counts[stem]++);
      if (graph.value(operand).name.empty()) graph.value(operand).name = node.name;
    }
  }
}

}  // namespace

Graph FixShapes(const Graph& source, const Interface& interface, const StepSizes& sizes, const Context& context) {
  InferWithGaps infer(context.infer);
  Emitter e(context.ops, infer);
  std::vector<Fixed> inputs;
  Value mask;
  for (const GraphInput& input : source.inputs) {
    const Port& port = *interface.Find(source.value(input.value).name);
    Fixed& fixed = inputs.emplace_back(DeclareInput(e, source.value(input.value), port, sizes));
    if (port.role == Role::kMask) mask = fixed.value;
    if (port.role == Role::kMask && sizes.is_first) {
      fixed.value = e.Slice(mask, 1, sizes.length);
    }
  }
  if (!mask.present()) {
    mask =
        e.Input(interface.Find(Role::kMask)->name, {DType::kInt64, Dims{interface.batch, sizes.length + sizes.chunk}});
  }
  const Value cache_length = e.Input(interface.Find(Role::kCacheLength)->name, {DType::kInt64, Dims{1}});
  Workshop shop = {context, sizes, e, infer, Counts(sizes, cache_length, mask)};
  const std::vector<Fixed> outputs = ShapeFixer(source, std::move(inputs), shop).Run();

  Values values;
  Strings names;
  for (size_t index = 0; index < outputs.size(); ++index) {
    names.push_back(source.outputs[index].name);
    values.push_back(AsOutput(outputs[index], names.back(), interface, sizes));
  }
  // Only an output can take a value out of the emitter.
  // The name of a cache's output passes to its new rows.
  for (Naming& naming : shop.names) {
    const auto port = std::ranges::find(interface.ports, naming.name, &Port::output);
    if (!naming.name.empty() && port != interface.ports.end() && port->role == Role::kCache) naming.name += "/rows";
    values.push_back(naming.value);
  }
  Graph graph = e.Finish(values, names);
  InferWithGaps::OpenGaps(graph);
  NameNodes(graph, shop.names, outputs.size());
  graph.outputs.resize(outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index) graph.outputs[index].extras = source.outputs[index].extras;
  graph.name = source.name;
  graph.extras = source.extras;
  return graph;
}

}  // namespace opexpand::decoders
