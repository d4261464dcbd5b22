add_library(test_support STATIC support.cc)
target_link_libraries(test_support PUBLIC opexpand::opexpand)
opexpand_compile_options(test_support 0)
