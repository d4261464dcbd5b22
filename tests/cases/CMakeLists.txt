if(NOT TARGET opexpand::verify)
  return()
endif()
opexpand_tests(cases test_support)
