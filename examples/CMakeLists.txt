# A project of its own, built against an installed opexpand. docs/rules.md walks through it.
cmake_minimum_required(VERSION 3.25)
project(opexpand_examples CXX)

find_package(opexpand 0.1 REQUIRED)

opexpand_add_plugin(snake snake/snake.cc)
opexpand_add_plugin(fuse_snake snake/fuse_snake.cc)
opexpand_add_plugin(bessel bessel.cc)

add_executable(build_and_run build_and_run.cc)
target_link_libraries(build_and_run PRIVATE opexpand::opexpand)
