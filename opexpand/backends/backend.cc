#include "opexpand/backends/backend.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include <nlohmann/json.hpp>

#include "opexpand/formats/file.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/formats/tensor_file.h"
#include "opexpand/ir/error.h"
#include "opexpand/ir/readers.h"
#include "opexpand/measure/compare.h"

namespace opexpand::inline internal {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr double kImportSeconds = 300;

struct Script {
  std::string_view name;
  std::string_view text;
};

constexpr Script kWorker[] = {
#include "worker.inc"
};
constexpr Script kAdapters[] = {
#include "adapters.inc"
};

std::string CacheFolder() {
  if (const char* chosen = std::getenv("OPEXPAND_CACHE")) return *chosen == 0 ? "" : fs::absolute(chosen) / "answers";
  const char* caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches == '/') return fs::path(caches) / "opexpand/answers";
  const char* home = std::getenv("HOME");
  return home != nullptr && *home == '/' ? fs::path(home) / ".cache/opexpand/answers" : "";
}

Json Settings(const std::string& name) {
  Json settings = {{"name", name}, {"path", ""}, {"cache", CacheFolder()}};
  if (HasExtension(name, ".py")) {
    if (std::error_code error; !fs::is_regular_file(name, error)) ThrowInvalid("there is no adapter '{}'", name);
    settings["path"] = fs::absolute(name).string();
    return settings;
  }
  const Script* adapter = std::ranges::find(kAdapters, name, &Script::name);
  if (adapter == std::end(kAdapters)) {
    ThrowInvalid("unknown backend '{}'; give a .py adapter or one of: {}", name, Join(BuiltinBackendNames()));
  }
  settings["source"] = adapter->text;
  return settings;
}

std::unique_ptr<ChildProcess> StartWorker(const std::string& python) {
  // With -c, Python would import from the current folder first, where any file may be called numpy.py.
  const Strings command = {python, "-B", "-c", "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv.pop())",
                           std::string(kWorker[0].text)};
  try {
    // Out of the reach of Ctrl-C, so that it lives to clean up.
    return std::make_unique<ChildProcess>(command, /*own_session=*/true);
  } catch (const Error& error) {
    ThrowInvalid("can't start {}: {}; name an interpreter with --backend-python", python, error.what());
  }
}

// The worker's next message, after `request` if there is one.
Json Exchange(Channel& worker, const Json& request, double seconds, const std::string& backend) {
  Json message;
  try {
    if (!request.is_null()) worker.SendLine(request.dump(-1, ' ', false, Json::error_handler_t::replace));
    message = Json::parse(worker.ReceiveLine(seconds), nullptr, false);
  } catch (const Channel::Broken&) {
    message = nullptr;
  }
  if (!message.is_object()) ThrowUnsupported("backend {}: its interpreter does not answer", backend);
  if (message.contains("error")) ThrowInvalid("backend {}: {}", backend, message["error"].get<std::string>());
  return message;
}

// Far more than a sound backend needs, also an emulated one.
double UsualTimeout(const Question& question, const fs::path& folder) {
  double megabytes = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    megabytes += static_cast<double>(file.file_size()) / 1e6;
  }
  return 20 + 0.25 * question.model.graph.node_count() + 10 * megabytes;
}

Json Pose(const Question& question, const fs::path& folder, std::optional<double> timeout) {
  const Graph& graph = question.model.graph;
  MakeFolder(folder);
  WriteModel(question.model, folder / "model.onnx");
  Strings inputs;
  Strings unused;
  const std::vector<std::vector<NodeId>> readers = Readers(graph);
  for (const GraphInput& input : graph.inputs) {
    if (input.default_value) continue;
    inputs.push_back(graph.value(input.value).name);
    if (readers[input.value].empty()) unused.push_back(inputs.back());
  }
  for (size_t sample = 0; sample < question.samples.size(); ++sample) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& tensor = question.samples[sample].at(inputs[i]);
      // NumPy has no bfloat16.
      WriteTensor({.tensor = tensor.dtype() == DType::kBFloat16 ? Converted(tensor, DType::kFloat32) : tensor},
                  folder / Format("in_{}_{}.npy", sample, i));
    }
  }
  Strings outputs;
  for (const GraphOutput& output : graph.outputs) outputs.push_back(output.name);
  return {{"folder", folder.string()},
          {"inputs", inputs},
          {"unused", unused},
          {"outputs", outputs},
          {"samples", question.samples.size()},
          {"wants_compiled", question.wants_compiled},
          {"timeout", timeout.value_or(UsualTimeout(question, folder))}};
}

