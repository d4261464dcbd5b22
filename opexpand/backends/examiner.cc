#include "opexpand/backends/examiner.h"

#include <algorithm>
#include <set>

#include "opexpand/formats/model_file.h"
#include "opexpand/ops/queries.h"
#include "opexpand/target/form_text.h"

namespace opexpand::inline internal {

using Level = Grade::Level;

std::string FormOf(const Graph& graph, NodeId node) { return FormText(graph.CallOf(graph.node(node))); }

std::string ToString(const Grade& grade) {
  switch (grade.level) {
    case Level::kRight: return "it is right";
    case Level::kBlemished:
      return grade.strain.empty() ? "it falls back to the CPU" : "it is wrong on large values: " + grade.strain;
    case Level::kWrong: return "it gives wrong values: " + grade.fault;
    default: return "it is rejected: " + grade.fault;
  }
}

bool Examiner::MovesData(const CpuNode& node) const {
  const auto op = ops_.Find(node.op);
  return op && op->traits.contains(OpTrait::kMovesData);
}

Strings Examiner::Unlisted(const std::vector<CpuNode>& nodes, const Target& target) const {
  std::set<std::string> names;
  for (const CpuNode& node : nodes) {
    if (const auto op = ops_.Find(node.op); op && !IsTrivial(*op) && !target.Has(*op)) names.insert(node.op);
  }
  return {names.begin(), names.end()};
}

void Examiner::Trace(const std::string& line) const {
  if (observer_.trace) observer_.trace("backend: " + line);
}

std::vector<std::optional<Grade>> Examiner::Set(std::vector<std::optional<Exam>> exams, Extent extent,
                                                std::string_view subject, std::optional<double> seconds) {
  std::vector<size_t> places;
  std::vector<Question> questions;
  for (size_t i = 0; i < exams.size(); ++i) {
    if (!exams[i]) continue;
    places.push_back(i);
    questions.push_back(exams[i]->question);
  }
  size_t done = 0;
  const auto announce = [&] {
    if (!observer_.progress) return;
    observer_.progress(Format("Question {}, on {}", backend_.asked() + 1, subject), done++,
                       questions.size() > 1 ? questions.size() : 0);
  };
  announce();
  std::vector<std::optional<Grade>> grades(exams.size());
  backend_.Ask(questions, seconds, [&](size_t index, const Answer& answer) {
    grades[places[index]] = GradeOf(answer, exams[places[index]].value(), backend_, extent);
    announce();
  });
  return grades;
}

Grade Examiner::Whole(const Model& model) {
  const Grade grade = Set({Exam{{model, samples_.inputs}, samples_.expected, samples_.kinds, samples_.chances}},
                          Extent::kWhole, "the whole model")[0]
                          .value();
  Trace(Format("the whole model of {} nodes: {}", model.graph.node_count(), grade));
  return grade;
}

std::vector<CompiledFile> Examiner::Compiled(const Model& model) {
  const Exam exam = {{model, samples_.inputs, true}, samples_.expected, samples_.kinds, samples_.chances};
  if (observer_.progress) observer_.progress("Compiling", 0, 0);
  std::vector<CompiledFile> files;
  Grade grade;
  backend_.Ask({&exam.question, 1}, std::nullopt, [&](size_t, const Answer& answer) {
    grade = GradeOf(answer, exam, backend_, Extent::kWhole);
    files = answer.compiled;
  });
  if (grade.fails()) ThrowUnsupported("--save-compiled: as backend {} compiles the model, {}", backend_.name(), grade);
  if (files.empty()) ThrowInvalid("--save-compiled: backend {} builds no file of its own", backend_.name());
  return files;
}

std::optional<Grade> Examiner::SetInTime(const std::function<std::optional<Exam>()>& exam, const std::string& subject) {
  if (seconds_left_() <= 0) return std::nullopt;
  std::vector<std::optional<Exam>> exams = {exam()};
  std::optional<Grade> grade = Set(std::move(exams), Extent::kPart, subject, seconds_left_())[0];
  if (!grade || grade->is_late) return std::nullopt;
  Trace(Format("{}: {}", subject, *grade));
  return grade;
}

std::optional<Grade> Examiner::Part(Parts& parts, const Nodes& nodes) {
  return SetInTime([&] { return parts.ExamsOf({nodes}, Parts::Names::kKept)[0]; },
                   Format("a part of {} nodes", nodes.size()));
}

std::string Examiner::StrainOf(Parts& parts, const Nodes& nodes) {
  const std::string subject = Format("a part of {} nodes, with larger values", nodes.size());
  return SetInTime([&] { return parts.StrainedExamOf(nodes); }, subject).value_or(Grade()).strain;
}

Nodes Examiner::Unseen(const Parts& parts, const Nodes& nodes) const {
  std::set<std::string> forms;
  Nodes unseen;
  std::ranges::copy_if(nodes, std::back_inserter(unseen), [&](NodeId id) {
    const std::string form = FormOf(parts.graph(), id);
    return !IsTrivial(parts.graph().node(id).op.signature()) && !alone_.contains(form) && forms.insert(form).second;
  });
  return unseen;
}

const Grade* Examiner::Alone(const Graph& graph, NodeId node) const {
  const auto found = alone_.find(FormOf(graph, node));
  return found != alone_.end() ? &found->second : nullptr;
}

void Examiner::Record(const Graph& graph, NodeId node, Grade grade) {
  if (IsTrivial(graph.node(node).op.signature())) return;
  const std::string form = FormOf(graph, node);
  Trace(Format("{}: {}", form, grade));
  alone_[form] = std::move(grade);
}

void Examiner::Forget(const Graph& graph, NodeId node) { alone_.erase(FormOf(graph, node)); }

void Examiner::AskAlone(Parts& parts, const Nodes& nodes) {
  const Graph& graph = parts.graph();
  const Nodes unseen = seconds_left_() > 0 ? Unseen(parts, nodes) : Nodes();
  std::vector<Nodes> singles;
  for (const NodeId id : unseen) singles.push_back({id});
  std::vector<std::optional<Exam>> exams = parts.ExamsOf(singles, Parts::Names::kNeutral);
  const std::vector<std::optional<Grade>> grades =
      Set(std::move(exams), Extent::kNode, "single nodes", seconds_left_());
  for (size_t i = 0; i < unseen.size(); ++i) {
    const NodeId id = unseen[i];
    Grade grade = grades[i].value_or(Grade{Level::kRight});
    if (grade.is_late) continue;
    const Nodes companions = parts.WithCompanions({id});
    const auto companion_is = [&](Level level) {
      return std::ranges::any_of(companions, [&](NodeId other) {
        const Grade* known = Alone(graph, other);
        return other < id && known != nullptr && known->level >= level;
      });
    };
    // It is asked about again once the companion has been replaced.
    if (grade.fails() && companion_is(Level::kWrong)) continue;
    // A backend adds changes of layout around a node that stands alone.
    const auto is_its_doing = [&](const CpuNode& each) {
      return each.op == graph.node(id).op.signature().type() || (!companion_is(Level::kBlemished) && !MovesData(each));
    };
    if (grade.level == Level::kBlemished && grade.strain.empty() && std::ranges::none_of(grade.on_cpu, is_its_doing)) {
      grade.level = Level::kRight;
    }
    Record(graph, id, std::move(grade));
  }
}

int Examiner::NewestOpset(int at_most) {
  const Tensor x = Tensor::FromDoubles(DType::kFloat32, {1, 2, 2, 2}, {1, -2, 3, -4, 5, -6, 7, -8});
  const Tensor y = Tensor::FromDoubles(DType::kFloat32, x.sizes(), {1, 0, 3, 0, 5, 0, 7, 0});
  Model model = ParseModelText(
      R"(<ir_version: 6, opset_import: ["": 11]> g (float[1,2,2,2] x) => (float[1,2,2,2] y) { y = Relu (x) })", ops_);
  Grade grade;
  for (model.opset = at_most; model.opset >= kOldestOpset; --model.opset) {
    grade = Set({Exam{{model, {{{"x", x}}}}, {{y}}, {SampleKind::kOrdinary}}}, Extent::kNode, "the opset")[0].value();
    if (!grade.fails()) return model.opset;
  }
  ThrowUnsupported("backend {} fails even on a single Relu, in any opset: {}", backend_.name(), grade);
}

}  // namespace opexpand::inline internal
