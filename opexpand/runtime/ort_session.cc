#include "opexpand/runtime/ort_session.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <mutex>

#include <core/session/onnxruntime_session_options_config_keys.h>

#include "opexpand/formats/parse.h"
#include "opexpand/ir/error.h"
#include "opexpand/runtime/ort_library.h"

namespace opexpand {
namespace {

std::mutex default_mutex;
std::string default_library;

// Calls a function of the C API whose last parameter receives a new object.
template <class T, class Create, class... Args>
OrtOwner<T> Make(const OrtLibrary& ort, void (*release)(T*), Create create, Args... args) {
  T* made = nullptr;
  ort.Check(create(args..., &made));
  return {made, release};
}

struct OrtStorage : Storage {
  explicit OrtStorage(OrtOwner<OrtValue> result) : value(std::move(result)) {}
  OrtOwner<OrtValue> value;
};

// Its C API numbers the types as ONNX does, but for these.
constexpr auto kRenumbered = std::to_array<std::pair<DType, ONNXTensorElementDataType>>(
    {{DType::kUInt2, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2},
     {DType::kInt2, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2},
     {DType::kFloat8E8M0, static_cast<ONNXTensorElementDataType>(ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2 + 1)}});

DType FromOrt(ONNXTensorElementDataType element) {
  const auto* found = std::ranges::find_if(kRenumbered, [&](const auto& each) { return each.second == element; });
  return found != kRenumbered.end() ? found->first : DTypeFromNumber(element);
}

ONNXTensorElementDataType ToOrt(DType dtype) {
  const auto* found = std::ranges::find_if(kRenumbered, [&](const auto& each) { return each.first == dtype; });
  return found != kRenumbered.end() ? found->second : static_cast<ONNXTensorElementDataType>(dtype);
}

Tensor ToTensor(const OrtLibrary& ort, OrtOwner<OrtValue> value) {
  const OrtApi& api = ort.api();
  int is_tensor = 0;
  if (value) ort.Check(api.HasValue(value.get(), &is_tensor));
  if (is_tensor != 0) ort.Check(api.IsTensor(value.get(), &is_tensor));
  if (is_tensor == 0) return {};
  const auto type = Make(ort, api.ReleaseTensorTypeAndShapeInfo, api.GetTensorTypeAndShape, value.get());
  ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  ort.Check(api.GetTensorElementType(type.get(), &element));
  const DType dtype = FromOrt(element);
  if (dtype == DType::kString) return {};
  size_t rank = 0;
  ort.Check(api.GetDimensionsCount(type.get(), &rank));
  Ints sizes(rank);
  ort.Check(api.GetDimensions(type.get(), sizes.data(), rank));
  void* data = nullptr;
  ort.Check(api.GetTensorMutableData(value.get(), &data));
  const std::span bytes(static_cast<const std::byte*>(data), ByteCount(dtype, sizes));
  return {dtype, sizes, std::make_shared<const OrtStorage>(std::move(value)), bytes};
}

OrtOwner<OrtValue> ViewOf(const OrtLibrary& ort, const std::string& name, const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) {
    ThrowUnsupported("input '{}' holds strings, which opexpand can't pass on", name);
  }
  const OrtApi& api = ort.api();
  const auto memory = Make(ort, api.ReleaseMemoryInfo, api.CreateCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault);
  return Make(ort, api.ReleaseValue, api.CreateTensorWithDataAsOrtValue, memory.get(), const_cast<void*>(tensor.data()),
              tensor.bytes().size(), tensor.sizes().data(), tensor.sizes().size(), ToOrt(tensor.dtype()));
}

OrtOwner<OrtSessionOptions> Settings(const OrtLibrary& ort, const OrtOptions& options) {
  const OrtApi& api = ort.api();
  auto settings = Make(ort, api.ReleaseSessionOptions, api.CreateSessionOptions);
  ort.Check(api.SetSessionGraphOptimizationLevel(settings.get(), options.optimize ? ORT_ENABLE_ALL : ORT_DISABLE_ALL));
  ort.Check(api.SetIntraOpNumThreads(settings.get(), options.threads));
  ort.Check(api.SetSessionLogSeverityLevel(settings.get(), ORT_LOGGING_LEVEL_FATAL));
  ort.Check(api.AddSessionConfigEntry(settings.get(), kOrtSessionOptionsModelExternalInitializersFileFolderPath, "/"));
  if (options.frugal) {
    ort.Check(api.DisableCpuMemArena(settings.get()));
    ort.Check(api.AddSessionConfigEntry(settings.get(), kOrtSessionOptionsConfigUseEnvAllocators, "1"));
    ort.Check(api.DisableMemPattern(settings.get()));
    ort.Check(api.AddSessionConfigEntry(settings.get(), kOrtSessionOptionsConfigDisablePrepacking, "1"));
    ort.Check(api.AddSessionConfigEntry(settings.get(), kOrtSessionOptionsConfigAllowIntraOpSpinning, "0"));
  }
  for (const std::string& library : options.op_libraries) {
    ort.Check(api.RegisterCustomOpsLibrary_V2(settings.get(), std::filesystem::absolute(library).c_str()));
  }
  return settings;
}

// A refusal of a node that has lost its version says nothing of the model.
template <class Body>
decltype(auto) BlamingTheStamp(bool stamped, const Body& body) {
  try {
    return body();
  } catch (const Error& refusal) {
    if (!stamped) throw;
    ThrowUnsupported("ONNX Runtime lacks the model's opset, and in its own newest: {}", refusal.what());
  }
}

}  // namespace

