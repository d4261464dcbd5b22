find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

opexpand_precompiled(test_headers 0 <gmock/gmock.h>)
target_link_libraries(test_headers PRIVATE GTest::gmock_main)

# opexpand_tests(NAME libraries...): builds the current folder's files as one GoogleTest program, NAME_tests.
function(opexpand_tests name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name}_tests ${sources})
  target_link_libraries(${name}_tests PRIVATE ${ARGN} GTest::gmock_main rapidcheck)
  opexpand_compile_options(${name}_tests 0)
  opexpand_reuse_precompiled(${name}_tests test_headers)
  add_test(NAME ${name} COMMAND ${name}_tests --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
