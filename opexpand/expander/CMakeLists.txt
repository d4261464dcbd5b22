opexpand_folder(expander PUBLIC opexpand::emitter PRIVATE tomlplusplus::tomlplusplus)

# Compiles targets/*.toml into the library.
file(GLOB target_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/targets/*.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${target_files})
set(builtin_targets "")
foreach(file IN LISTS target_files)
  cmake_path(GET file STEM LAST_ONLY name)
  file(READ ${file} text)
  string(APPEND builtin_targets "{\"${name}\", R\"toml(${text})toml\"},\n")
endforeach()
file(CONFIGURE OUTPUT builtin_targets.inc CONTENT "@builtin_targets@" @ONLY)
set_source_files_properties(target_file.cc PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