Answer ReadAnswer(const Json& message, const fs::path& folder) {
  if (message["outcome"] != "taken") {
    return {message["words"].get<std::string>(), message["outcome"] == "stopped", message["outcome"] == "late"};
  }
  Answer answer;
  for (const Json& node : message["on_cpu"]) answer.on_cpu.push_back({node[0], node[1]});
  for (const Json& name : message.value("compiled", Json::array())) {
    answer.compiled.push_back(
        {name, std::string(MappedFile(folder / "answer/compiled" / name.get<std::string>()).text())});
  }
  for (const size_t count : message["counts"]) {
    std::vector<Tensor>& outputs = answer.results.emplace_back();
    for (size_t i = 0; i < count; ++i) {
      try {
        outputs.push_back(ReadTensor(folder / Format("answer/out_{}_{}.npy", answer.results.size() - 1, i)).tensor);
      } catch (const Error&) {
        return {.rejection = Format("its output {} is no array of numbers", i)};
      }
    }
  }
  return answer;
}

}  // namespace

Backend::Backend(const BackendRequest& request)
    : name_(request.name), timeout_(request.timeout), worker_(StartWorker(request.python)) {
  const Json hello = Exchange(worker_->channel(), Settings(name_), kImportSeconds, name_);
  folder_ = hello["folder"];
  default_target_ = hello["target"];
  jobs_ = hello["jobs"];
  reports_placement_ = hello["placement"];
  const std::string precision = hello["precision"];
  precision_ = DTypeFromName(precision).value_or(DType::kUnknown);
  if (precision != "none" && !IsFloat(precision_)) {
    ThrowInvalid("backend {}: PRECISION is '{}', not 'none' or one of {}", name_, precision, kFloatTypes);
  }
  if (const std::string version = hello["version"]; !version.empty()) name_ += " " + version;
}

void Backend::Ask(std::span<const Question> questions, std::optional<double> seconds,
                  const std::function<void(size_t, const Answer&)>& answered) {
  const auto folder = [&](size_t index) { return fs::path(folder_) / Format("question{}", index); };
  Json requests = Json::array();
  double patience = kImportSeconds;
  for (size_t i = 0; i < questions.size(); ++i) {
    requests.push_back(Pose(questions[i], folder(i), timeout_));
    patience += requests.back()["timeout"].get<double>();
  }
  for (size_t i = 0; i < questions.size(); ++i) {
    const Clock::time_point before = Clock::now();
    const Json batch = i == 0 ? Json{{"questions", requests}, {"seconds", seconds.value_or(patience)}} : Json();
    const Json message = Exchange(worker_->channel(), batch, patience, name_);
    start_ += Clock::now() - before;
    asked_ += message["outcome"] == "late" ? 0 : 1;
    cached_ += message.contains("cached") ? 1 : 0;
    seconds_ += message["seconds"].get<double>() / static_cast<double>(std::min(jobs_, questions.size()));
    const size_t index = message["index"];
    answered(index, ReadAnswer(message, folder(index)));
    fs::remove_all(folder(index));
  }
}

}  // namespace opexpand::inline internal

namespace opexpand {

Strings BuiltinBackendNames() {
  Strings names;
  for (const Script& adapter : kAdapters) names.emplace_back(adapter.name);
  return names;
}

}  // namespace opexpand
