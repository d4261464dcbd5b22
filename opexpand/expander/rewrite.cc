#include "opexpand/expander/rewrite.h"

#include <algorithm>
#include <tuple>

#include "opexpand/expander/clean_up.h"
#include "opexpand/expander/fit.h"
#include "opexpand/expander/quantized_units.h"
#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

// A patch does not know what else uses its inputs, so what it left may still fold in the whole graph.
bool HasConstantNode(const Graph& graph) {
  const auto constant = [&](ValueId input) { return input == kNoValue || graph.value(input).abstract.constant; };
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return node.origin && node.op.name() != "DequantizeLinear" && std::ranges::all_of(node.inputs, constant);
  });
}

struct Result {
  Lowered lowered;
  std::vector<Fusion> fusions;
};

Result RewriteAt(int opset, const Graph& source, Target target, const Context& context, LowerOptions options) {
  bool fitted = false;
  options.legality = [&](const Call& call) {
    std::optional<std::string> why = fitted ? target.WhyIllegal(call) : target.WhyIllegalBeforeFitting(call);
    return why || !context.spelling ? why : context.spelling(call, opset);
  };
  Result result;
  const bool quantized = IsQuantized(source);
  if (quantized || MayFuse(source, context)) {
    Lowered folded =
        Lower(source, context,
              {.legality = [](const Call&) { return std::nullopt; }, .implicit_casts = options.implicit_casts});
    if (quantized) {
      target = target.ForQuantized(folded.graph);
      folded.graph = PreferSignedBytes(std::move(folded.graph), context.ops, options.legality);
    }
    if (context.patterns != nullptr)
      folded.graph = Fuse(std::move(folded.graph), context, options.legality, result.fusions);
    result.lowered = Lower(folded.graph, context, options);
    result.lowered.decisions.insert(result.lowered.decisions.begin(), folded.decisions.begin(), folded.decisions.end());
  } else {
    result.lowered = Lower(source, context, options);
  }

  Graph& graph = result.lowered.graph;
  std::vector<Decision>& decisions = result.lowered.decisions;
  const std::optional<Graph> mended = FitGraph(graph, target.demands(), context, decisions);
  fitted = true;
  if (mended) {
    // What was blocked is met again.
    std::erase_if(decisions, [](const Decision& each) { return each.outcome == Decision::Outcome::kBlocked; });
    Lowered again = Lower(*mended, context, options);
    graph = std::move(again.graph);
    decisions.insert(decisions.end(), again.decisions.begin(), again.decisions.end());
  }
  graph = CleanUp(std::move(graph), options.legality);
  if (result.lowered.complete() && HasConstantNode(graph))
    graph = Lower(graph, context, {.legality = options.legality}).graph;
  if (quantized) graph = RestoreUnits(std::move(graph), context, options.legality);
  return result;
}

size_t BlockedCount(const Lowered& lowered) {
  return std::ranges::count(lowered.decisions, Decision::Outcome::kBlocked, &Decision::outcome);
}

// Dynamic inputs block nearly every node on such a target, and their list would hide the one cause.
void RequireFixedInputs(const Graph& graph, const Target& target) {
  Strings fixes;
  for (const std::string& name : DimNames(graph)) fixes.push_back(Format("--dim {}=SIZE", name));
  const auto is_nameless = [](const Dim& dim) { return !dim.is_static() && dim.symbol().empty(); };
  for (const GraphInput& input : graph.inputs) {
    const auto& [name, shape] = std::tie(graph.value(input.value).name, graph.value(input.value).abstract.shape);
    if (!shape.has_rank() || std::ranges::any_of(shape.dims(), is_nameless))
      fixes.push_back(Format("--shape {}=SIZES", name));
  }
  if (!fixes.empty()) ThrowUnsupported("target {} needs fixed shapes; give {}", target.name(), Join(fixes, " "));
}

}  // namespace

Rewritten Rewrite(const Model& model, const Target& target, const Context& context, const RewriteOptions& options) {
  const int ceiling = target.opset_ceiling();
  int opset = options.opset.value_or(std::clamp(model.opset, kOldestOpset, ceiling));
  if (opset < kOldestOpset || opset > ceiling) {
    ThrowInvalid("opset {} is outside what target {} can be written in, {} to {}", opset, target.name(), kOldestOpset,
                 ceiling);
  }
  Strings warnings;
  Result result = RewriteAt(opset, model.graph, target, context, options.lowering);
  Lowered& lowered = result.lowered;
  if (!lowered.complete() && !options.opset && opset < ceiling) {
    Result retried = RewriteAt(ceiling, model.graph, target, context, options.lowering);
    if (BlockedCount(retried.lowered) < BlockedCount(lowered)) {
      warnings.push_back(
          Format("the opset rises from {} to {}, since some nodes can't be lowered otherwise", opset, ceiling));
      result = std::move(retried);
      opset = ceiling;
    }
  }
  if (!options.partial && !lowered.complete() && target.demands().static_shapes)
    RequireFixedInputs(model.graph, target);
  if (!options.partial) lowered.RequireComplete();
  for (std::string& warning : QuantizationWarnings(lowered.graph, lowered.decisions))
    warnings.push_back(std::move(warning));
  Model rewritten{std::move(lowered.graph), opset, model.other_opsets, model.ir_version, model.bounds, model.extras};
  return {std::move(rewritten), std::move(lowered.decisions), std::move(warnings), std::move(result.fusions)};
}

}  // namespace opexpand
