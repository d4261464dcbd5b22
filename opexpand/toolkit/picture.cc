#include "opexpand/toolkit/picture.h"

#include <algorithm>
#include <array>
#include <cstring>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "opexpand/formats/file.h"
#include "opexpand/formats/graphviz.h"
#include "opexpand/formats/temporary_folder.h"
#include "opexpand/ir/error.h"

namespace opexpand {
namespace {

void RunDot(Strings arguments) {
  std::vector<char*> argv;
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  pid_t child = 0;
  if (const int error = posix_spawnp(&child, argv[0], nullptr, nullptr, argv.data(), environ); error != 0) {
    ThrowUnsupported("can't start Graphviz's dot ({}); install it, or write a .dot file", std::strerror(error));
  }
  int status = 0;
  if (waitpid(child, &status, 0) != child || status != 0) ThrowUnsupported("Graphviz's dot failed");
}

}  // namespace

void WritePicture(const Graph& graph, const std::string& path) {
  if (HasExtension(path, ".dot")) return WriteWholeFile(path, GraphvizText(graph));
  constexpr std::array<std::string_view, 3> kEndings = {".svg", ".png", ".pdf"};
  const auto* ending = std::ranges::find_if(kEndings, [&](std::string_view each) { return HasExtension(path, each); });
  if (ending == kEndings.end()) ThrowInvalid("{}: a picture's name must end in .dot, .svg, .png or .pdf", path);
  const TemporaryFolder folder;
  WriteWholeFile(folder.File("graph.dot"), GraphvizText(graph));
  RunDot({"dot", Format("-T{}", ending->substr(1)), "-o", folder.File("picture"), folder.File("graph.dot")});
  WriteWholeFile(path, MappedFile(folder.File("picture")).text());
}

}  // namespace opexpand
