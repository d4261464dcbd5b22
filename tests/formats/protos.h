// Makes and inspects model files with libonnx alone, so that tests don't judge the reader and writer by each other.
#pragma once

#include <string>

#include <gmock/gmock.h>
#include <onnx/checker.h>
#include <onnx/defs/parser.h>

#include "opexpand/formats/temporary_folder.h"
#include "tests/support/support.h"

namespace opexpand::test {

inline std::string WithHeader(const std::string& graph, int opset = 18, int ir_version = 8) {
  return Format(R"(<ir_version: {}, opset_import: ["": {}, "local": 1]> {})", ir_version, opset, graph);
}

inline onnx::ModelProto ProtoOf(const std::string& text) {
  onnx::ModelProto model;
  const auto status = onnx::OnnxParser::Parse(model, text);
  EXPECT_TRUE(status.IsOK()) << status.ErrorMessage();
  return model;
}

// The message in the file, which must pass ONNX's checker with its inference.
inline onnx::ModelProto Checked(const std::string& path) {
  EXPECT_NO_THROW(onnx::checker::check_model(path, true)) << path;
  onnx::ModelProto model;
  EXPECT_TRUE(model.ParseFromString(ReadFile(path)));
  return model;
}

class FileTest : public testing::Test {
 protected:
  std::string Path(const std::string& name) const { return folder_.File(name); }

  std::string Saved(const onnx::ModelProto& proto, const std::string& name = "in.onnx") const {
    WriteFile(Path(name), proto.SerializeAsString());
    return Path(name);
  }
  Model Loaded(const onnx::ModelProto& proto) const { return SharedToolkit().Load(Saved(proto)); }

  onnx::ModelProto Written(Model model) const {
    InferGraph(model.graph, SharedToolkit().infer());
    Toolkit::Save(model, Path("out.onnx"));
    return Checked(Path("out.onnx"));
  }

 private:
  TemporaryFolder folder_;
};

}  // namespace opexpand::test
