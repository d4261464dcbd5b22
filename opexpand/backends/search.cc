#include "opexpand/backends/search.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "opexpand/backends/remedies.h"
#include "opexpand/backends/shrink.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/ir/walk.h"
#include "opexpand/measure/differences.h"
#include "opexpand/ops/queries.h"
#include "opexpand/target/form_text.h"

namespace opexpand::inline internal {
namespace {

using Level = Grade::Level;

constexpr double kLeastBudget = 75;
constexpr double kBudgetInWholeQuestions = 30;
// Once a result is right, its blemishes get this share of the budget, and so many drafts that are no better.
constexpr double kShareForBlemishes = 0.25;
constexpr int kMostDraftsInVain = 4;
// Remedies that are kept though they mended nothing.
constexpr int kMostGuesses = 8;
constexpr int kMostRounds = 400;

struct Draft {
  Lessons lessons;
  Target target;
  Rewritten rewritten;
  std::set<std::string> blocked;  // Forms.
  bool is_writable = true;
  std::unique_ptr<Parts> parts;

  const Graph& graph() const { return rewritten.model.graph; }
};

struct Graded {
  std::shared_ptr<Draft> draft;
  Grade grade;
};

// The label of the source node that a node stands for.
std::string SourceOf(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  return node.origin ? node.origin->node : graph.Label(node);
}

Strings FormsOf(const Graph& graph, const Nodes& nodes) {
  Strings forms;
  for (const NodeId id : nodes) forms.push_back(FormOf(graph, id));
  return forms;
}

// What the source nodes have become.
Nodes RegionOf(const Draft& draft, const std::set<std::string>& sources) {
  Nodes region;
  std::ranges::copy_if(draft.parts->all(), std::back_inserter(region),
                       [&](NodeId id) { return sources.contains(SourceOf(draft.graph(), id)); });
  return region;
}

class Search {
 public:
  Search(const Drafter& drafter, const Target& start, const Samples& samples, Backend& backend,
         const BackendRequest& request, const Runtimes& runtimes, const SearchObserver& observer)
      : drafter_(drafter),
        start_(start),
        samples_(samples),
        backend_(backend),
        request_(request),
        runtimes_(runtimes),
        examiner_(backend, samples, runtimes.context.ops, observer, [this] { return SecondsLeft(); }) {}

  Fitted Run() && {
    std::shared_ptr<Draft> draft = MakeDraft(lessons_);
    if (!draft->is_writable) Lowered{.decisions = draft->rewritten.decisions}.RequireComplete();
    for (std::string& form : FormsOf(draft->graph(), draft->parts->all())) first_forms_.insert(std::move(form));
    for (int round = 0; round < kMostRounds && draft->is_writable && Improve(draft); ++round) {
      draft = MakeDraft(lessons_);
      if (IsOutOfTime() && best_.draft) break;
    }
    return Finish();
  }

 private:
  std::shared_ptr<Draft> MakeDraft(const Lessons& lessons) const {
    const Context& context = runtimes_.context;
    auto draft = std::make_shared<Draft>(lessons, start_.Amended(lessons.Toml(), context.ops));
    draft->rewritten = drafter_(draft->target);
    std::set<std::string> labels;
    for (const Decision& decision : draft->rewritten.decisions) {
      if (decision.outcome == Decision::Outcome::kBlocked) labels.insert(decision.node);
    }
    ForEachNode(draft->graph(), [&](const Graph& owner, const Node& node) {
      if (!labels.contains(owner.Label(node))) return;
      draft->blocked.insert(FormText(owner.CallOf(node)));
      draft->is_writable &= !context.spelling(owner.CallOf(node), draft->rewritten.model.opset);
    });
    draft->parts = std::make_unique<Parts>(draft->rewritten.model, samples_, backend_, runtimes_);
    return draft;
  }

  // The backend may have served other searches before.
  double Spent() const { return backend_.seconds() - earlier_seconds_; }

  // The user's budget is for the whole command, and leaves room for a last question on the whole model.
  double SecondsLeft() const {
    const double budget = request_.budget.value_or(std::max(kLeastBudget, kBudgetInWholeQuestions * whole_seconds_));
    const double left = request_.budget ? budget - backend_.elapsed() - whole_seconds_ : budget - Spent();
    return best_.draft
               ? std::min(request_.budget ? left : kInfinity, first_right_at_ + kShareForBlemishes * budget - Spent())
               : left;
  }

