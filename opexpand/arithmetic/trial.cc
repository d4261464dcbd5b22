#include "opexpand/arithmetic/trial.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "opexpand/analysis/magnitudes.h"
#include "opexpand/analysis/sources.h"
#include "opexpand/expander/unfold.h"
#include "opexpand/measure/compare.h"
#include "opexpand/measure/nearness.h"
#include "opexpand/measure/ranges.h"
#include "opexpand/precision/plan.h"

namespace opexpand::inline internal {

namespace {

using enum Mishap::Kind;

// The least ratio of the whole and of its parts that have a range of their own, as scores do beside boxes.
double SnrOf(const Tensor& actual, const Tensor& expected) {
  if (actual.sizes() != expected.sizes()) return -kMostDecibels;
  if (!IsFloat(expected.dtype())) return actual.ToDoubles() == expected.ToDoubles() ? kMostDecibels : -kMostDecibels;
  Nearness whole;
  whole.Add(actual, expected);
  const OwnRanges ranges(expected, LargestOfData(expected, kBeyondData));
  std::vector<double> small_actual;
  std::vector<double> small_expected;
  for (int64_t i = 0, count = expected.element_count(); i < count; ++i) {
    if (ranges.ShareAt(i) == 1) continue;
    small_actual.push_back(actual.DoubleAt(i));
    small_expected.push_back(expected.DoubleAt(i));
  }
  if (small_actual.empty()) return whole.snr_db();
  Nearness small;
  const Ints sizes = {std::ssize(small_actual)};
  small.Add(Tensor::FromDoubles(DType::kFloat32, sizes, small_actual),
            Tensor::FromDoubles(DType::kFloat32, sizes, small_expected));
  return std::min(whole.snr_db(), small.snr_db());
}

// A probability that is all but 0 everywhere has no signal, and is right if it is near on its own scale.
bool IsNearOnItsScale(const Tensor& actual, const Tensor& expected, const Interval& bounds) {
  return IsFloat(expected.dtype()) && bounds.largest() <= 1 &&
         Compare(Converted(actual, expected.dtype()), expected, {.atol = bounds.largest() / 256}).matches();
}

// Walks back from an output along the worst operands, to the node whose result is far worse than they are.
class Inquest {
 public:
  Inquest(const Graph& graph, const Watched& reference, const Watched& tested)
      : graph_(graph), reference_(reference), tested_(tested) {}

  Mishap Run(ValueId value) const {
    constexpr double kSteepDrop = 15;
    for (;;) {
      const NodeId producer = graph_.value(value).producer;
      const std::optional<double> own = SnrAt(value);
      if (producer == kNoNode) return Overflows(value) ? Blame(kOverflow, value) : Mishap();
      const Node& node = graph_.node(producer);
      ValueId worst = kNoValue;
      for (const ValueId operand :
           node.op.Is(OpTrait::kReadsOnlyShape) && own > -kMostDecibels ? ValueIds() : node.Operands()) {
        if (!graph_.value(operand).abstract.constant && (worst == kNoValue || Rank(operand) < Rank(worst)))
          worst = operand;
      }
      // The next rounding is about this far down.
      const double before = std::min(worst == kNoValue ? kMostDecibels : Rank(worst), 60.0);
      if (Overflows(value) && (worst == kNoValue || !Overflows(worst)) && before > 0) return Blame(kOverflow, value);
      if (own && *own < before - kSteepDrop && before > 0) return Blame(Tips(node) ? kTipped : kLostDigits, value);
      if (worst == kNoValue) return {};
      value = worst;
    }
  }

 private:
  const Glimpse* Find(const Watched& run, ValueId id) const {
    const auto found = run.values.find(graph_.value(id).name);
    return found == run.values.end() ? nullptr : &found->second;
  }

  bool Overflows(ValueId id) const {
    const Glimpse* exact = Find(reference_, id);
    const Glimpse* rounded = Find(tested_, id);
    return exact != nullptr && rounded != nullptr && exact->count == rounded->count &&
           rounded->infinite > exact->infinite && exact->largest < kBeyondData * kBeyondData;
  }

  std::optional<double> SnrAt(ValueId id) const {
    const Glimpse* exact = Find(reference_, id);
    const Glimpse* rounded = Find(tested_, id);
    if (exact == nullptr || rounded == nullptr) return std::nullopt;
    if (exact->count != rounded->count || exact->hash != rounded->hash || Overflows(id)) return -kMostDecibels;
    Nearness nearness;
    if (exact->picks && rounded->picks) nearness.Add(rounded->picks, exact->picks);
    return nearness.snr_db();
  }

  // A value that the other graph lacks is as good as what it is computed from.
  double Rank(ValueId id, int depth = 0) const {
    constexpr int kFurthest = 4;
    if (const std::optional<double> own = SnrAt(id)) return *own - (Overflows(id) ? 1 : 0);
    double least = kMostDecibels;
    const NodeId producer = graph_.value(id).producer;
    for (const ValueId operand :
         producer == kNoNode || depth == kFurthest ? ValueIds() : graph_.node(producer).Operands()) {
      least = std::min(least, Rank(operand, depth + 1));
    }
    return least;
  }

