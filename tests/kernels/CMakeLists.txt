opexpand_tests(kernels opexpand::opexpand hwy::hwy TBB::tbb)
if(NOT xbyak_FOUND)
  set_source_files_properties(machine_code_test.cc PROPERTIES HEADER_FILE_ONLY ON)
endif()
