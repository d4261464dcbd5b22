#include "opexpand/toolkit/picture.h"

#include <algorithm>
#include <array>

#include "opexpand/formats/file.h"
#include "opexpand/formats/graphviz.h"
#include "opexpand/formats/temporary_folder.h"
#include "opexpand/ir/error.h"
#include "opexpand/runtime/process.h"

namespace opexpand::inline internal {
namespace {

void RunDot(const Strings& command) {
  int status = 0;
  try {
    status = ChildProcess(command).End();
  } catch (const Error& error) {
    ThrowUnsupported("can't start Graphviz's dot ({}); install it, or write a .dot file", error.what());
  }
  if (status != 0) ThrowUnsupported("Graphviz's dot failed");
}

}  // namespace

void WritePicture(const Graph& graph, const DrawingOptions& options, const std::string& path) {
  if (HasExtension(path, ".dot")) return WriteWholeFile(path, GraphvizText(graph, options));
  constexpr std::array<std::string_view, 3> kEndings = {".svg", ".png", ".pdf"};
  const auto* ending = std::ranges::find_if(kEndings, [&](std::string_view each) { return HasExtension(path, each); });
  if (ending == kEndings.end()) ThrowInvalid("{}: a picture's name must end in .dot, .svg, .png or .pdf", path);
  const TemporaryFolder folder;
  WriteWholeFile(folder.File("graph.dot"), GraphvizText(graph, options));
  RunDot({"dot", Format("-T{}", ending->substr(1)), "-o", folder.File("picture"), folder.File("graph.dot")});
  WriteWholeFile(path, MappedFile(folder.File("picture")).text());
}

}  // namespace opexpand::inline internal
