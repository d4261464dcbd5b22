if(PROJECT_IS_TOP_LEVEL)
  add_test(NAME package COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DSOURCE=${PROJECT_SOURCE_DIR}
           -DWORK=${CMAKE_CURRENT_BINARY_DIR}/work -DGENERATOR=${CMAKE_GENERATOR} -DCOMPILER=${CMAKE_CXX_COMPILER}
           -DORT_INCLUDE_DIR=${OPEXPAND_ORT_INCLUDE_DIR} -DMPIEXEC=$<$<BOOL:${MPI_FOUND}>:${MPIEXEC_EXECUTABLE}>
           -P ${CMAKE_CURRENT_SOURCE_DIR}/use_package.cmake)
endif()
add_test(NAME manual COMMAND ${OPEXPAND_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/manual_test.py)

# So that the linter knows how to compile them.
file(GLOB_RECURSE examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*.cc manual/*.cc)
add_library(examples OBJECT EXCLUDE_FROM_ALL ${examples})
target_link_libraries(examples PRIVATE opexpand::opexpand)
add_library(neighbours OBJECT EXCLUDE_FROM_ALL neighbours/program.cc)
target_include_directories(neighbours SYSTEM PRIVATE ${PROJECT_SOURCE_DIR}/.env/fmt9/include ${OPEXPAND_ORT_INCLUDE_DIR})
# The linter's Clang rejects fmt 9's own compile-time check of format strings.
target_compile_definitions(neighbours PRIVATE SPDLOG_FMT_EXTERNAL FMT_HEADER_ONLY=1 FMT_CONSTEVAL=)
target_link_libraries(neighbours PRIVATE opexpand::opexpand)
