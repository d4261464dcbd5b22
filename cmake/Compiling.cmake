# How the project's sources are compiled.

# Gives a target the project's warnings and, in release builds and those of no type, an optimisation level. Only
# loops over tensor data gain from more than -O1 or -O2, and the level decides most of the time of a cold build.
function(opexpand_compile_options target level)
  if(OPEXPAND_SANITIZE STREQUAL "address" AND level GREATER 1)
    set(level 1)
  endif()
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-sign-compare -Wno-missing-field-initializers
                         -fno-semantic-interposition $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O${level}>)
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${OPEXPAND_WARNINGS_AS_ERRORS})
  opexpand_instrument(${target})
endfunction()

# Exported, the copies of the standard library's templates that were compiled with little optimisation would replace
# those in libstdc++, ONNX and Protobuf.
function(opexpand_keep_templates_private target)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT OPEXPAND_SANITIZE)
    target_link_options(${target} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/private_symbols.map)
  endif()
endfunction()

# opexpand_precompiled(NAME level headers...): an object library whose precompiled headers others can REUSE_FROM. They must
# have the same level, and agree on position-independent code.
function(opexpand_precompiled name level)
  file(CONFIGURE OUTPUT ${name}.cc CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/${name}.cc)
  target_link_libraries(${name} PRIVATE fmt::fmt)
  target_precompile_headers(${name} PRIVATE <algorithm> <cmath> <deque> <filesystem> <functional> <map> <memory> <optional>
                            <set> <span> <string> <unordered_map> <variant> <vector> ${ARGN})
  opexpand_compile_options(${name} ${level})
endfunction()

# Sanitizers instrument only some targets, and headers can't be shared between those and the others.
function(opexpand_reuse_precompiled target name)
  if(NOT OPEXPAND_SANITIZE AND NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM ${name})
  endif()
endfunction()
