// Sets a backend exams on drafts of a rewrite and on their parts, and remembers how each form did alone.
#pragma once

#include "opexpand/backends/parts.h"
#include "opexpand/passes/rewrite.h"

namespace opexpand::inline internal {

// Told what is going on. Either may be unset.
struct SearchObserver {
  std::function<void(std::string_view activity, size_t done, size_t total)> progress;
  std::function<void(const std::string& line)> trace;
};

class Examiner {
 public:
  // It borrows all its arguments.
  // `seconds_left` is the time for questions on parts; once it has run out, their grades are not known.
  Examiner(Backend& backend, const Samples& samples, const OpRegistry& ops, const SearchObserver& observer,
           std::function<double()> seconds_left)
      : backend_(backend), samples_(samples), ops_(ops), observer_(observer), seconds_left_(std::move(seconds_left)) {}

  Grade Whole(const Model& model);
  // Asks about the whole anew, for the files that the backend builds. Throws unless there are some, and they are right.
  std::vector<CompiledFile> Compiled(const Model& model);
  // Nullopt if its values can't be computed, or there is no time.
  std::optional<Grade> Part(Parts& parts, const Nodes& nodes);
  // How it is wrong on larger values than it meets in the model; empty if it is not.
  std::string StrainOf(Parts& parts, const Nodes& nodes);
  // Asks about those of the nodes' forms that it has not seen alone.
  void AskAlone(Parts& parts, const Nodes& nodes);
  // How the node's form did alone; null if that is not known.
  const Grade* Alone(const Graph& graph, NodeId node) const;
  void Record(const Graph& graph, NodeId node, Grade grade);
  void Forget(const Graph& graph, NodeId node);
  // The newest of the opsets up to this one in which it takes the plainest of models. Throws if there is none.
  int NewestOpset(int at_most);

  // The nodes whose forms are still to be asked about, one for each.
  Nodes Unseen(const Parts& parts, const Nodes& nodes) const;
  bool MovesData(const CpuNode& node) const;
  // The ops of those nodes that opexpand knows, and the target lacks.
  Strings Unlisted(const std::vector<CpuNode>& nodes, const Target& target) const;
  void Trace(const std::string& line) const;

 private:
  std::vector<std::optional<Grade>> Set(std::vector<std::optional<Exam>> exams, Extent extent, std::string_view subject,
                                        std::optional<double> seconds = std::nullopt);
  std::optional<Grade> SetInTime(const std::function<std::optional<Exam>()>& exam, const std::string& subject);

  Backend& backend_;
  const Samples& samples_;
  const OpRegistry& ops_;
  const SearchObserver& observer_;
  std::function<double()> seconds_left_;
  std::map<std::string, Grade> alone_;  // By form.
};

std::string FormOf(const Graph& graph, NodeId node);
// "it is rejected: ...".
std::string ToString(const Grade& grade);

}  // namespace opexpand::inline internal