std::string DefaultOrtLibrary() {
  const std::scoped_lock lock(default_mutex);
  return default_library.empty() ? LibraryFolder() + "/libopexpand_ort.so" : default_library;
}

void SetDefaultOrtLibrary(const std::string& path) {
  const std::scoped_lock lock(default_mutex);
  default_library = path;
}

struct OrtSession::Impl {
  Impl(onnx::ModelProto& model, const OrtOptions& options)
      : ort(OrtLibrary::Load(options.library)),
        stamped(StampFor(ort.limits(), model)),
        session(nullptr, ort.api().ReleaseSession) {
    for (const onnx::ValueInfoProto& output : model.graph().output()) output_names.push_back(output.name());
    const std::string bytes = model.SerializeAsString();
    const auto settings = Settings(ort, options);
    session = BlamingTheStamp(stamped, [&] {
      return Make(ort, ort.api().ReleaseSession, ort.api().CreateSessionFromArray, ort.environment(), bytes.data(),
                  bytes.size(), settings.get());
    });
  }

  const OrtLibrary& ort;
  bool stamped;
  OrtOwner<::OrtSession> session;
  Strings output_names;
};

OrtSession OrtSession::FromFile(const std::string& path, const OrtOptions& options) {
  onnx::ModelProto model;
  SkimModelFile(path, model);
  return OrtSession(std::make_unique<Impl>(model, options));
}

OrtSession OrtSession::FromText(std::string_view text, const OrtOptions& options) {
  onnx::ModelProto model;
  ParseText(text, model);
  return OrtSession(std::make_unique<Impl>(model, options));
}

OrtSession OrtSession::FromBytes(std::string_view bytes, const OrtOptions& options) {
  onnx::ModelProto model;
  ParseBytes(bytes, model);
  return OrtSession(std::make_unique<Impl>(model, options));
}

OrtSession::OrtSession(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
OrtSession::OrtSession(OrtSession&& other) noexcept = default;
OrtSession& OrtSession::operator=(OrtSession&& other) noexcept = default;
OrtSession::~OrtSession() = default;

std::string OrtSession::Version() { return OrtLibrary::Load("").version(); }

const Strings& OrtSession::output_names() const { return impl_->output_names; }

std::vector<Tensor> OrtSession::Run(const Feeds& inputs) const {
  const OrtLibrary& ort = impl_->ort;
  std::vector<const char*> names;
  std::vector<OrtOwner<OrtValue>> owners;
  std::vector<const OrtValue*> values;
  for (const auto& [name, tensor] : inputs) {
    names.push_back(name.c_str());
    values.push_back(owners.emplace_back(ViewOf(ort, name, tensor)).get());
  }
  std::vector<const char*> wanted;
  for (const std::string& name : impl_->output_names) wanted.push_back(name.c_str());
  std::vector<OrtValue*> results(wanted.size());
  BlamingTheStamp(impl_->stamped, [&] {
    ort.Check(ort.api().Run(impl_->session.get(), nullptr, names.data(), values.data(), values.size(), wanted.data(),
                            wanted.size(), results.data()));
  });
  std::vector<Tensor> outputs;
  outputs.reserve(results.size());
  for (OrtValue* result : results) outputs.push_back(ToTensor(ort, {result, ort.api().ReleaseValue}));
  return outputs;
}

std::function<void()> OrtSession::Bind(const Feeds& inputs, std::span<Tensor> outputs) const {
  const OrtLibrary& ort = impl_->ort;
  const OrtApi& api = ort.api();
  const std::shared_ptr binding = Make(ort, api.ReleaseIoBinding, api.CreateIoBinding, impl_->session.get());
  const std::shared_ptr options = Make(ort, api.ReleaseRunOptions, api.CreateRunOptions);
  for (const auto& [name, tensor] : inputs) {
    ort.Check(api.BindInput(binding.get(), name.c_str(), ViewOf(ort, name, tensor).get()));
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = impl_->output_names.at(i);
    ort.Check(api.BindOutput(binding.get(), name.c_str(), ViewOf(ort, name, outputs[i]).get()));
  }
  return [&ort, session = impl_->session.get(), binding, options] {
    ort.Check(ort.api().RunWithBinding(session, options.get(), binding.get()));
  };
}

}  // namespace opexpand
