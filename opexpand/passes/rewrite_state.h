// What the passes of a rewrite work on, for one output opset.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "opexpand/expander/rewriter.h"
#include "opexpand/passes/rewrite.h"

namespace opexpand::inline internal {

class RewriteState {
 public:
  // What counts as legal. It only grows stricter.
  enum class Strictness { kAnything, kBeforeFitting, kFinal };

  RewriteState(const Graph& source, int output_opset, Target backend, const Context& services,
               const RewriteOptions& settings);

  const Graph& graph() const { return graph_ ? *graph_ : source_; }
  // Only Lower() can take the source, which is not inferred.
  bool inferred() const { return graph_.has_value(); }
  // Why the target or the opset refuses a node.
  Legality LegalityAt(Strictness level) const;
  size_t blocked_count() const;

  // Infers the graph, folds it, and expands what is illegal at the present strictness.
  void Lower();
  // On the graph and its subgraphs. Returns whether it changed any.
  bool Apply(const GraphPass& pass) { return RewriteThroughout(graph_.value(), context, pass); }
  void SetGraph(Graph graph) { graph_ = std::move(graph); }
  Graph TakeGraph() { return std::move(graph_.value()); }

  // For a pass that meets a demand on the whole graph: whether any node needs it. Those of the source get a decision.
  bool NeedsFitting(std::string_view rule, const std::string& why,
                    const std::function<bool(const Graph& owner, const Node& node)>& needs_it);

  const int opset;
  Target target;
  const Context& context;
  const RewriteOptions& options;
  const bool quantized;
  Strictness strictness = Strictness::kAnything;
  bool fitted = false;
  std::vector<Decision> decisions;
  std::vector<Fusion> fusions;

 private:
  const Graph& source_;
  std::optional<Graph> graph_;
};

}  // namespace opexpand::inline internal
