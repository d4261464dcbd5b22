#include "opexpand/arithmetic/observe.h"

#include <algorithm>
#include <chrono>

#include "opexpand/analysis/gates.h"
#include "opexpand/ir/interruption.h"
#include "opexpand/ir/walk.h"
#include "opexpand/measure/sample_source.h"
#include "opexpand/measure/seeding.h"

namespace opexpand::inline internal {

namespace {

constexpr size_t kKeptSamples = 4;

struct Overdue : Interruption {};

void Add(const Graph& graph, Sample sample, Watched watched, SampleRuns& runs) {
  ++runs.count;
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    const auto found = watched.values.find(graph.value(id).name);
    if (found != watched.values.end() && !graph.value(id).abstract.constant) {
      runs.seen.largest[id] = std::max(runs.seen.largest[id], found->second.largest);
    }
  }
  if (runs.samples.size() == kKeptSamples) return;
  runs.samples.push_back(std::move(sample));
  runs.watched.push_back(std::move(watched));
}

void ObserveGiven(const Model& model, const Lab& lab, SampleRuns& runs) {
  Watcher watcher(model.graph, model, lab, /*runs_often=*/lab.has_many_given);
  std::optional<Error> misfit;
  lab.for_each_given(model.graph, [&](Sample sample) {
    lab.Announce(Format("Running sample {}", runs.count + runs.left_out + 1));
    Watched watched = {.refusal = Try([&] {
                                    CheckInputs(model, sample.inputs);
                                    return Feeds();
                                  }).refusal};
    if (!watched.refusal) watched = watcher.Watch(sample.inputs);
    if (!watched.refusal) return Add(model.graph, std::move(sample), std::move(watched), runs);
    ++runs.left_out;
    watched.refusal->AddContext(sample.label);
    runs.why_none = watched.refusal->what();
    // That no runtime here has an op is no fault of the sample.
    if (watched.refusal->kind() == ErrorKind::kInvalid) misfit = watched.refusal;
  });
  if (misfit && runs.count == 0) throw Error(*misfit);
}

void ObserveSeeded(const Model& model, const Lab& lab, SampleRuns& runs) {
  // A made-up count or condition may keep a loop going for ever.
  constexpr std::chrono::seconds kLongestLoop(2);
  bool has_loops = false;
  ForEachNode(model.graph, [&](const Graph&, const Node& node) { has_loops |= node.op.Is(OpTrait::kLoops); });
  const InterruptionCheck deadline([&, start = std::chrono::steady_clock::now()] {
    if (has_loops && std::chrono::steady_clock::now() - start > kLongestLoop) throw Overdue();
  });

  Watcher watcher(model.graph, model, lab, /*runs_often=*/false);
  Watched latest;
  const ValueFacts facts(model.graph, {}, lab.context);
  SampleSource source(model, facts, lab.context.infer, {}, {}, [&](const Feeds& inputs) {
    latest = watcher.Watch(inputs);
    return Attempt{latest.outputs, latest.refusal};
  });
  constexpr int64_t kLargeWeights = 256 << 20;
  for (int index = 0; index < (ConstantBytes(model.graph) > kLargeWeights ? 1 : kSeededSamples); ++index) {
    lab.Announce(Format("Running seeded sample {}", index + 1));
    std::optional<SoughtSample> sought = source.Seek({UsualStyle(index)});
    if (sought && sought->reference.refusal) runs.why_none = sought->reference.refusal->what();
    if (sought && !sought->reference.refusal)
      Add(model.graph, std::move(sought->sample), std::exchange(latest, {}), runs);
  }
}

}  // namespace

AssumedInputs MasksOf(const Graph& graph, const Observations& seen) {
  const GraphFacts<char> gates = TraceGates(graph);
  AssumedInputs masks;
  for (const GraphInput& input : graph.inputs) {
    if (IsMask(graph.value(input.value), gates[input.value] != 0) && seen.LargestOf(input.value).value_or(0) <= 1) {
      masks[input.value] = {0, 1};
    }
  }
  return masks;
}

SampleRuns Observe(const Model& model, const Lab& lab) {
  SampleRuns runs = {
      {.largest = std::vector<double>(model.graph.value_count(), -1), .are_given = bool{lab.for_each_given}}};
  if (lab.runs_models && runs.seen.are_given) {
    ObserveGiven(model, lab, runs);
  } else if (lab.runs_models) {
    try {
      ObserveSeeded(model, lab, runs);
    } catch (const Overdue&) {
      runs.why_none = "a loop does not end on seeded inputs";
    } catch (const Error& error) {
      runs.why_none = error.what();
    }
  }
  runs.seen.masks = MasksOf(model.graph, runs.seen);
  return runs;
}

std::string AssumptionText(const Graph& graph, const SampleRuns& runs) {
  double largest = 0;
  Strings masks;
  for (const GraphInput& input : graph.inputs) {
    const GraphValue& value = graph.value(input.value);
    if (IsFloat(value.abstract.dtype)) largest = std::max(largest, runs.seen.LargestOf(input.value).value_or(0));
    if (runs.seen.masks.contains(input.value) && value.abstract.dtype != DType::kBool)
      masks.push_back(Format("'{}'", value.name));
  }
  std::string text = runs.count == 0 ? Format("its values fit, though it could not be run ({})", runs.why_none)
                                     : Format("other inputs lead to values like those of the {} samples",
                                              runs.seen.are_given ? "given" : "seeded");
  if (runs.count > 0 && runs.left_out > 0)
    text += Format(" (without {} that it refuses; {})", runs.left_out, runs.why_none);
  if (largest > 0) text += Format(", whose floats reach {:.3g}", largest);
  if (!masks.empty())
    text += Format(", and that {} {} only 0 and 1", Join(masks), masks.size() == 1 ? "holds" : "hold");
  return Format("It is assumed that {}{}.", text, runs.seen.are_given ? "" : "; give real ones with --inputs");
}

}  // namespace opexpand::inline internal
