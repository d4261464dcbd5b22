#include "opexpand/toolkit/compiled_files.h"

#include <filesystem>

#include "opexpand/formats/chain_folder.h"
#include "opexpand/ir/error.h"

namespace opexpand::inline internal {
namespace {

namespace fs = std::filesystem;

// Each part of a split model has a folder of its own, since the vendor's files may name each other.
std::vector<std::pair<fs::path, std::string_view>> PlacesOf(const RewriteReport& report,
                                                            const RewriteRequest& request) {
  std::vector<std::pair<fs::path, std::string_view>> places;
  if (!request.fit.backend) return places;
  const fs::path folder = request.fit.backend->save_compiled;
  const auto add = [&](const BackendReport& answer, const fs::path& own) {
    for (const CompiledFile& file : answer.compiled) places.emplace_back(own / file.name, file.bytes);
  };
  if (report.backend) add(*report.backend, folder);
  auto answer = report.part_backends.begin();
  for (size_t index = 0; report.chain && index < report.chain->parts.size(); ++index) {
    if (report.chain->parts[index].on_target) add(*answer++, folder / fs::path(PartFile(*report.chain, index)).stem());
  }
  return places;
}

}  // namespace

void ProtectFromCompiled(const InputFiles& files, const RewriteReport& report, const RewriteRequest& request) {
  for (const auto& [path, bytes] : PlacesOf(report, request)) {
    WithContext([] { return "--save-compiled"; }, [&] { files.Protect(path); });
    for (const std::string& other :
         {request.output, request.output + ".data", request.report, request.fit.backend.value().learn}) {
      if (IsSameFile(path, other)) ThrowInvalid("--save-compiled would write {} too", other);
    }
  }
}

void AddCompiled(const RewriteReport& report, const RewriteRequest& request, FileBatch& files) {
  for (const auto& [path, bytes] : PlacesOf(report, request)) {
    MakeFolder(path.parent_path());
    files.Add(path, bytes);
  }
}

}  // namespace opexpand::inline internal
