cmake_minimum_required(VERSION 3.25)
project(neighbours CXX)

find_package(opexpand 0.1 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(spdlog REQUIRED)

add_executable(neighbours program.cc)
target_include_directories(neighbours PRIVATE ${OWN_ORT_INCLUDE_DIR})
target_link_libraries(neighbours PRIVATE opexpand::opexpand spdlog::spdlog fmt::fmt ${OWN_ORT_LIBRARY})
