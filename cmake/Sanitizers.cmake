# OPEXPAND_SANITIZE: "address" instruments everything with AddressSanitizer and UBSan, and under Clang for libFuzzer too;
# "thread" instruments what runs a model with ThreadSanitizer. See docs/testing.md.
if(OPEXPAND_SANITIZE STREQUAL "address")
  # NDEBUG_SANITIZER keeps the layout of Abseil's tables that of the libraries which were built without a sanitizer.
  string(APPEND CMAKE_CXX_FLAGS " -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g1"
                                " -D_GLIBCXX_ASSERTIONS -DNDEBUG_SANITIZER")
elseif(OPEXPAND_SANITIZE STREQUAL "thread")
  add_link_options(-fsanitize=thread)
elseif(OPEXPAND_SANITIZE)
  message(FATAL_ERROR "OPEXPAND_SANITIZE is '${OPEXPAND_SANITIZE}', and should be 'address', 'thread' or empty")
endif()

if(OPEXPAND_SANITIZE STREQUAL "address" AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  set(OPEXPAND_LIBFUZZER ON)
endif()

# Adds the instrumentation that only some targets get.
function(opexpand_instrument target)
  # The fuzzers steer by the code that reads and rewrites. In the kernels' loops, the counters would take most of the time.
  if(OPEXPAND_LIBFUZZER AND target MATCHES "^opexpand_(ir|ops|infer|emitter|target|expander|passes|rules|opsets|formats)$")
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
  # AddressSanitizer's frames leave the stack aligned to 32 bytes, and Clang then puts AVX-512 arguments there as if it
  # were aligned to 64.
  if(OPEXPAND_LIBFUZZER AND target MATCHES "^opexpand_(loops|kernels)$")
    target_compile_options(${target} PRIVATE "SHELL:-mllvm -asan-realign-stack=64")
  endif()
  # Not formats: under ThreadSanitizer, Protobuf's headers lay messages out unlike its library does.
  if(OPEXPAND_SANITIZE STREQUAL "thread" AND target MATCHES "(^opexpand_ir$|loops|kernels|executor|tbb_annotations|planted_race)")
    target_compile_options(${target} PRIVATE -fsanitize=thread -g1 $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
  endif()
endfunction()
