// Cuts parts out of a rewritten model, each with the values that it meets in the whole.
#pragma once

#include <map>
#include <set>

#include "opexpand/analysis/sources.h"
#include "opexpand/backends/exam.h"
#include "opexpand/backends/samples.h"

namespace opexpand::inline internal {

// Of the main graph, in its order.
using Nodes = std::vector<NodeId>;

class Parts {
 public:
  // It borrows all its arguments.
  Parts(const Model& model, const Samples& samples, const Backend& backend, const Runtimes& runtimes);

  const Graph& graph() const { return model_.graph; }
  // Those that compute on the model's inputs. The others come along with them.
  const Nodes& all() const { return all_; }

  // Backends take few types as inputs, and know weights and quantised units by the nodes around them. So a part reaches
  // back to floats or to the model's own inputs, and has those nodes too.
  Nodes WithCompanions(const Nodes& nodes) const;
  // The node, and those of `within` that it depends on.
  Nodes Cone(NodeId node, const Nodes& within) const;

  enum class Names { kKept, kNeutral };
  // Each with its companions. Nullopt for one whose values can't be computed. With neutral names, equal parts of any
  // two models are the same question.
  std::vector<std::optional<Exam>> ExamsOf(const std::vector<Nodes>& parts, Names names);
  // On the first sample, with floats several times as large as those that the part meets there.
  std::optional<Exam> StrainedExamOf(const Nodes& part);

 private:
  struct Cut {
    Model model;
    ValueIds inputs;  // Of the whole.
  };

  Cut CutOut(const Nodes& nodes, Names names) const;
  ValueIds ResultsOf(const Nodes& nodes) const;
  void Compute(const std::set<ValueId>& values);
  std::optional<Exam> ExamOf(Cut cut) const;

  const Model& model_;
  const Samples& samples_;
  const Backend& backend_;
  const Runtimes& runtimes_;
  Nodes all_;
  GraphFacts<Sources> sources_;
  std::vector<std::vector<NodeId>> readers_;  // By value.
  std::vector<Feeds> known_;                  // By sample, and by the keys of ProbedGraph.
  std::set<ValueId> sought_;
};

}  // namespace opexpand::inline internal
