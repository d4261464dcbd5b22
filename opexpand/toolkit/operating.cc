#include "opexpand/toolkit/operating.h"

#include <algorithm>
#include <cctype>

#include "opexpand/formats/counts.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/formats/pixel_order.h"
#include "opexpand/surgery/interface.h"
#include "opexpand/surgery/lowering.h"
#include "opexpand/toolkit/input_files.h"
#include "opexpand/verify/surgery_check.h"

namespace opexpand::inline internal {
namespace {

Dim BatchSize(const std::string& text) {
  const auto is_of_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (std::isdigit(static_cast<unsigned char>(text[0])) == 0 && std::ranges::all_of(text, is_of_name)) {
    return Dim::Symbol(text);
  }
  const int64_t size = ParseCount(text).value_or(0);
  if (size < 1) ThrowInvalid("it takes a number of rows, or a name such as 'batch' for any number");
  return size;
}

bool HasInput(const Model& model, const std::string& name) {
  const Graph& graph = model.graph;
  return std::ranges::any_of(graph.inputs, [&](const GraphInput& x) { return graph.value(x.value).name == name; });
}

bool HasDim(const Model& model, const std::string& name) { return std::ranges::count(DimNames(model.graph), name) > 0; }

// Takes from the first model's preparation what only the second has. What neither has is the first's to refuse.
ModelPreparation ShareOf(const Model& second, const Model& first, ModelPreparation& preparation) {
  ModelPreparation share = {.const_defaults = preparation.const_defaults};
  for (const auto& [name, bounds] : NamedBounds(preparation.dims)) {
    if (!HasDim(second, name)) continue;
    share.dims[name] = bounds;
    if (!HasDim(first, name)) preparation.dims.erase(name);
  }
  const auto hand_over = [&](auto& from, auto& to, auto name_of) {
    const auto moved = std::ranges::stable_partition(
        from, [&](const std::string& name) { return HasInput(first, name) || !HasInput(second, name); }, name_of);
    to.assign(moved.begin(), moved.end());
    from.erase(moved.begin(), moved.end());
  };
  hand_over(preparation.shapes, share.shapes, &std::pair<std::string, Ints>::first);
  hand_over(preparation.constants, share.constants, &InputValue::name);
  return share;
}

std::vector<PixelSteps> PlanAllPixels(Model& model, const SurgeryRequest& request, const Target& target,
                                      const Context& context) {
  std::vector<PixelSteps> all;
  for (const std::string& input : request.pixels) {
    const auto plan = [&] {
      if (std::ranges::count(request.pixels, input) > 1) ThrowInvalid("it is given twice");
      GraphValue& value = model.graph.value(InputNamed(model.graph, input).value);
      if (PixelOrderOf(value)) ThrowInvalid("it takes frames already");
      all.push_back(PlanPixels(model, input, request, target, context));
      if (!request.batch.empty() && value.abstract.shape.rank() < 4) ThrowInvalid("it has no axis for --batch");
      RecordPixelOrder(request.bgr ? PixelOrder::kBgr : PixelOrder::kRgb, value);
    };
    WithContext([&] { return "--pixels " + input; }, plan);
  }
  return all;
}

}  // namespace

bool AsksForSurgery(const SurgeryRequest& request) {
  if (request.then.empty() && !request.connect.empty()) ThrowInvalid("--connect needs --then");
  if (request.pixels.empty() && (request.bgr || !request.mean.empty() || !request.std_dev.empty())) {
    ThrowInvalid("--mean, --std and --bgr need --pixels");
  }
  return !request.then.empty() || !request.batch.empty() || !request.pixels.empty();
}

PreparedModel Operate(const Model& original, const ModelPreparation& preparation, const Preparer& prepare,
                      const Target& target, const Context& context) {
  const SurgeryRequest& request = preparation.surgery;
  const auto naming_then = [&] { return "--then " + request.then; };
  Surgery surgery;
  ModelPreparation own = preparation;
  NamedBounds of_batch;
  if (!HasDim(original, request.batch)) of_batch.insert(own.dims.extract(request.batch));
  std::optional<PreparedModel> second;
  if (!request.then.empty()) {
    const Model model = WithContext([] { return "--then"; }, [&] { return ReadModel(request.then, context.ops); });
    second = WithContext(naming_then, [&] { return prepare(model, ShareOf(model, original, own)); });
    surgery.second = {model, request.then, second->frozen_inputs};
  }
  PreparedModel prepared = prepare(original, own);
  surgery.first = {prepared.cut_original.value_or(original), "", std::exchange(prepared.frozen_inputs, {})};
  surgery.is_cut = prepared.cut_original.has_value();
  Model& model = prepared.model;
  if (second) {
    surgery.junction = WithContext(naming_then, [&] { return Append(model, second->model, request.connect, context); });
  }
  surgery.pixels = PlanAllPixels(model, request, target, context);
  if (!request.batch.empty()) {
    surgery.rows = WithContext([&] { return "--batch " + request.batch; },
                               [&] { return SetBatch(model, BatchSize(request.batch), context); });
    ApplyDims(model, of_batch);
  }
  Model plain = model;
  for (const PixelSteps& steps : surgery.pixels) {
    TakePixelsPlainly(plain.graph, steps, context);
    TakePixels(model.graph, steps, context);
  }
  prepared.cut_original = surgery.result.model = Writable(std::move(plain), context);
  prepared.surgery = std::make_shared<const Surgery>(std::move(surgery));
  return prepared;
}

void AddSurgeryWarnings(const PreparedModel& prepared, Strings& warnings) {
  if (!prepared.surgery) return;
  for (const PixelSteps& steps : prepared.surgery->pixels) {
    if (steps.frame_type == DType::kUInt8) continue;
    warnings.push_back(
        Format("the target takes no uint8, so input '{}' takes its frames as floats from 0 to 255", steps.input));
  }
}

void ProtectAppended(const PreparedModel& prepared, const Strings& files, const Toolkit& toolkit) {
  if (!prepared.surgery || !prepared.surgery->second) return;
  const Subject appended = {prepared.surgery->second->model, prepared.surgery->second->path};
  const InputFiles inputs(toolkit, appended);
  for (const std::string& file : files) WithContext([] { return "--then"; }, [&] { inputs.Protect(file); });
}

void VerifySurgery(const PreparedModel& prepared, const std::string& path, const VerifyOptions& options,
                   const Toolkit& toolkit, Verification& verification) {
  if (!prepared.surgery || verification.verdict() == Verdict::kFailed) return;
  Surgery surgery = *prepared.surgery;
  if (!surgery.is_cut) surgery.first.path = path;
  CheckSurgery(surgery, toolkit.context(), options, verification);
}

}  // namespace opexpand::inline internal
