#include "opexpand/verify/ort_session.h"

#include <filesystem>

#include <core/session/onnxruntime_cxx_api.h>
#include <core/session/onnxruntime_session_options_config_keys.h>

#include "opexpand/formats/runtime_model.h"
#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

// ONNX Runtime has no call that tells these. They are those of version 1.24.
RuntimeNeeds Needs(const OrtOptions& options) {
  return {.newest_opset = 25, .newest_ir_version = 13, .exposed = options.exposed};
}

// Never destroyed, since a session may live in a static that is destroyed later.
const Ort::Env& Environment() {
  static const auto* const environment = new Ort::Env(ORT_LOGGING_LEVEL_FATAL, "opexpand");
  return *environment;
}

[[noreturn]] void Rethrow(const Ort::Exception& refusal) {
  std::string message = refusal.what();
  message.erase(message.find_last_not_of(" \n") + 1);
  const bool lacking = refusal.GetOrtErrorCode() == ORT_NOT_IMPLEMENTED ||
                       message.find("is not a registered function/op") != message.npos;
  throw Error(lacking ? ErrorKind::kUnsupported : ErrorKind::kInvalid, message);
}

struct OrtStorage : Storage {
  explicit OrtStorage(Ort::Value result) : value(std::move(result)) {}
  Ort::Value value;
};

Tensor ToTensor(Ort::Value value) {
  if (!value.HasValue() || !value.IsTensor()) return {};
  const Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
  const DType dtype = DTypeFromNumber(type.GetElementType());
  if (dtype == DType::kString) return {};
  const Ints sizes = type.GetShape();
  const std::span bytes(static_cast<const std::byte*>(value.GetTensorRawData()), ByteCount(dtype, sizes));
  return {dtype, sizes, std::make_shared<const OrtStorage>(std::move(value)), bytes};
}

Ort::Value ViewOf(const std::string& name, const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) {
    ThrowUnsupported("input '{}' holds strings, which opexpand can't pass on", name);
  }
  return Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault),
                                  const_cast<void*>(tensor.data()), tensor.bytes().size(), tensor.sizes().data(),
                                  tensor.sizes().size(), static_cast<ONNXTensorElementDataType>(tensor.dtype()));
}

}  // namespace

struct OrtSession::Impl {
  Ort::Session session;
  Strings output_names;
};

OrtSession OrtSession::FromFile(const std::string& path, const OrtOptions& options) {
  return {RuntimeBytesOfFile(path, Needs(options)), "/", options};
}

OrtSession OrtSession::FromText(std::string_view text, const OrtOptions& options) {
  return {RuntimeBytesOfText(text, Needs(options)), "", options};
}

OrtSession::OrtSession(const std::string& bytes, const std::string& folder, const OrtOptions& options) try {
  const Ort::Env& environment = Environment();
  Ort::SessionOptions settings;
  settings.SetGraphOptimizationLevel(options.optimize ? ORT_ENABLE_ALL : ORT_DISABLE_ALL);
  settings.SetIntraOpNumThreads(options.threads);
  settings.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  if (!folder.empty()) {
    settings.AddConfigEntry(kOrtSessionOptionsModelExternalInitializersFileFolderPath, folder.c_str());
  }
  for (const std::string& library : options.op_libraries) {
    settings.RegisterCustomOpsLibrary(std::filesystem::absolute(library).c_str());
  }
  impl_ = std::make_unique<Impl>(Ort::Session(environment, bytes.data(), bytes.size(), settings));
  impl_->output_names = impl_->session.GetOutputNames();
} catch (const Ort::Exception& refusal) {
  Rethrow(refusal);
}

OrtSession::OrtSession(OrtSession&& other) noexcept = default;
OrtSession& OrtSession::operator=(OrtSession&& other) noexcept = default;
OrtSession::~OrtSession() = default;

std::string OrtSession::Version() { return Ort::GetVersionString(); }

const Strings& OrtSession::output_names() const { return impl_->output_names; }

std::vector<Tensor> OrtSession::Run(const Feeds& inputs) const try {
  std::vector<const char*> names;
  std::vector<Ort::Value> values;
  for (const auto& [name, tensor] : inputs) {
    names.push_back(name.c_str());
    values.push_back(ViewOf(name, tensor));
  }
  std::vector<const char*> wanted;
  for (const std::string& name : impl_->output_names) wanted.push_back(name.c_str());
  std::vector<Tensor> outputs;
  for (Ort::Value& value : impl_->session.Run(Ort::RunOptions(nullptr), names.data(), values.data(), values.size(),
                                              wanted.data(), wanted.size())) {
    outputs.push_back(ToTensor(std::move(value)));
  }
  return outputs;
} catch (const Ort::Exception& refusal) {
  Rethrow(refusal);
}

std::function<void()> OrtSession::Bind(const Feeds& inputs, std::span<Tensor> outputs) const try {
  const auto binding = std::make_shared<Ort::IoBinding>(impl_->session);
  for (const auto& [name, tensor] : inputs) binding->BindInput(name.c_str(), ViewOf(name, tensor));
  for (size_t i = 0; i < outputs.size(); ++i) {
    binding->BindOutput(impl_->output_names.at(i).c_str(), ViewOf(impl_->output_names[i], outputs[i]));
  }
  return [&session = impl_->session, binding, options = std::make_shared<Ort::RunOptions>()] {
    try {
      session.Run(*options, *binding);
    } catch (const Ort::Exception& refusal) {
      Rethrow(refusal);
    }
  };
} catch (const Ort::Exception& refusal) {
  Rethrow(refusal);
}

}  // namespace opexpand
