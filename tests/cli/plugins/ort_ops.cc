// A library of custom ops for ONNX Runtime, with a kernel for test.Twice.
#define ORT_API_MANUAL_INIT
#include <core/session/onnxruntime_lite_custom_op.h>

namespace {

void Twice(const Ort::Custom::Tensor<float>& x, Ort::Custom::Tensor<float>& y) {
  float* const result = y.Allocate(x.Shape());
  for (int64_t i = 0; i < x.NumberOfElement(); ++i) result[i] = x.Data()[i] + x.Data()[i];
}

}  // namespace

extern "C" [[gnu::visibility("default")]] OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                                       const OrtApiBase* base) {
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  static Ort::CustomOpDomain domain = [] {
    Ort::CustomOpDomain ops("test");
    ops.Add(Ort::Custom::CreateLiteCustomOp("Twice", "CPUExecutionProvider", Twice));
    return ops;
  }();
  return Ort::GetApi().AddCustomOpDomain(options, domain);
}
