opexpand_folder(formats PUBLIC opexpand::infer PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf opexpand_boost)
