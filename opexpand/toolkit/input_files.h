// The files that a command reads, so that it writes over none of them.
#pragma once

#include <string>
#include <vector>

#include "opexpand/formats/outputs.h"
#include "opexpand/toolkit/toolkit.h"

namespace opexpand::inline internal {

class InputFiles {
 public:
  // Starts with the model, its weights, and the toolkit's plugins and rule files.
  InputFiles(const Toolkit& toolkit, const Subject& model);

  void AddModel(const Subject& model);
  // `role` completes "it is ...". A folder stands for the samples in it.
  void Add(const std::string& path, std::string role);
  void Add(const std::vector<InputValue>& values);
  void Add(const ComparisonRequest& comparison);

  // Throws if the path leads to one of them, under any name.
  void Protect(const std::string& output) const;
  // The same, but a rewrite may take the place of its model.
  void ProtectAllButModel(const std::string& output) const;
  // The same for all that a failed verification saves into the folder.
  void ProtectFromFailure(const std::string& folder) const;

 private:
  std::vector<std::pair<const Subject*, std::set<const MappedFile*>>> models_;  // Each with its data files.
  std::vector<std::pair<std::string, std::string>> files_;
};

// Whether they are one file, or would be once written.
bool IsSameFile(const std::string& a, const std::string& b);

}  // namespace opexpand::inline internal
