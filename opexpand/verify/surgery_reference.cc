#include "opexpand/verify/surgery_reference.h"

#include <algorithm>
#include <filesystem>

#include "opexpand/formats/model_file.h"
#include "opexpand/formats/runtime_model.h"

namespace opexpand::inline internal {
namespace {

// In float32, as NumPy computes (frame[..., ::-1] - mean) / std for arrays of that type.
Tensor Normalised(const Tensor& frame, const PixelSteps& steps, DType dtype) {
  const int64_t channels = std::ssize(steps.mean);
  Ints sizes = frame.sizes();
  std::rotate(sizes.begin() + steps.channel_axis, sizes.end() - 1, sizes.end());
  const int64_t plane = ElementCount(std::span(sizes).subspan(steps.channel_axis + 1));
  std::vector<double> values(frame.element_count());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t channel = i / plane % channels;
    const int64_t pixel = i / plane / channels * plane + i % plane;
    const double byte = frame.DoubleAt(pixel * channels + (steps.bgr ? channels - 1 - channel : channel));
    const auto normalise = [&]<class T>(T x) {
      return (x - static_cast<T>(steps.mean[channel])) / static_cast<T>(steps.std_dev[channel]);
    };
    values[i] = dtype == DType::kFloat64 ? normalise(byte) : normalise(static_cast<float>(byte));
  }
  return Tensor::FromDoubles(dtype, sizes, values);
}

// Calls copy(offset in the whole, offset in the part, length), in bytes, for each stretch of one of `count` equal
// parts.
template <class Copy>
void ForEachStretch(const Tensor& part, int64_t axis, int64_t index, int64_t count, const Copy& copy) {
  if (!IsCompute(part.dtype())) ThrowUnsupported("rows of {} can't be taken apart", part.dtype());
  const int64_t length = ByteCount(part.dtype(), std::span(part.sizes()).subspan(axis));
  for (int64_t offset = 0; offset < std::ssize(part.bytes()); offset += length) {
    copy(offset * count + index * length, offset, length);
  }
}

Tensor PartOf(const Tensor& whole, int64_t axis, int64_t index, int64_t count) {
  Ints sizes = whole.sizes();
  sizes[axis] /= count;
  Tensor part = Tensor::Allocate(whole.dtype(), sizes);
  ForEachStretch(part, axis, index, count, [&](int64_t in_whole, int64_t in_part, int64_t length) {
    std::copy_n(whole.data<std::byte>() + in_whole, length, part.mutable_data<std::byte>() + in_part);
  });
  return part;
}

Tensor Concatenated(const std::vector<Tensor>& parts, int64_t axis) {
  Ints sizes = parts[0].rank() > 0 ? parts[0].sizes() : Ints{1};
  sizes.at(axis) *= std::ssize(parts);
  Tensor whole = Tensor::Allocate(parts[0].dtype(), sizes);
  for (int64_t index = 0; index < std::ssize(parts); ++index) {
    const Tensor& part = parts[index];
    if (part.sizes() != parts[0].sizes()) ThrowUnsupported("the rows' results differ in shape");
    ForEachStretch(part, axis, index, std::ssize(parts), [&](int64_t in_whole, int64_t in_part, int64_t length) {
      std::copy_n(part.data<std::byte>() + in_part, length, whole.mutable_data<std::byte>() + in_whole);
    });
  }
  return whole;
}

DType InputType(const Surgery& surgery, const std::string& name) {
  for (const SurgerySource* source : {&surgery.first, surgery.second ? &*surgery.second : &surgery.first}) {
    const Graph& graph = source->model.graph;
    for (const GraphInput& input : graph.inputs) {
      if (graph.value(input.value).name == name) return graph.value(input.value).abstract.dtype;
    }
  }
  return DType::kUnknown;
}

}  // namespace

std::string HostedSource::Bytes() {
  std::string path = source_.path;
  if (!std::filesystem::is_regular_file(path)) WriteModel(source_.model, path = folder_.emplace().File("model.onnx"));
  onnx::ModelProto proto;
  SkimModelFile(path, proto);
  return proto.SerializeAsString();
}

Feeds HostedSource::Run(const Feeds& inputs) {
  Feeds all = source_.frozen_inputs;
  all.insert(inputs.begin(), inputs.end());
  Attempt attempt = hosted_.Run(InputsFor(source_.model.graph, all));
  if (attempt.refusal) throw Error(*attempt.refusal);
  for (const GraphOutput& output : source_.model.graph.outputs) {
    if (!attempt.outputs.contains(output.name)) ThrowUnsupported("output '{}' is not a tensor of numbers", output.name);
  }
  return std::move(attempt.outputs);
}

SurgeryReference::SurgeryReference(const Surgery& surgery, OrtHost& host)
    : surgery_(surgery), first_(surgery.first, host) {
  if (surgery.second) second_.emplace(*surgery.second, host);
}

Feeds SurgeryReference::RunJoined(const Feeds& inputs) {
  Feeds outputs = first_.Run(inputs);
  if (!second_) return outputs;
  Feeds handed_on = inputs;
  for (const auto& [input, output] : surgery_.junction.feeders) handed_on[input] = outputs.at(output);
  for (const auto& [name, tensor] : second_->Run(handed_on)) outputs[surgery_.junction.outputs.at(name)] = tensor;
  return outputs;
}

Feeds SurgeryReference::RunRows(const Feeds& inputs, const RowAxes& axes) {
  const auto& [first_input, first_axis] = *axes.inputs.begin();
  const int64_t runs = inputs.at(first_input).sizes().at(first_axis) / axes.old_batch;
  std::map<std::string, std::vector<Tensor>> results;
  for (int64_t run = 0; run < runs; ++run) {
    Feeds row = inputs;
    for (const auto& [name, axis] : axes.inputs) row[name] = PartOf(inputs.at(name), axis, run, runs);
    const Feeds outputs = RunJoined(row);
    for (const auto& [name, axis] : axes.outputs) results[name].push_back(outputs.at(name));
  }
  Feeds outputs;
  for (const auto& [name, parts] : results) outputs[name] = Concatenated(parts, axes.outputs.at(name));
  return outputs;
}

Attempt SurgeryReference::Run(Feeds inputs) {
  return Try([&] {
    for (const PixelSteps& steps : surgery_.pixels) {
      inputs[steps.input] = Normalised(inputs.at(steps.input), steps, InputType(surgery_, steps.input));
    }
    return surgery_.rows ? RunRows(inputs, *surgery_.rows) : RunJoined(inputs);
  });
}

std::string SurgeryReference::description() const {
  return Format("{}{}{}", second_ ? "the two models in turn" : "the original",
                surgery_.pixels.empty() ? "" : " on normalised frames", surgery_.rows ? ", run once for each row" : "");
}

}  // namespace opexpand::inline internal
