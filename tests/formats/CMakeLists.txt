opexpand_tests(formats test_support ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
