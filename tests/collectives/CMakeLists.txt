opexpand_tests(collectives test_support)

if(TARGET opexpand_mpi AND OPEXPAND_PYTHON)
  add_test(NAME tensor_parallel_example
           COMMAND ${OPEXPAND_PYTHON} ${PROJECT_SOURCE_DIR}/examples/tensor_parallel_mlp.py --mpiexec ${MPIEXEC_EXECUTABLE}
                   --opexpand $<TARGET_FILE:opexpand_cli> --folder ${CMAKE_CURRENT_BINARY_DIR}/example)
  add_test(NAME mpi_jobs COMMAND ${OPEXPAND_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/jobs_test.py)
  set_tests_properties(mpi_jobs PROPERTIES ENVIRONMENT
                       "MPIEXEC=${MPIEXEC_EXECUTABLE};OPEXPAND=$<TARGET_FILE:opexpand_cli>")
  set_tests_properties(tensor_parallel_example mpi_jobs PROPERTIES TIMEOUT 900)
endif()
