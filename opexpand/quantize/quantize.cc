#include "opexpand/quantize/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "opexpand/analysis/unfolding.h"
#include "opexpand/expander/lower.h"
#include "opexpand/measure/nearness.h"
#include "opexpand/ops/scaling.h"
#include "opexpand/passes/quantized_units.h"
#include "opexpand/quantize/equalise.h"
#include "opexpand/quantize/forms.h"
#include "opexpand/quantize/loud_channels.h"
#include "opexpand/quantize/precedent.h"
#include "opexpand/quantize/spikes.h"
#include "opexpand/quantize/widening.h"
#include "opexpand/quantize/yardstick.h"
#include "opexpand/surgery/cutting.h"

namespace opexpand {
namespace {

constexpr auto kModeNames = std::to_array<std::string_view>({"int8", "int16", "auto"});

double WorstOf(const std::vector<OutputAccuracy>& outputs) {
  double worst = kMostDecibels;
  for (const OutputAccuracy& output : outputs) worst = std::min(worst, output.snr_db);
  return worst;
}

double NoiseAt(double snr_db) { return std::pow(10, -snr_db / 10); }

// A float model, ready to be calibrated.
struct Draft {
  Model model;
  Units units;
  std::vector<double> work;  // By node, in multiply-adds.
  std::vector<QuantizationReport::WideTensor> widened;
};

struct Outcome {
  QuantizationPlan plan;
  Model model;
  std::vector<OutputAccuracy> outputs;

  double snr_db() const { return WorstOf(outputs); }
};

class Quantizer {
 public:
  Quantizer(const Model& original, const Target& target, int opset, Quantization mode, const SampleSet& samples,
            const Lab& lab)
      : original_(original),
        target_(target),
        opset_(opset),
        mode_(mode),
        lab_(lab),
        calibration_(samples.calibration),
        held_out_(original, samples.held_out, lab) {
    report_ = {
        .given_samples = samples.given, .held_out_samples = std::ssize(samples.held_out), .min_snr_db = lab.min_snr_db};
  }

  QuantizedModel Run(Model model) && {
    const Context& context = lab_.context;
    Tidy(model);
    LimitSamples(model);
    if (SoftenMasks(model, Some(), lab_)) Tidy(model);
    if (GiveProductsBiases(model.graph, legality_, context)) Tidy(model);
    Draft draft = ChooseForm(std::move(model));
    Outcome best = Try(draft, calibration_, steps_, held_out_);
    Outcome plain = Try(draft, Some(), {.feeds_errors_back = false, .clips_boldly = steps_.clips_boldly}, held_out_);
    // It nearly always gains, while on a few samples the last bits of the inputs can move a figure by so much.
    constexpr double kChanceDb = 2;
    steps_.feeds_errors_back = Record("error feedback, on all samples", plain.snr_db(), best.snr_db(), -kChanceDb);
    if (!steps_.feeds_errors_back) best = std::move(plain);
    if (mode_ == Quantization::kAuto && best.snr_db() < lab_.min_snr_db) best = Widen(draft, std::move(best));

    if (lab_.precedent != nullptr) lab_.precedent->Settle(draft.model.graph, best.plan);
    report_.calibration_samples = std::ssize(calibration_);
    report_.outputs = best.outputs;
    report_.widened = std::move(draft.widened);
    const double total = std::accumulate(draft.work.begin(), draft.work.end(), 0.0);
    for (size_t id = 0; id < draft.work.size(); ++id) {
      const auto& inputs = best.plan[id].inputs;
      if (draft.work[id] > 0)
        report_.work[inputs.empty() ? 32 : BitWidth(inputs.begin()->second.dtype)] += draft.work[id] / total;
    }
    return {std::move(best.model), std::move(report_)};
  }

 private:
  // Enough to tell which of two forms is better.
  std::span<const Sample> Some() const { return calibration_.first(std::min<size_t>(16, calibration_.size() * 2 / 3)); }

  // Infers it, and makes initializers of its constants.
  void Tidy(Model& model) const {
    Graph& graph = model.graph;
    for (ValueId id = 0; id < graph.value_count(); ++id) {
      if (graph.value(id).producer == kNoNode || !graph.node(graph.value(id).producer).op.Is(OpTrait::kHoldsConstant) ||
          !graph.value(id).abstract.constant)
        continue;
      graph.node(graph.value(id).producer).outputs = {graph.AddValue({})};
      graph.value(id).producer = kNoNode;
    }
    graph = Lower(graph, lab_.context, {.legality = [](const Call&) { return std::nullopt; }}).graph;
    NameValuesApart(graph);
  }

