#include "tests/support/support.h"

#include <fstream>
#include <sstream>

#include "opexpand/ir/walk.h"
#include "opexpand/measure/stated_values.h"

namespace opexpand::test {

const Toolkit& SharedToolkit() {
  static const Toolkit toolkit;
  return toolkit;
}

Model Parse(std::string_view text, int opset) {
  if (text.find("opset_import") != std::string_view::npos) return SharedToolkit().Parse(text);
  return SharedToolkit().Parse(
      Format(R"(<ir_version: 10, opset_import: ["" : {}, "com.microsoft" : 1]> {})", opset, text));
}

Tensor TensorOf(const std::string& json, DType dtype) { return TensorFromJson(json, dtype); }

Target TargetOf(const std::string& toml) { return Target::Parse(toml, "mine.toml", SharedToolkit().ops()); }

std::vector<Tensor> RunModel(const Model& model, const Feeds& inputs) {
  return SharedToolkit().Compile(model).Run(inputs);
}

std::string Mismatch(const Tensor& actual, const Tensor& expected) { return Compare(actual, expected).mismatch; }

std::set<std::string> OpsOf(const Graph& graph) {
  std::set<std::string> ops;
  ForEachNode(graph, [&](const Graph&, const Node& node) { ops.insert(node.op.name()); });
  return ops;
}

std::string ErrorOf(const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

std::string ReadFile(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  return (std::ostringstream() << file.rdbuf()).str();
}

void WriteFile(const std::string& path, std::string_view contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

}  // namespace opexpand::test
