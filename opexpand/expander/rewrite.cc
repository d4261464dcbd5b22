#include "opexpand/expander/rewrite.h"

#include <algorithm>
#include <iterator>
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

// Dynamic inputs block nearly every node on such a target, and their list would hide the one cause.
void RequireFixedInputs(const Graph& graph, const Target& target) {
  Strings fixes;
  for (const std::string& name : DimNames(graph)) fixes.push_back(Format("--dim {}=SIZE", name));
  const auto is_nameless = [](const Dim& dim) { return !dim.is_static() && dim.symbol().empty(); };
  for (const GraphInput& input : graph.inputs) {
    const auto& [name, shape] = std::tie(graph.value(input.value).name, graph.value(input.value).abstract.shape);
    if (!shape.has_rank() || std::ranges::any_of(shape.dims(), is_nameless)) {
      fixes.push_back(Format("--shape {}=SIZES", name));
    }
  }
  if (!fixes.empty()) ThrowUnsupported("target {} needs fixed shapes; give {}", target.name(), Join(fixes, " "));
}

// The passes, for one output opset.
class Attempt {
 public:
  Attempt(const Graph& source, int opset, Target target, const Context& context, LowerOptions options)
      : opset_(opset), target_(std::move(target)), context_(context), options_(std::move(options)) {
    const bool quantized = IsQuantized(source);
    if (quantized || MayFuse(source, context)) {
      FoldAndFuse(source, quantized);
      LowerBy(BeforeFitting(), lowered_.graph);
    } else {
      LowerBy(BeforeFitting(), source);
    }
    Fit();
    Graph& graph = lowered_.graph;
    graph = CleanUp(std::move(graph), Final());
    if (lowered_.complete() && HasConstantNode(graph)) graph = Lower(graph, context, {.legality = Final()}).graph;
    if (quantized) graph = RestoreUnits(std::move(graph), context, Final());
  }

  size_t blocked_count() const {
    return std::ranges::count(lowered_.decisions, Decision::Outcome::kBlocked, &Decision::outcome);
  }

  Rewritten Finish(const Model& source, bool partial) && {
    if (!partial && !lowered_.complete() && target_.demands().static_shapes) RequireFixedInputs(source.graph, target_);
    if (!partial) lowered_.RequireComplete();
    Strings warnings = QuantizationWarnings(lowered_.graph, lowered_.decisions);
    Model model{std::move(lowered_.graph), opset_,        source.other_opsets,
                source.ir_version,         source.bounds, source.extras};
    return {std::move(model), std::move(lowered_.decisions), std::move(warnings), std::move(fusions_)};
  }

 private:
  std::optional<std::string> OrUnspellable(const std::optional<std::string>& why, const Call& call) const {
    return why || !context_.spelling ? why : context_.spelling(call, opset_);
  }
  Legality BeforeFitting() const {
    return [this](const Call& call) { return OrUnspellable(target_.WhyIllegalBeforeFitting(call), call); };
  }
  Legality Final() const {
    return [this](const Call& call) { return OrUnspellable(target_.WhyIllegal(call), call); };
  }

  void LowerBy(Legality legality, const Graph& graph) {
    options_.legality = std::move(legality);
    Lowered next = Lower(graph, context_, options_);
    lowered_.graph = std::move(next.graph);
    std::ranges::move(next.decisions, std::back_inserter(lowered_.decisions));
  }

  void FoldAndFuse(const Graph& source, bool quantized) {
    LowerBy([](const Call&) { return std::nullopt; }, source);
    Graph& graph = lowered_.graph;
    if (quantized) {
      target_ = target_.ForQuantized(graph);
      graph = PreferSignedBytes(std::move(graph), context_.ops, BeforeFitting());
    }
    if (context_.patterns != nullptr) graph = Fuse(std::move(graph), context_, BeforeFitting(), fusions_);
  }

  void Fit() {
    const std::optional<Graph> mended = FitGraph(lowered_.graph, target_.demands(), context_, lowered_.decisions);
    if (!mended) return;
    // What was blocked is met again.
    std::erase_if(lowered_.decisions, [](const Decision& each) { return each.outcome == Decision::Outcome::kBlocked; });
    LowerBy(Final(), *mended);
  }

  int opset_;
  Target target_;
  const Context& context_;
  LowerOptions options_;
  Lowered lowered_;
  std::vector<Fusion> fusions_;
};

}  // namespace

Rewritten Rewrite(const Model& model, const Target& target, const Context& context, const RewriteOptions& options) {
  const int ceiling = target.opset_ceiling();
  const int opset = options.opset.value_or(std::clamp(model.opset, kOldestOpset, ceiling));
  if (opset < kOldestOpset || opset > ceiling) {
    ThrowInvalid("opset {} is outside what target {} can be written in, {} to {}", opset, target.name(), kOldestOpset,
                 ceiling);
  }
  Attempt first(model.graph, opset, target, context, options.lowering);
  if (first.blocked_count() > 0 && !options.opset && opset < ceiling) {
    Attempt second(model.graph, ceiling, target, context, options.lowering);
    if (second.blocked_count() < first.blocked_count()) {
      Rewritten result = std::move(second).Finish(model, options.partial);
      result.warnings.push_back(
          Format("the opset rises from {} to {}, since some nodes can't be lowered otherwise", opset, ceiling));
      return result;
    }
  }
  return std::move(first).Finish(model, options.partial);
}

}  // namespace opexpand
