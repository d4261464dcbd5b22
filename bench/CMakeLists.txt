add_executable(opexpand_measure measure.cc)
target_link_libraries(opexpand_measure PRIVATE opexpand::toolkit opexpand::verify TBB::tbb nlohmann_json::nlohmann_json)
opexpand_compile_options(opexpand_measure 1)
