// The command compare, and its report in words.
#include "opexpand/accuracy/accuracy.h"

#include <algorithm>

#include "opexpand/formats/file.h"
#include "opexpand/measure/given_inputs.h"
#include "opexpand/toolkit/comparison.h"
#include "opexpand/toolkit/input_files.h"
#include "opexpand/toolkit/preparation.h"
#include "opexpand/toolkit/wording.h"
#include "opexpand/verify/interface_check.h"

namespace opexpand {
namespace {

// An exact layer may still magnify what it inherits. That shows as a fall below all the layers before it.
std::string SteepestFall(std::vector<LayerAccuracy> layers) {
  std::ranges::sort(layers, {}, &LayerAccuracy::depth);
  double steepest = 6;  // Any less does not even double the error.
  double lowest = kMostDecibels;
  std::string text;
  for (const LayerAccuracy& layer : layers) {
    const double fall = std::min(lowest, layer.own_snr_db) - layer.total_snr_db;
    if (fall > steepest) {
      steepest = fall;
      text = Format("{} ({}) magnifies the error that it inherits most: from {} to {}.", layer.name, layer.op,
                    Decibels(lowest), Decibels(layer.total_snr_db));
    }
    lowest = std::min(lowest, layer.total_snr_db);
  }
  return text;
}

}  // namespace

AccuracyReport Toolkit::CompareModels(const Subject& original, const Subject& other,
                                      const CompareRequest& request) const {
  constexpr int kSeeded = 8;
  const ComparisonRequest& given = request.comparison;
  InputFiles files(*this, original);
  files.AddModel(other);
  files.Add(given);
  files.Protect(request.chart);
  if (!request.chart.empty() && !HasExtension(request.chart, ".svg"))
    ThrowInvalid("{}: a chart's name must end in .svg", request.chart);
  Model source = WithInputsOf(original.model, other.model);
  const DimSizes sizes = BoundAndGetSizes(source, request.dims);
  std::optional<Backend> backend;
  if (request.backend) backend.emplace(*request.backend);
  OrtHost host(given.ort, given.ort_ops);
  const Context registries = context();
  const Runtimes runtimes = {registries, kernels_, host};
  AccuracyMeter meter(original, other.model, backend ? &*backend : nullptr, runtimes);
  size_t count = 0;
  const SampleVisitor add = [&](Sample sample) {
    if (request.observer.progress) request.observer.progress(Format("Comparing sample {}", count + 1), 0, 0);
    ++count;
    WithContext([&] { return sample.label; }, [&] { CheckInputs(source, sample.inputs); });
    meter.Add(std::move(sample));
  };
  for (const Sample& sample : given.samples) add(sample);
  if (!given.inputs.empty()) ForEachSample(source.graph, given.inputs, add);
  if (!given.values.empty()) add(SampleOf(given.values));
  const bool is_seeded = count == 0;
  for (int seed = 0; is_seeded && seed < kSeeded; ++seed) add(SeededSample(source, seed, sizes));
  AccuracyReport report = std::move(meter).Finish();
  report.min_snr_db = request.min_snr_db;
  if (is_seeded)
    report.notes.emplace_back(
        "The samples are seeded. A model that was fitted to real data needs real ones: give --inputs.");
  if (!request.chart.empty()) WriteWholeFile(request.chart, ToSvg(report));
  return report;
}

std::string ToString(const AccuracyReport& report) {
  constexpr size_t kMostListed = 10;
  Strings lines = {Format("The other model on {}, against the original on {}, over {}:", report.runner,
                          report.reference, Count(report.samples, "sample"))};
  lines.push_back(AccuracyTable(report.outputs));
  Table layers = {{"layer", "op", "alone", "with what it inherits"}};
  for (const LayerAccuracy& layer : report.layers) {
    if (layers.size() > kMostListed || layer.own_snr_db >= kMostDecibels) break;
    layers.push_back({layer.name, layer.op, Decibels(layer.own_snr_db), Decibels(layer.total_snr_db)});
  }
  if (layers.size() > 1) {
    lines.push_back(Format("Of {}, these add the most error:", Count(std::ssize(report.layers), "layer")));
    lines.push_back(TableText(layers, "llrr"));
  }
  if (std::string fall = SteepestFall(report.layers); !fall.empty()) lines.push_back(std::move(fall));
  for (const std::string& note : report.notes) lines.push_back("Note: " + note);
  if (report.min_snr_db)
    lines.push_back(
        Format("{} {:g} dB.", report.accepted() ? "Each output reaches" : "An output is below", *report.min_snr_db));
  return Join(lines, "\n");
}

}  // namespace opexpand