  bool IsOutOfTime() const { return SecondsLeft() <= 0 || (best_.draft && drafts_in_vain_ >= kMostDraftsInVain); }

  // Returns whether there is something new to try.
  bool Improve(const std::shared_ptr<Draft>& draft) {
    Parts& parts = *draft->parts;
    // After a failure, a few new forms are quicker to ask about than the whole.
    constexpr size_t kFewForms = 4;
    const bool is_quicker = examiner_.Unseen(parts, parts.all()).size() * kFewForms < parts.all().size();
    if (last_.draft && last_.grade.fails() && is_quicker && !IsOutOfTime() && Screen(parts, parts.all())) return true;

    const double before = Spent();
    last_ = {draft, examiner_.Whole(draft->rewritten.model)};
    has_seen_cpu_ |= !last_.grade.on_cpu.empty();
    whole_seconds_ = std::max(whole_seconds_, Spent() - before);
    ++drafts_in_vain_;
    smallest_.clear();
    const auto remoteness = [](const Graded& each) { return std::pair(each.grade.level, each.grade.distance); };
    if (closest_.grade.level == Level::kRejected || remoteness(last_) < remoteness(closest_)) closest_ = last_;
    if (!last_.grade.fails()) return Accept();
    if (last_.grade.level == Level::kRejected && InlineWeights(draft->rewritten.model)) return true;
    if (last_.grade.level == Level::kRejected && LowerOpset(draft->rewritten.model.opset)) return true;
    if (!IsOutOfTime() && (FoldConstantNodes(parts) || Screen(parts, parts.all()))) return true;
    if (best_.draft && IsOutOfTime()) return false;
    // A part that fails in another way would lead to another fault.
    const auto fails = [&](const Nodes& nodes) {
      const std::optional<Grade> grade = examiner_.Part(parts, nodes);
      return grade && grade->level >= last_.grade.level;
    };
    if (parts.all().empty() || (!IsWhole(parts, parts.all()) && !fails(parts.all()))) return false;
    smallest_ = Shrink(parts, parts.all(), fails);
    return !IsOutOfTime() && Mend(*draft, smallest_);
  }

  bool Accept() {
    const auto& [draft, grade] = last_;
    // The backend has just been seen to take what the target blocks.
    bool tolerates_more = false;
    for (const std::string& form : draft->blocked) {
      const auto [entry, added] =
          lessons_.forms.try_emplace(form, true, "the target lacks it, but the backend takes it");
      tolerates_more |= added || !std::exchange(entry->second.last_resort, true);
    }
    if (!draft->blocked.empty()) return tolerates_more;
    if (!best_.draft) first_right_at_ = Spent();
    const bool has_sturdier_rule = StrainReplacements(*draft);
    const auto blemishes = [](const Grade& each) { return std::pair(each.on_cpu.size(), !each.strain.empty()); };
    if (!best_.draft || blemishes(grade) < blemishes(best_.grade)) {
      best_ = last_;
      drafts_in_vain_ = 0;
    }
    if (has_sturdier_rule || IsOutOfTime()) return has_sturdier_rule;
    Parts& parts = *draft->parts;
    return (!grade.on_cpu.empty() && AvoidCpu(parts, grade.on_cpu)) ||
           (!grade.strain.empty() && HasStrainingSample() && AvoidBlemished(parts, parts.all()));
  }

  bool HasStrainingSample() const { return std::ranges::count(samples_.kinds, SampleKind::kStrain) > 0; }

  // What a lesson put in a node's place may overflow where the node did not, on values that no sample reaches. That
  // becomes a blemish of the last grade. Returns whether another rule was found that does better.
  bool StrainReplacements(const Draft& draft) {
    if (!IsHalf(backend_.precision()) || HasStrainingSample()) return false;
    std::set<std::string> forms = first_forms_;
    for (const NodeId id : draft.parts->all()) {
      if (forms.contains(FormOf(draft.graph(), id)) || IsOutOfTime()) continue;
      const std::set<std::string> source = {SourceOf(draft.graph(), id)};
      const Nodes region = RegionOf(draft, source);
      for (std::string& form : FormsOf(draft.graph(), region)) forms.insert(std::move(form));
      const std::string strain = examiner_.StrainOf(*draft.parts, region);
      if (strain.empty()) continue;
      last_.grade.strain = Format("at node '{}', {}", *source.begin(), strain);
      if (PickSturdierRule(draft, source)) return true;
    }
    return false;
  }

