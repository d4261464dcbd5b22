// The options of the commands, as data. Each field is a flag of the command line; see docs/cli.md.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "opexpand/backends/report.h"
#include "opexpand/measure/samples.h"
#include "opexpand/passes/rewrite.h"
#include "opexpand/quantize/report.h"
#include "opexpand/surgery/request.h"

namespace opexpand {

inline namespace internal {
class Precedent;
}

// A value for an input: `tensor`, or else `text`, which is the path of a .npy or .pb file or, to freeze one, JSON.
struct InputValue {
  std::string name;
  Tensor tensor;
  std::optional<std::string> text;
};

// Changes to a model's interface, made in this order before it is rewritten.
struct ModelPreparation {
  NamedBounds dims;
  std::vector<std::pair<std::string, Ints>> shapes;
  std::vector<InputValue> constants;  // One without a value is frozen at its default.
  Strings from;
  Strings to;
  TypeMap conversions;
  // The samples that the model's numbers are fitted to: as ComparisonRequest::inputs and ::values.
  std::string range_inputs;
  std::vector<InputValue> range_values;
  bool const_defaults = false;  // After `constants`, freezes every input that still has a default.
  std::vector<Sample> range_samples;
  // More of them, for `quantize`: it is called until it gives none, and only some are kept.
  std::function<std::optional<Sample>()> next_sample;
  SurgeryRequest surgery;      // After the cut, and before the conversions.
  std::optional<int> pad_nms;  // After the surgery.
};

// Told what a long command is doing. Any may be unset.
struct CommandObserver {
  // `total` is 0 where it is not known.
  std::function<void(std::string_view activity, size_t done, size_t total)> progress;
  // Each rule tried, and each pass with its node count and time.
  std::function<void(const std::string& line)> trace;
};

struct ComparisonRequest {
  // These are checked as well as seeded samples.
  std::string inputs;  // An .npz file, or a folder of those, of .npy files, or in ONNX's test layout.
  std::vector<Sample> samples;
  std::vector<InputValue> values;  // One more sample.
  std::optional<double> rtol;
  std::optional<double> atol;
  std::string ort;  // ONNX Runtime's library, if not the default.
  Strings ort_ops;
  std::string save_failure;
};

// What `check` takes, and `rewrite` too.
struct CheckRequest {
  std::string target;  // As for Toolkit::FindTarget.
  std::optional<int> opset;
  Strings expand;
  Strings keep;
  bool allow_approximate = false;
  bool implicit_casts = false;
  ModelPreparation preparation;
  std::string dump_passes;  // A folder for a model file after each pass.
  CommandObserver observer;
  // If set, the backend judges the result, and `target` may be empty.
  std::optional<BackendRequest> backend;
  ComparisonRequest backend_samples;  // Of this, the samples and ONNX Runtime's settings count.
  bool simplify = false;
  std::optional<double> min_snr_db;  // That each output must reach in narrow arithmetic; 20 by default.
  // For a decoder: the rows of a cache of a fixed size, and the tokens that prefill takes. Samples are then prompts,
  // and the output is a folder.
  std::optional<int> cache;
  std::optional<int> chunk;
};

struct RewriteReport;
struct RunReport;

struct RewriteRequest {
  CheckRequest fit;
  bool partial = false;
  std::optional<ComparisonRequest> verify;  // If set, nothing is written unless the result passes.
  // Files to write. Either may be empty.
  std::string output;
  std::string report;
  bool lists_nodes = false;  // Fill RewriteReport::keep_in_float32 even without a report file.
  bool split = false;        // Leave what is blocked for the CPU. `output` is then a folder.
  // Called once the files are ready, but before they replace any. If it throws, all stays as it was.
  std::function<void(const RewriteReport& report)> before_replacing;
  std::optional<Quantization> quantize;  // On the samples of `fit.preparation`.
  Precedent* precedent = nullptr;        // Only opexpand sets this, for the two graphs of a decoder.
};

struct VerifyRequest {
  ComparisonRequest comparison;
  NamedBounds dims;
  CommandObserver observer;
  std::string target;  // If it computes in float16, the rewritten model is also run so.
};

struct CompareRequest {
  ComparisonRequest comparison;  // Of this, the samples and ONNX Runtime's settings count. With none, they are seeded.
  NamedBounds dims;
  std::optional<BackendRequest> backend;  // Runs the other model.
  std::optional<double> min_snr_db;
  std::string chart;  // An .svg file to write.
  CommandObserver observer;
};

// In a job of several ranks, "{rank}" in a path stands for this one's number.
struct ExecutionRequest {
  // Seeded inputs serve if there are none here.
  std::string inputs;  // A folder of input_N.pb.
  std::vector<InputValue> values;
  NamedBounds dims;
  int threads = 0;
};

struct RunRequest {
  ExecutionRequest execution;
  std::string outputs;  // A folder to write them to.
  bool profile = false;
  std::function<void(const RunReport& report)> before_replacing;  // As for a rewrite.
};

struct BenchRequest {
  ExecutionRequest execution;
  double seconds = 1;
};

struct ShowRequest {
  NamedBounds dims;
  std::string picture;                    // A file to draw into, in the place of the text.
  bool ranges = false;                    // List the interval and the role of each value, in the place of the text.
  bool all_nodes = false;                 // Draw each node even of a large model, and not its blocks.
  std::optional<BackendRequest> backend;  // Tells which nodes the picture marks as the CPU's.
};

}  // namespace opexpand
