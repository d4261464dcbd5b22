# Written against version 0.1.0. Never edit it.
cmake_minimum_required(VERSION 3.25)
project(released CXX)

find_package(opexpand 0.1 REQUIRED)

add_executable(released program.cc)
target_link_libraries(released PRIVATE opexpand::opexpand opexpand::ir opexpand::infer opexpand::emitter
                      opexpand::expander opexpand::rules opexpand::formats opexpand::kernels opexpand::executor
                      opexpand::verify)
add_custom_command(TARGET released POST_BUILD COMMAND opexpand::cli --version)