  bool PickSturdierRule(const Draft& old, const std::set<std::string>& source) {
    const Nodes weak = RegionOf(old, source);
    for (const Remedy& remedy : RemediesFor(*old.parts, weak, last_.grade, old.target, lessons_, runtimes_.context)) {
      if (!remedy.picks_rule) continue;
      Lessons lessons = lessons_;
      remedy.apply(lessons);
      const std::shared_ptr<Draft> draft = MakeDraft(lessons);
      const Nodes region = RegionOf(*draft, source);
      if (region.empty() || !draft->blocked.empty() || FormsOf(draft->graph(), region) == FormsOf(old.graph(), weak) ||
          examiner_.Part(*draft->parts, region).value_or(Grade()).fails() ||
          !examiner_.StrainOf(*draft->parts, region).empty()) {
        continue;
      }
      lessons_ = std::move(lessons);
      return true;
    }
    return false;
  }

  // Then the answer on the whole holds for the node alone.
  bool IsWhole(const Parts& parts, const Nodes& nodes) const {
    return last_.draft && &parts == last_.draft->parts.get() && parts.all().size() == 1 && nodes == parts.all();
  }

  Grade GradeOfPart(Parts& parts, const Nodes& nodes) {
    return IsWhole(parts, nodes) ? last_.grade : examiner_.Part(parts, nodes).value_or(last_.grade);
  }

  bool Learn(const std::string& form, const Grade& grade) {
    const FormRuling ruling = {.last_resort = !grade.fails(), .reason = ToString(grade)};
    const auto [entry, added] = lessons_.forms.try_emplace(form, ruling);
    if (added || !grade.fails() || !entry->second.last_resort) return added;
    entry->second = ruling;
    return true;
  }

  // Returns whether any form fails alone. One that only falls back to the CPU can wait until the model is right.
  bool Screen(Parts& parts, const Nodes& nodes) {
    bool learnt = false;
    const std::map<std::string, FormRuling> known = lessons_.forms;
    if (IsWhole(parts, nodes)) examiner_.Record(parts.graph(), nodes[0], last_.grade);
    examiner_.AskAlone(parts, nodes);
    for (const NodeId id : nodes) {
      const Grade* grade = examiner_.Alone(parts.graph(), id);
      if (grade == nullptr || !grade->fails()) continue;
      const std::string form = FormOf(parts.graph(), id);
      if (UnpackWeights(parts, id, known)) {
        examiner_.Forget(parts.graph(), id);
        learnt = true;
      } else if (grade->was_stopped && !known.contains(form)) {
        // Each rewording would as a rule hang too. A last resort gets none, until it turns out to be needed.
        lessons_.forms[form] = {.last_resort = true, .reason = ToString(*grade)};
        learnt = true;
      } else {
        learnt |= Learn(form, *grade);
      }
    }
    return learnt;
  }

  // A dequantisation of constants is asked about only with its reader, and is the likelier cause.
  bool UnpackWeights(const Parts& parts, NodeId reader, const std::map<std::string, FormRuling>& known) {
    bool any = false;
    for (const NodeId id : parts.WithCompanions({reader})) {
      if (!parts.graph().node(id).op.Is(OpTrait::kDequantizes) || std::ranges::binary_search(parts.all(), id)) continue;
      const std::string form = FormOf(parts.graph(), id);
      if (known.contains(form)) continue;
      lessons_.forms.try_emplace(form, true, "the node that reads it fails");
      any = true;
    }
    return any;
  }

  bool AvoidBlemished(Parts& parts, const Nodes& suspects) {
    if (IsWhole(parts, suspects)) examiner_.Record(parts.graph(), suspects[0], last_.grade);
    examiner_.AskAlone(parts, suspects);
    bool learnt = false;
    for (const NodeId id : suspects) {
      const Grade* grade = examiner_.Alone(parts.graph(), id);
      // In the whole it does not fail.
      if (grade != nullptr && grade->level != Level::kRight) {
        learnt |= Learn(FormOf(parts.graph(), id), {.level = Level::kBlemished, .strain = grade->strain});
      }
    }
    return learnt;
  }