  // Calibration holds the values that are alive at a node for all samples, about four times over.
  void LimitSamples(const Model& model) {
    constexpr int64_t kMostBytes = int64_t{400} << 20;
    constexpr int64_t kFewest = 6;
    const Graph& graph = model.graph;
    std::vector<int> uses = graph.UseCounts();
    std::vector<int64_t> bytes(graph.value_count());
    int64_t alive = 0;
    int64_t peak = 1;
    ForEachBatch(model, calibration_.first(1), lab_, [&](ValueId id, const Batch& batch) {
      peak = std::max(peak, alive += bytes[id] = std::ssize(batch[0].bytes()));
      const NodeId producer = graph.value(id).producer;
      for (const ValueId operand : producer != kNoNode && graph.node(producer).outputs[0] == id
                                       ? graph.node(producer).Operands()
                                       : ValueIds()) {
        if (--uses[operand] == 0) alive -= bytes[operand];
      }
    });
    calibration_ = calibration_.first(std::min(std::ssize(calibration_), std::max(kFewest, kMostBytes / peak)));
  }

  Draft MakeDraft(Model model) const {
    Tidy(model);
    const Graph& graph = model.graph;
    Draft draft = {{}, FindUnits(graph, scheme_, legality_, lab_.context), std::vector<double>(graph.node_count())};
    if (mode_ == Quantization::kInt16) draft.units.wide.flip();
    std::vector<Ints> sizes(graph.value_count());
    std::vector<double> largest(graph.value_count());
    ForEachBatch(model, calibration_.first(2), lab_, [&](ValueId id, const Batch& batch) {
      sizes[id] = batch[0].sizes();
      if (batch[0].dtype() == DType::kFloat32 && !draft.units.joins.empty()) largest[id] = RangeOf(batch).largest();
    });
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      const Node& node = graph.node(id);
      if (node.op.Is(OpTrait::kAppliesWeights)) draft.work[id] = MultiplyAdds(graph, node, sizes);
    }
    // Codes for their results buy speed with accuracy, which is a poor deal if they do little of the work.
    double listed = 0;
    for (NodeId id = 0; id < graph.node_count(); ++id)
      listed += scheme_.quantized_results.contains(graph.node(id).op.name()) ? draft.work[id] : 0;
    draft.units.codes_listed_results = 20 * listed > std::accumulate(draft.work.begin(), draft.work.end(), 0.0);
    // On one grid, the scores of a detector would all be 0 beside its boxes.
    constexpr double kFarApart = 8;
    for (const NodeId id : draft.units.joins) {
      const auto is_lost = [&](ValueId input) {
        return largest[input] > 0 && largest[input] * kFarApart < largest[graph.node(id).outputs[0]];
      };
      if (draft.units.wide[id] || std::ranges::none_of(graph.node(id).inputs, is_lost)) continue;
      draft.units.wide[id] = true;
      draft.widened.push_back({graph.value(graph.node(id).outputs[0]).name});
    }
    draft.model = std::move(model);
    return draft;
  }

  static double MultiplyAdds(const Graph& graph, const Node& node, const std::vector<Ints>& sizes) {
    std::vector<Abstract> inputs;
    for (const ValueId input : {node.inputs[0], node.inputs[1]}) {
      const Abstract& type = graph.value(input).abstract;
      inputs.push_back({type.dtype, type.constant ? type.shape : Shape::OfSizes(sizes[input])});
    }
    const double terms = TermsOf({node.op, {inputs.data(), &inputs[1]}}).high;
    if (node.op.Is(OpTrait::kConvolves) || node.op.Is(OpTrait::kMultipliesMatrices))
      return terms * static_cast<double>(ElementCount(sizes[node.outputs[0]]));
    // Each element of the input meets the weights of its channel.
    return terms * static_cast<double>(inputs[0].shape.element_count().size()) /
           static_cast<double>(std::max<int64_t>(1, inputs[1].shape[0].size()));
  }

