opexpand_folder(verify OPTIMIZE 1 PUBLIC opexpand::executor opexpand::formats opexpand::expander
                PRIVATE onnxruntime::onnxruntime nlohmann_json::nlohmann_json)
