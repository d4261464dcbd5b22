add_executable(opexpand_measure measure.cc)
target_link_libraries(opexpand_measure PRIVATE opexpand::toolkit opexpand::verify TBB::tbb nlohmann_json::nlohmann_json)
opexpand_compile_options(opexpand_measure 1)

if(TARGET opexpand_mpi)
  add_executable(opexpand_measure_collectives collectives.cc)
  target_link_libraries(opexpand_measure_collectives PRIVATE opexpand::toolkit MPI::MPI_C)
  opexpand_compile_options(opexpand_measure_collectives 1)
endif()