  Outcome Try(const Draft& draft, std::span<const Sample> samples, const CalibrationSteps& steps,
              const Yardstick& yardstick) const {
    Outcome outcome = {Calibrate(draft.model, draft.units, scheme_, samples, steps, lab_), draft.model};
    outcome.model.graph = WriteUnits(draft.model.graph, outcome.plan, lab_.context);
    outcome.outputs = yardstick.Measure(outcome.model);
    return outcome;
  }

  // Returns whether the step is kept: it must gain more than that.
  bool Record(std::string name, double before_db, double after_db, double worth_db = 0) {
    const bool gains = after_db > before_db + worth_db;
    const bool kept = lab_.precedent != nullptr ? lab_.precedent->Keeps(name, gains) : gains;
    lab_.Trace(
        Format("{}: from {:.1f} to {:.1f} dB, so it is {}", name, before_db, after_db, kept ? "kept" : "left out"));
    report_.steps.push_back({std::move(name), before_db, after_db, kept});
    return kept;
  }

  // Each form is calibrated quickly on some samples, and measured on others.
  Draft ChooseForm(Model model) {
    const size_t others = std::min(Some().size(), calibration_.size() / 3);
    const Yardstick yardstick(original_, calibration_.last(others), lab_);
    // Forms are judged as they will be used: where 8 bits fall short, what costs no multiply-adds is widened first.
    bool widens = false;
    const auto figure_of = [&](Draft draft, bool clips_boldly = false) {
      for (size_t id = 0; widens && id < draft.work.size(); ++id) draft.units.wide[id] = draft.work[id] == 0;
      return Try(draft, Some(), {.feeds_errors_back = false, .clips_boldly = clips_boldly}, yardstick).snr_db();
    };
    Draft best = MakeDraft(model);
    double best_db = figure_of(best);
    widens = mode_ == Quantization::kAuto && scheme_.every_op && best_db < lab_.min_snr_db - 3;
    if (widens) best_db = figure_of(best);
    const auto consider = [&](std::string name, const Model& form, double worth_db) {
      Draft draft = MakeDraft(form);
      const double snr_db = figure_of(draft);
      const bool is_kept = Record(std::move(name), best_db, snr_db, worth_db);
      if (is_kept) std::tie(best, best_db) = std::pair(std::move(draft), snr_db);
      return is_kept;
    };
    const std::span<const Sample> seen = calibration_.first(calibration_.size() - others);
    const auto equalise = [&](Model& form) {
      Tidy(form);
      return EqualiseChannels(form, seen, scheme_, mode_ == Quantization::kInt16 ? 16 : 8, legality_, lab_);
    };
    // What adds ops must gain more than nothing.
    constexpr double kWorthOpsDb = 0.5;
    // Two graphs that share their weights would not find the same channels.
    const bool may_separate = mode_ != Quantization::kInt16 && lab_.precedent == nullptr;
    if (Model form = model; may_separate && SeparateLoudChannels(form, seen, legality_, lab_) &&
                            consider("a path for loud channels", form, kWorthOpsDb)) {
      model = best.model;
    }
    if (Model form = model; equalise(form)) consider("scales for each channel", form, 0);
    if (SpellGates(model.graph, legality_, lab_.context) && equalise(model))
      consider("scales across gated activations", model, kWorthOpsDb);
    if (Draft mixed = best;
        mode_ == Quantization::kInt16 && KeepSpikesInFloats(mixed.model, Some(), lab_, mixed.units)) {
      if (Record("floats for values with a few huge elements", best_db, figure_of(mixed), 3)) return mixed;
    }
    // It is a gamble on unseen inputs, which only a poor result is worth.
    constexpr double kPoorDb = 25;
    if (mode_ != Quantization::kInt16 && best_db < kPoorDb)
      steps_.clips_boldly = Record("bolder clipping", best_db, figure_of(best, true), 1);
    return best;
  }

