// A program that has an fmt, an spdlog and an ONNX Runtime of its own, all older than opexpand's.
#include <cstdio>

#include <core/session/onnxruntime_c_api.h>
#include <opexpand/opexpand.h>
#include <spdlog/spdlog.h>

int main() try {
  spdlog::info("own fmt {}, own ONNX Runtime {}", FMT_VERSION / 10000, OrtGetApiBase()->GetVersionString());
  const opexpand::Toolkit toolkit;
  const opexpand::Model model =
      toolkit.Parse(R"(<ir_version: 10, opset_import: ["" : 20]> g (float[2,3] x) => (float[2,3] y) { y = Gelu(x) })");
  const opexpand::RewriteReport report =
      toolkit.RewriteModel({model}, {.fit = {.target = "core"}, .verify = opexpand::ComparisonRequest()});
  spdlog::info("{}", ToString(report.verification.value()));
  opexpand::ThrowInvalid("a message about {}", opexpand::DType::kFloat16);
} catch (const std::exception& error) {
  std::puts(error.what());
  return 0;
}
