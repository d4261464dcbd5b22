# What ThreadSanitizer needs to follow TBB. Other builds have these targets for the linter.
add_library(tbb_annotations OBJECT EXCLUDE_FROM_ALL tbb_annotations.cc)
target_link_libraries(tbb_annotations PUBLIC TBB::tbb ${CMAKE_DL_LIBS})
opexpand_compile_options(tbb_annotations 0)

add_executable(planted_race EXCLUDE_FROM_ALL planted_race.cc)
target_link_libraries(planted_race PRIVATE opexpand::opexpand tbb_annotations)
opexpand_compile_options(planted_race 0)

if(OPEXPAND_SANITIZE STREQUAL "thread")
  target_link_libraries(executor_tests PRIVATE tbb_annotations)
  target_link_libraries(kernels_tests PRIVATE tbb_annotations)
  add_test(NAME planted_race COMMAND planted_race)
  set_tests_properties(planted_race PROPERTIES PASS_REGULAR_EXPRESSION "SUMMARY: ThreadSanitizer: data race[^\n]*planted_race.cc")
endif()