  bool AvoidCpu(Parts& parts, const std::vector<CpuNode>& on_cpu) {
    const Graph& graph = parts.graph();
    Nodes suspects;
    std::ranges::copy_if(parts.all(), std::back_inserter(suspects), [&](NodeId id) {
      const Node& node = graph.node(id);
      return std::ranges::any_of(on_cpu, [&](const CpuNode& each) {
        return each.op == node.op.signature().type() && (node.name.empty() || each.name == node.name);
      });
    });
    // The backend may have fused or renamed them, unless they are just its own changes of layout.
    const auto is_layout = [&](const CpuNode& each) { return examiner_.MovesData(each); };
    if (suspects.empty()) return !std::ranges::all_of(on_cpu, is_layout) && AvoidBlemished(parts, parts.all());
    if (AvoidBlemished(parts, suspects)) return true;
    bool learnt = false;
    for (const NodeId id : suspects) learnt |= Learn(FormOf(graph, id), {Level::kBlemished});
    return learnt;
  }

  // No part has external data, so no question on one would show this.
  bool InlineWeights(Model model) {
    if (!std::exchange(model.has_external_data, false) || std::exchange(has_tried_inline_, true) ||
        ConstantBytes(model.graph) > INT32_MAX)
      return false;
    return examiner_.Whole(model).fault != last_.grade.fault &&
           lessons_.demands.insert(DemandLine("external_data")).second;
  }

  bool LowerOpset(int opset) {
    if (opset <= taken_opset_) return false;
    taken_opset_ = examiner_.NewestOpset(opset);
    if (taken_opset_ < opset) lessons_.opset = taken_opset_;
    return taken_opset_ < opset;
  }

  // Such a node can't be asked about alone. It was left since its result is larger, which is now the lesser evil.
  bool FoldConstantNodes(const Parts& parts) {
    bool learnt = false;
    for (NodeId id = 0; id < parts.graph().node_count(); ++id) {
      const Operation& op = parts.graph().node(id).op;
      const bool is_needed = IsTrivial(op.signature()) || op.Is(OpTrait::kDequantizes) || op.Is(OpTrait::kQuantizes);
      if (is_needed || std::ranges::binary_search(parts.all(), id)) continue;
      learnt |= lessons_.forms.try_emplace(FormOf(parts.graph(), id), true, "it computes on constants alone").second;
    }
    return learnt;
  }

  enum class Trial { kUseless, kChanges, kMends };

  // On what the same source nodes become with the remedy.
  Trial TryRemedy(const Draft& old, const Nodes& failing, const Remedy& remedy) {
    std::set<std::string> sources;
    for (const NodeId id : failing) sources.insert(SourceOf(old.graph(), id));
    while (!IsOutOfTime()) {
      Lessons lessons = lessons_;
      remedy.apply(lessons);
      const std::shared_ptr<Draft> draft = MakeDraft(lessons);
      const Nodes region = RegionOf(*draft, sources);
      if (!draft->is_writable || !std::ranges::includes(old.blocked, draft->blocked)) break;
      if (!remedy.renames && FormsOf(draft->graph(), region) == FormsOf(old.graph(), RegionOf(old, sources))) break;
      examiner_.Trace("trying " + remedy.name);
      if (region.empty()) return Trial::kChanges;
      if (!examiner_.Part(*draft->parts, region).value_or(Grade()).fails()) return Trial::kMends;
      if (!Screen(*draft->parts, region)) return remedy.is_local ? Trial::kChanges : Trial::kUseless;
    }
    return Trial::kUseless;
  }

  // The same source nodes may hold a second fault. So if no remedy mends them, one that at least changes them is kept.
  bool Mend(const Draft& draft, const Nodes& failing) {
    const Grade grade = GradeOfPart(*draft.parts, failing);
    const std::vector<Remedy> remedies =
        RemediesFor(*draft.parts, failing, grade, draft.target, lessons_, runtimes_.context);
    const Remedy* chosen = nullptr;
    for (const Remedy& remedy : remedies) {
      const Trial trial = TryRemedy(draft, failing, remedy);
      if (trial == Trial::kChanges && chosen == nullptr) chosen = &remedy;
      if (trial == Trial::kMends) {
        remedy.apply(lessons_);
        return true;
      }
    }
    if (chosen == nullptr || ++guesses_ > kMostGuesses) return false;
    chosen->apply(lessons_);
    return true;
  }

