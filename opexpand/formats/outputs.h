// Adds models and tensors to a batch of files, for a command that writes more than one.
#pragma once

#include <map>
#include <set>
#include <string>

#include "opexpand/formats/file_batch.h"
#include "opexpand/formats/tensor_file.h"
#include "opexpand/ir/model.h"

namespace opexpand::inline internal {

// As WriteModel. Returns the path of its data file, if it has one.
std::string AddModel(const Model& model, const std::string& path, FileBatch& files,
                     AtomicFile::Replaces replaces = AtomicFile::Replaces::kTarget);
// Binary models, by their paths in one folder, whose weights all go to DATA_STEM.data. Returns that file's path, if
// any.
std::string AddModelsWithOneDataFile(const std::vector<std::pair<std::string, const Model*>>& models,
                                     const std::string& data_stem, FileBatch& files);
// As WriteTensor.
void AddTensor(const NamedTensor& named, const std::string& path, FileBatch& files);

// The files of external data that the graph's tensors were read from.
std::set<const MappedFile*> DataFilesOf(const Graph& graph);

// The data files that earlier models of these names have left in the folder. By each name, it gets the one in use now.
Strings UnusedDataFiles(const std::string& folder, const std::map<std::string, std::string>& data_files);

}  // namespace opexpand::inline internal
