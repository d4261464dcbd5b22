add_executable(opexpand_measure_ops measure.cc)
target_link_libraries(opexpand_measure_ops PRIVATE opexpand::opexpand TBB::tbb nlohmann_json::nlohmann_json)
opexpand_compile_options(opexpand_measure_ops 1)

add_executable(opexpand_measure_model measure_model.cc)
target_link_libraries(opexpand_measure_model PRIVATE opexpand::opexpand nlohmann_json::nlohmann_json)
opexpand_compile_options(opexpand_measure_model 1)

if(TARGET opexpand_mpi)
  add_executable(opexpand_measure_collectives collectives.cc)
  target_link_libraries(opexpand_measure_collectives PRIVATE opexpand::opexpand MPI::MPI_C)
  opexpand_compile_options(opexpand_measure_collectives 1)
  add_dependencies(opexpand_measure_collectives opexpand_mpi)
endif()
