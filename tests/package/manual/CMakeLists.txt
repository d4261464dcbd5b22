cmake_minimum_required(VERSION 3.25)
project(manual CXX)

find_package(opexpand 0.1 REQUIRED)

add_executable(manual program.cc)
target_link_libraries(manual PRIVATE opexpand::opexpand)
