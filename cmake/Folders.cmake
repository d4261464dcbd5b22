# How a source folder becomes a library.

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

# opexpand_folder(NAME [OPTIMIZE level] [PUBLIC libraries...] [PRIVATE libraries...])
# Builds the current folder as the shared library opexpand::NAME. Shared, so that plugins and their host see one copy;
# with no undefined symbols, so that a folder can't call into a higher one.
function(opexpand_folder name)
  cmake_parse_arguments(arg "" "OPTIMIZE" "PUBLIC;PRIVATE" ${ARGN})
  if(NOT DEFINED arg_OPTIMIZE)
    set(arg_OPTIMIZE 2)
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(opexpand_${name} SHARED ${sources})
  add_library(opexpand::${name} ALIAS opexpand_${name})
  target_include_directories(opexpand_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_compile_features(opexpand_${name} PUBLIC cxx_std_20)
  target_link_libraries(opexpand_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  target_link_options(opexpand_${name} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic-functions>)
  if(NOT OPEXPAND_SANITIZE)  # A sanitizer's functions are in the program.
    target_link_options(opexpand_${name} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--no-undefined>)
  endif()
  opexpand_keep_templates_private(opexpand_${name})
  opexpand_compile_options(opexpand_${name} ${arg_OPTIMIZE})
endfunction()
