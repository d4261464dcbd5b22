#include "opexpand/toolkit/input_files.h"

#include <algorithm>
#include <filesystem>

#include "opexpand/formats/chain_folder.h"
#include "opexpand/images/image.h"
#include "opexpand/ir/error.h"
#include "opexpand/runtime/ort_session.h"

namespace opexpand::inline internal {

namespace fs = std::filesystem;

bool IsSameFile(const std::string& a, const std::string& b) {
  if (a.empty() || b.empty()) return false;
  std::error_code error;
  const auto resolved = [&](const std::string& path) { return fs::weakly_canonical(fs::absolute(path, error), error); };
  return fs::equivalent(a, b, error) || (resolved(a) == resolved(b) && !error);
}

InputFiles::InputFiles(const Toolkit& toolkit, const Subject& model) {
  AddModel(model);
  for (const std::string& path : toolkit.loaded_files()) Add(path, "a plugin or a rule file");
}

void InputFiles::AddModel(const Subject& model) {
  models_.emplace_back(&model, DataFilesOf(model.model.graph));
  if (!IsChainFolder(model.path)) return;
  for (const std::string& file : FilesReplacedBy({}, model.path)) Add(file, "a part of the model");
}

void InputFiles::Add(const std::string& path, std::string role) {
  std::error_code error;
  if (!fs::is_directory(path, error)) {
    if (fs::is_regular_file(path, error)) files_.emplace_back(path, std::move(role));
    return;
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    const std::string name = entry.path().filename();
    const bool is_tensor = HasExtension(name, ".npy") || HasExtension(name, ".npz") ||
                           (name.starts_with("input_") && HasExtension(name, ".pb"));
    if (is_tensor || IsImageName(name) || name.starts_with("test_data_set_")) Add(entry.path(), role);
  }
}

void InputFiles::Add(const std::vector<InputValue>& values) {
  for (const InputValue& value : values) {
    if (value.text) Add(*value.text, Format("the value of input '{}'", value.name));
  }
}

void InputFiles::Add(const ComparisonRequest& comparison) {
  Add(comparison.inputs, "a sample");
  Add(comparison.values);
  std::error_code error;
  for (fs::recursive_directory_iterator entry(comparison.inputs, error); entry != end(entry); entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with("test_data_set_")) entry.disable_recursion_pending();
    if (name.starts_with("output_") && HasExtension(name, ".pb")) Add(entry->path(), "a sample");
  }
  for (const std::string& library : comparison.ort_ops) Add(library, "a library of custom ops");
  Add(comparison.ort.empty() ? DefaultOrtLibrary() : comparison.ort, "ONNX Runtime");
}

void InputFiles::ProtectAllButModel(const std::string& output) const {
  if (output.empty()) return;
  for (const auto& [model, data_files] : models_) {
    if (std::ranges::any_of(data_files, [&](const MappedFile* file) { return file->IsAt(output); })) {
      ThrowInvalid("{} holds the weights of {}, and won't be replaced", output, model->path);
    }
  }
  for (const auto& [path, role] : files_) {
    if (IsSameFile(path, output)) ThrowInvalid("{} is {}, and won't be replaced", output, role);
  }
}

void InputFiles::ProtectFromFailure(const std::string& folder) const {
  if (folder.empty()) return;
  for (const char* name : {"original.onnx", "rewritten.onnx", "test_data_set_0/input_0.pb"}) {
    Protect(fs::path(folder) / name);
  }
}

void InputFiles::Protect(const std::string& output) const {
  ProtectAllButModel(output);
  for (const auto& [model, data_files] : models_) {
    if (IsSameFile(model->path, output)) ThrowInvalid("{} would take the place of the model", output);
  }
}

}  // namespace opexpand::inline internal
