opexpand_folder(formats PUBLIC opexpand::expander PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf opexpand_boost)
