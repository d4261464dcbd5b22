# The transport between ranks, which world.cc loads under mpiexec. Nothing links to it.
add_library(opexpand_mpi MODULE mpi_transport.cc)
target_link_libraries(opexpand_mpi PRIVATE opexpand::opexpand MPI::MPI_C)
opexpand_compile_options(opexpand_mpi 2)
add_dependencies(opexpand_cli opexpand_mpi)

# MPI itself is not installed with it: it must be the one that the site's mpiexec belongs to.
set_target_properties(opexpand_mpi PROPERTIES INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/opexpand)
install(TARGETS opexpand_mpi LIBRARY DESTINATION lib/opexpand)
