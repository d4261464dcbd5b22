opexpand_folder(formats PUBLIC opexpand::expander PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf opexpand_boost)
# Boost.Graph's writer is slow to optimise, and Graphviz takes the time anyway.
set_source_files_properties(graphviz.cc PROPERTIES COMPILE_OPTIONS -O0)
