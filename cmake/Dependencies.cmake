# The libraries that opexpand is built on. environment.yml and requirements.txt pin their versions.
find_package(fmt REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(hwy REQUIRED)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  find_package(xbyak QUIET)  # Without it, fused regions are interpreted.
endif()
find_package(TBB REQUIRED)
find_package(mimalloc QUIET)  # Without it, the program rewrites more slowly.
find_package(miniz REQUIRED)
find_package(libjpeg-turbo 3 CONFIG REQUIRED)
find_package(PNG 1.6 REQUIRED)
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

find_program(OPEXPAND_PYTHON NAMES python3 python REQUIRED DOC "A Python that has the packages of requirements.txt")
execute_process(COMMAND ${OPEXPAND_PYTHON} -c "import sysconfig; print(sysconfig.get_path('platlib'))"
                OUTPUT_VARIABLE python_packages OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_path(OPEXPAND_ONNX_SOURCES onnx/defs/schema.cc PATHS ${python_packages} NO_DEFAULT_PATH REQUIRED
          DOC "The folder that holds onnx/, with ONNX's C++ sources")

# ONNX Runtime is loaded at run time, so only its headers are built on.
find_path(OPEXPAND_ORT_INCLUDE_DIR core/session/onnxruntime_c_api.h PATH_SUFFIXES onnxruntime REQUIRED)
add_library(opexpand_ort_headers INTERFACE IMPORTED)
target_include_directories(opexpand_ort_headers INTERFACE ${OPEXPAND_ORT_INCLUDE_DIR})
file(GLOB packaged_ort ${python_packages}/onnxruntime/capi/libonnxruntime.so.*)
set(OPEXPAND_ORT_LIBRARY "${packaged_ort}" CACHE FILEPATH "The ONNX Runtime that opexpand loads unless it is told another")