  void DescribeFailure(BackendReport& report) {
    Parts& parts = *last_.draft->parts;
    for (const NodeId id : smallest_.empty() ? parts.all() : Nodes()) {
      const Grade* known = examiner_.Alone(parts.graph(), id);
      if (smallest_.empty() && known != nullptr && known->fails()) smallest_ = {id};
    }
    std::optional<Exam> exam = smallest_.empty() ? std::nullopt : parts.ExamsOf({smallest_}, Parts::Names::kKept)[0];
    const Grade* alone =
        smallest_.size() == 1 && IsOutOfTime() ? examiner_.Alone(parts.graph(), smallest_[0]) : nullptr;
    const Grade grade = !exam                                ? last_.grade
                        : alone != nullptr && alone->fails() ? *alone
                                                             : GradeOfPart(parts, smallest_);
    report.smallest_fault = ToString(grade.fails() ? grade : last_.grade);
    if (!exam || !grade.fails()) {
      exam = {{last_.draft->rewritten.model, samples_.inputs}, samples_.expected, samples_.kinds};
    }
    report.smallest_part = ModelText(exam->question.model, /*whole=*/false);
    if (IsOutOfTime()) report.notes.emplace_back("The search ran out of time; --backend-budget gives it more.");
    if (request_.save_failure.empty()) return;
    SaveExam(*exam, request_.save_failure);
    report.saved_failure = request_.save_failure;
  }

  Fitted Finish() {
    const auto& [draft, grade] = best_.draft ? best_ : last_.grade.fails() && closest_.grade.fails() ? closest_ : last_;
    // What the backend takes may still hold an op that the user has ruled out.
    if (!grade.fails() && !draft->blocked.empty()) Lowered{.decisions = draft->rewritten.decisions}.RequireComplete();
    using enum BackendReport::Outcome;
    BackendReport report = {.backend = backend_.name(),
                            .outcome = grade.level == Level::kRejected ? kRejected
                                       : grade.fails()                 ? kWrong
                                       : backend_.runs()               ? kRight
                                                                       : kTaken,
                            .fault = grade.fault,
                            .precision = ToString(PrecisionOf(draft->graph(), backend_)),
                            .reference = samples_.reference,
                            .samples = std::ssize(samples_.inputs),
                            .largest_error = grade.largest_error,
                            .on_cpu = grade.on_cpu,
                            .notes = samples_.notes,
                            .lessons = draft->lessons.Lines()};
    report.knows_placement = backend_.reports_placement() || has_seen_cpu_;
    if (grade.fails()) DescribeFailure(report);
    if (!grade.strain.empty()) {
      report.notes.push_back(Format("On {}, it is wrong: {}.",
                                    HasStrainingSample() ? Format("inputs as large as {}", kStrainingSize)
                                                         : "larger values than those of the samples",
                                    grade.strain));
    }
    if (const Strings ops = examiner_.Unlisted(grade.on_cpu, start_); !ops.empty()) {
      report.notes.push_back(
          Format("Target {} does not list {}, which ran on this machine's CPU. A board may fail on that.",
                 start_.name(), Join(ops)));
    }
    if (!grade.fails() && !request_.save_compiled.empty()) report.compiled = examiner_.Compiled(draft->rewritten.model);
    report.questions = backend_.asked() - earlier_questions_;
    report.cached_questions = backend_.cached() - earlier_cached_;
    report.seconds = Spent();
    std::set<std::string> failing;
    for (const NodeId id : grade.fails() ? smallest_ : Nodes()) failing.insert(SourceOf(last_.draft->graph(), id));
    return {draft->target, draft->lessons, std::move(draft->rewritten), std::move(report), std::move(failing)};
  }

  const Drafter& drafter_;
  const Target& start_;
  const Samples& samples_;
  Backend& backend_;
  const BackendRequest& request_;
  const Runtimes& runtimes_;
  const double earlier_seconds_ = backend_.seconds();
  const int64_t earlier_questions_ = backend_.asked();
  const int64_t earlier_cached_ = backend_.cached();
  Examiner examiner_;
  Lessons lessons_;
  std::set<std::string> first_forms_;  // Before any lesson.
  int drafts_in_vain_ = 0;
  int guesses_ = 0;
  double first_right_at_ = 0;
  int taken_opset_ = 0;
  bool has_tried_inline_ = false;
  bool has_seen_cpu_ = false;
  double whole_seconds_ = 0;
  Graded last_;
  Graded closest_;  // To the original's values.
  Graded best_;     // Right, with the fewest nodes on the CPU.
  Nodes smallest_;  // Of the last draft, that fail.
};

}  // namespace

Fitted FitToBackend(const Drafter& draft, const Target& start, const Samples& samples, Backend& backend,
                    const BackendRequest& request, const Runtimes& runtimes, const SearchObserver& observer) {
  return Search(draft, start, samples, backend, request, runtimes, observer).Run();
}

}  // namespace opexpand::inline internal
