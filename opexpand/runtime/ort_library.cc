#include "opexpand/runtime/ort_library.h"

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>

#include <dlfcn.h>

#include "opexpand/formats/parse.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/model.h"
#include "opexpand/runtime/ort_session.h"

namespace opexpand::inline internal {
namespace {

// The first that takes a model from memory with its external data on disk. Later APIs only append to it.
constexpr uint32_t kApiVersion = 21;

// Some kernels leave parts of their outputs unset, such as the free rows of a cache. With this those are zeros.
struct ZeroingAllocator : OrtAllocator {
  explicit ZeroingAllocator(const OrtMemoryInfo* memory) : OrtAllocator(), info(memory) {
    version = kApiVersion;
    Alloc = [](OrtAllocator*, size_t size) {
      constexpr size_t kAlignment = 64;
      // Kernels read a little beyond a buffer.
      void* const block = std::aligned_alloc(kAlignment, (size / kAlignment + 2) * kAlignment);
      if (block == nullptr) throw std::bad_alloc();
      return std::memset(block, 0, size);
    };
    Reserve = Alloc;
    Free = [](OrtAllocator*, void* block) { std::free(block); };
    Info = [](const OrtAllocator* self) { return static_cast<const ZeroingAllocator*>(self)->info; };
  }

  const OrtMemoryInfo* info;
};

}  // namespace

std::string LibraryFolder() {
  static const std::string kFolder = [] {
    Dl_info library{};
    if (dladdr(&kApiVersion, &library) == 0) ThrowUnsupported("can't tell where opexpand's library is");
    return std::filesystem::absolute(library.dli_fname).parent_path().string();
  }();
  return kFolder;
}

const OrtLibrary& OrtLibrary::Load(const std::string& path) {
  static std::mutex mutex;
  // Never destroyed, since a session may live in a static that is destroyed later.
  static auto& loaded = *new std::map<std::string, OrtLibrary>;
  const std::string file = std::filesystem::absolute(path.empty() ? DefaultOrtLibrary() : path);
  const std::scoped_lock lock(mutex);
  if (!loaded.contains(file)) loaded.emplace(file, OrtLibrary(file));
  return loaded.at(file);
}

OrtLibrary::OrtLibrary(const std::string& path) {
  setenv("ORT_DISABLE_TELEMETRY", "1", /*overwrite=*/0);
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) ThrowInvalid("can't load ONNX Runtime: {}", dlerror());
  const auto entry = reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(library, "OrtGetApiBase"));
  if (entry == nullptr) ThrowInvalid("{} is not ONNX Runtime: it has no OrtGetApiBase", path);
  version_ = entry()->GetVersionString();
  api_ = entry()->GetApi(kApiVersion);
  if (api_ == nullptr) {
    ThrowInvalid("{} is ONNX Runtime {}, but opexpand needs 1.{} or newer", path, version_, kApiVersion);
  }
  Check(api_->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "opexpand", &environment_));
  Check(api_->DisableTelemetryEvents(environment_));
  OrtMemoryInfo* memory = nullptr;
  Check(api_->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
  allocator_ = std::make_shared<ZeroingAllocator>(memory);
  // The environment is the process's, so its host may have registered one already.
  const OrtOwner<OrtStatus> taken(api_->RegisterAllocator(environment_, allocator_.get()), api_->ReleaseStatus);
  // It has no call that tells these.
  limits_ = {.newest_opset = kNewestOpset, .newest_ir_version = onnx::IR_VERSION};
  while (limits_.newest_ir_version > 6 && !Takes(kOldestOpset, limits_.newest_ir_version)) --limits_.newest_ir_version;
  while (limits_.newest_opset > kOldestOpset && !Takes(limits_.newest_opset, 6)) --limits_.newest_opset;
}

bool OrtLibrary::Takes(int opset, int ir_version) const {
  onnx::ModelProto model;
  ParseText(Format(R"(<ir_version: {}, opset_import: ["" : {}]> g (float[1] x) => (float[1] y) {{ y = Abs(x) }})",
                   ir_version, opset),
            model);
  const std::string bytes = model.SerializeAsString();
  OrtSessionOptions* options = nullptr;
  Check(api_->CreateSessionOptions(&options));
  const OrtOwner<OrtSessionOptions> owner(options, api_->ReleaseSessionOptions);
  Check(api_->SetIntraOpNumThreads(options, 1));
  ::OrtSession* session = nullptr;
  const OrtOwner<OrtStatus> refusal(
      api_->CreateSessionFromArray(environment_, bytes.data(), bytes.size(), options, &session), api_->ReleaseStatus);
  if (session != nullptr) api_->ReleaseSession(session);
  return !refusal;
}

void OrtLibrary::Check(OrtStatus* status) const {
  if (status == nullptr) return;
  const OrtOwner<OrtStatus> owner(status, api_->ReleaseStatus);
  std::string message = api_->GetErrorMessage(status);
  message.erase(message.find_last_not_of(" \n") + 1);
  const bool lacking = api_->GetErrorCode(status) == ORT_NOT_IMPLEMENTED ||
                       message.find("is not a registered function/op") != message.npos;
  throw Error(lacking ? ErrorKind::kUnsupported : ErrorKind::kInvalid, message);
}

}  // namespace opexpand::inline internal
