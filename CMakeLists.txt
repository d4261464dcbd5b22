cmake_minimum_required(VERSION 3.25)
file(STRINGS opexpand/toolkit/version.h version REGEX "define")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(opexpand VERSION ${version} LANGUAGES C CXX)

option(OPEXPAND_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(OPEXPAND_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(cmake/Dependencies.cmake)
include(cmake/Folders.cmake)
include(cmake/Plugin.cmake)

# In order of dependency: a folder includes only those before it.
set(OPEXPAND_FOLDERS ir infer emitter expander rules formats kernels executor verify toolkit cli)
foreach(folder IN LISTS OPEXPAND_FOLDERS)
  add_subdirectory(opexpand/${folder})
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Install.cmake)
  add_subdirectory(bench EXCLUDE_FROM_ALL)
endif()

if(OPEXPAND_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
