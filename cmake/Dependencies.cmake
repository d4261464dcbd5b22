# The libraries that opexpand is built on. environment.yml pins their versions.
find_package(fmt REQUIRED)
find_package(ONNX 1.22 REQUIRED)
find_package(onnxruntime REQUIRED)
find_package(hwy REQUIRED)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  find_package(xbyak QUIET)  # Without it, fused regions are interpreted.
endif()
find_package(dnnl REQUIRED)
find_package(OpenMP REQUIRED)
find_package(TBB REQUIRED)
find_package(mimalloc QUIET)  # Without it, the program rewrites more slowly.
find_package(CLI11 REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(nlohmann_json REQUIRED)
if(OPEXPAND_USE_MPI)
  find_package(MPI 4.0 COMPONENTS C)
endif()

# A headers-only Boost ships no CMake package.
find_path(OPEXPAND_BOOST_INCLUDE_DIR boost/graph/graph_traits.hpp REQUIRED)
add_library(opexpand_boost INTERFACE IMPORTED)
target_include_directories(opexpand_boost INTERFACE ${OPEXPAND_BOOST_INCLUDE_DIR})
