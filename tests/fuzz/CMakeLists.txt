add_library(fuzz_entry_points STATIC fuzzers/entry_points.cc)
target_link_libraries(fuzz_entry_points PUBLIC test_support)
opexpand_compile_options(fuzz_entry_points 0)

opexpand_tests(fuzz fuzz_entry_points)

# Only a build with libFuzzer can link the fuzzers. The others have them for the linter.
foreach(name model run text npy target einsum)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL fuzzers/fuzzer.cc)
  target_compile_definitions(fuzz_${name} PRIVATE FUZZER="${name}")
  target_link_libraries(fuzz_${name} PRIVATE fuzz_entry_points -fsanitize=fuzzer)
  opexpand_compile_options(fuzz_${name} 0)
endforeach()

file(GLOB mutator_sources CONFIGURE_DEPENDS mutator/*.cc)
add_library(fuzz_mutator OBJECT EXCLUDE_FROM_ALL ${mutator_sources})
target_link_libraries(fuzz_mutator PUBLIC test_support opexpand_onnx)
opexpand_compile_options(fuzz_mutator 0)
target_link_libraries(fuzz_model PRIVATE fuzz_mutator)
target_link_libraries(fuzz_run PRIVATE fuzz_mutator)

add_executable(fuzz_print_samples EXCLUDE_FROM_ALL fuzzers/print_samples.cc)
target_link_libraries(fuzz_print_samples PRIVATE test_support)
opexpand_compile_options(fuzz_print_samples 0)