  // Seeks the fewest steps that reach the goal. The noises say where to look, and each trial corrects them.
  Outcome Widen(Draft& draft, Outcome narrow) const {
    constexpr int kMostTrials = 6;
    // The samples that were held out are few.
    const double goal_db = lab_.min_snr_db + 0.5;
    const std::vector<WideningStep> steps =
        RankWidenings(draft.model, draft.units, narrow.plan, draft.work, calibration_, lab_);
    std::vector<double> left(steps.size() + 1);  // The noise after so many steps.
    for (size_t count = steps.size(); count-- > 0;) left[count] = left[count + 1] + steps[count].noise;
    const Units start = draft.units;
    std::pair<size_t, double> short_of = {0, NoiseAt(narrow.snr_db())};
    std::pair<size_t, double> enough = {steps.size(), 0};
    size_t chosen = 0;
    Outcome best = std::move(narrow);
    for (int trial = 1; trial <= kMostTrials && short_of.first < enough.first; ++trial) {
      const bool has_reached = best.snr_db() >= goal_db;
      const double share = (NoiseAt(goal_db + 0.3 * trial) - enough.second) / (short_of.second - enough.second);
      const double allowed = std::lerp(left[enough.first], left[short_of.first], std::clamp(share, 0.0, 0.9));
      size_t count = short_of.first + 1;
      while (count < enough.first && (left[count] > allowed || (trial == kMostTrials && !has_reached))) ++count;
      if (has_reached && count == enough.first) break;
      draft.units = start;
      for (size_t i = 0; i < count; ++i) {
        for (const NodeId id : steps[i].nodes) draft.units.wide[id] = true;
      }
      if (!scheme_.lone_floats) WidenAroundLoneFloats(draft.model.graph, draft.work, draft.units);
      Outcome outcome = Try(draft, calibration_, steps_, held_out_);
      const double snr_db = outcome.snr_db();
      lab_.Trace(Format("with {} of {} tensors wide: {:.1f} dB", count, steps.size(), snr_db));
      (snr_db >= goal_db ? enough : short_of) = std::pair(count, NoiseAt(snr_db));
      if (snr_db >= goal_db || (!has_reached && snr_db > best.snr_db()))
        std::tie(best, chosen) = std::pair(std::move(outcome), count);
      if (snr_db >= goal_db && snr_db < goal_db + 1.5) break;
    }
    const double floor = NoiseAt(best.snr_db());
    for (size_t i = 0; i < chosen; ++i) {
      draft.widened.push_back(
          {steps[i].tensor, 10 * std::log10((left[i] - left[chosen] + floor) / (left[i + 1] - left[chosen] + floor))});
    }
    return best;
  }

  const Model& original_;
  const Target& target_;
  const QuantizationScheme& scheme_ = *target_.quantization();
  int opset_;
  Quantization mode_;
  const Lab& lab_;
  const Legality legality_ = [this](const Call& call) {
    const auto why = target_.WhyIllegal(call);
    return why ? why : lab_.context.spelling(call, opset_);
  };
  std::span<const Sample> calibration_;
  const Yardstick held_out_;
  CalibrationSteps steps_;
  QuantizationReport report_;
};

}  // namespace

Quantization QuantizationNamed(std::string_view name) {
  const auto* found = std::ranges::find(kModeNames, name);
  if (found == kModeNames.end()) ThrowInvalid("--quantize takes one of {}, not '{}'", Join(kModeNames), name);
  return static_cast<Quantization>(found - kModeNames.begin());
}

std::string ToString(Quantization mode) { return std::string(kModeNames.at(static_cast<size_t>(mode))); }

int internal::OpsetToQuantize(const Target& target, Quantization mode) {
  constexpr int kWithAxes = 13;
  constexpr int kWithWideCodes = 21;
  const QuantizationScheme* scheme = target.quantization();
  if (scheme == nullptr) {
    ThrowUnsupported(
        "target {} does not say how it is quantised; give a file that extends it and has a table [quantization], as "
        "docs/quantising.md shows",
        target.name());
  }
  if (scheme->wide == DType::kUnknown && mode == Quantization::kInt16) {
    ThrowUnsupported("target {} has no 16-bit integers; --quantize auto keeps floats where 8 bits are too few",
                     target.name());
  }
  return scheme->wide != DType::kUnknown ? kWithWideCodes : scheme->per_channel ? kWithAxes : kOldestOpset;
}

QuantizedModel internal::Quantize(const Model& original, const Model& rewritten, const Target& target,
                                  Quantization mode, const SampleSet& samples, const Lab& lab) {
  if (IsQuantized(rewritten.graph)) ThrowUnsupported("the model is quantised already; give its float export");
  QuantizedModel result = Quantizer(original, target, rewritten.opset, mode, samples, lab).Run(rewritten);
  if (!IsQuantized(result.model.graph) && result.report.widened.empty())
    ThrowUnsupported("the model has no float32 op that target {} runs in integers", target.name());
  return result;
}

}  // namespace opexpand