  // Whole numbers are meant to be exact, so their rounding is no excuse.
  bool Tips(const Node& node) const {
    const auto holds_large_ids = [&](ValueId id) {
      const Glimpse* exact = Find(reference_, id);
      return exact != nullptr && exact->picks && exact->largest > LargestWhole(DType::kFloat16) &&
             Interval::Of(exact->picks).whole;
    };
    const bool decides =
        node.op.Is(OpTrait::kDiscontinuous) || !IsFloat(graph_.value(Present(node.outputs)[0]).abstract.dtype);
    return decides && std::ranges::none_of(node.Operands(), holds_large_ids);
  }

  Mishap Blame(Mishap::Kind kind, ValueId id) const {
    const GraphValue& value = graph_.value(id);
    std::string place = Format("input '{}'", value.name);
    if (value.producer != kNoNode) {
      const Node& node = graph_.node(value.producer);
      place =
          graph_.Describe(node) + (node.origin ? Format(", from '{}' ({}),", node.origin->node, node.origin->op) : "");
    }
    const double largest = Find(reference_, id)->largest;
    const std::string text = kind == kTipped       ? "a rounding tips " + place
                             : kind == kLostDigits ? Format("{} needs more digits for '{}'", place, value.name)
                             : largest > kNearFloat16Limit
                                 ? Format("{} overflows: '{}' reaches {:.6g}", place, value.name, largest)
                                 : Format("{} overflows, or divides by 0, in '{}'", place, value.name);
    return {.kind = kind,
            .node = value.producer,
            .value = id,
            .text = text.ends_with(',') ? text.substr(0, text.size() - 1) : text};
  }

  const Graph& graph_;
  const Watched& reference_;
  const Watched& tested_;
};

}  // namespace

TrialResult RunTrial(const Graph& reference, const std::vector<Sample>& samples, const std::vector<Watched>& watched,
                     const Model& tested, double bar_db, const Lab& lab) {
  const GraphFacts<Sources> sources = TraceSources(reference);
  std::optional<GraphFacts<Interval>> intervals;
  Watcher watcher(tested.graph, tested, lab, /*runs_often=*/samples.size() > 2);
  TrialResult result;
  for (size_t index = 0; index < samples.size(); ++index) {
    lab.Announce("Running in narrow floats", index, samples.size());
    const Watched run = watched[index].refusal ? watched[index] : watcher.Watch(samples[index].inputs);
    if (run.refusal) {
      result.why_none = run.refusal->what();
      continue;
    }
    ++result.samples;
    for (const auto& [value, name, declared, extras] : reference.outputs) {
      if (!run.outputs.contains(name) || !watched[index].outputs.contains(name) || (sources[value] & kFromChance) != 0)
        continue;
      const Tensor& actual = run.outputs.at(name);
      const Tensor& expected = watched[index].outputs.at(name);
      const double snr = SnrOf(actual, expected);
      if (snr < bar_db) {
        if (!intervals) intervals = TraceIntervals(reference, UnfoldingBy(lab.context));
        if (IsNearOnItsScale(actual, expected, (*intervals)[value])) continue;
        Mishap& mishap = result.mishaps.emplace_back(Inquest(reference, watched[index], run).Run(value));
        mishap.sample = index;
        mishap.snr_db = snr;
        mishap.text = Format("on {}, output '{}' {}, since {}", samples[index].label, name,
                             snr > -kMostDecibels ? Format("is at {:.1f} dB", snr) : "differs",
                             mishap.text.empty() ? "roundings pile up" : mishap.text);
        lab.Trace(mishap.text);
        if (mishap.kind == kTipped) continue;
      }
      if (IsFloat(expected.dtype())) result.snr_db = std::min(snr, result.snr_db.value_or(snr));
    }
  }
  return result;
}

void JudgeTrial(const TrialResult& result, bool are_given, double min_snr_db, ArithmeticReport& report) {
  report.samples = result.samples;
  report.are_given = are_given;
  report.snr_db = result.snr_db;
  if (result.samples == 0 && !result.why_none.empty())
    report.notes.push_back("it could not be run so: " + result.why_none);
  std::set<std::pair<Mishap::Kind, ValueId>> told;
  std::set<size_t> overflowing;
  for (const Mishap& mishap : result.mishaps) {
    if (mishap.snr_db >= min_snr_db) continue;
    if (mishap.kind == kOverflow) overflowing.insert(mishap.sample);
    report.is_refused |= are_given && mishap.kind != kTipped;
    if (told.emplace(mishap.kind, mishap.value).second)
      (mishap.kind == kTipped ? report.notes : report.faults).push_back(mishap.text);
  }
  report.is_refused |= result.samples > 0 && std::ssize(overflowing) == result.samples;
}

}  // namespace opexpand::inline internal
