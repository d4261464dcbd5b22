file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(opexpand_cli ${sources})
add_executable(opexpand::cli ALIAS opexpand_cli)
set_target_properties(opexpand_cli PROPERTIES OUTPUT_NAME opexpand)
target_link_libraries(opexpand_cli PRIVATE opexpand::opexpand CLI11::CLI11 nlohmann_json::nlohmann_json)
opexpand_compile_options(opexpand_cli 0)

# Rewriting a large graph is mostly small allocations, which TBB's allocator serves in half the time. Sanitizers bring
# their own.
if(TARGET TBB::tbbmalloc_proxy AND CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  target_link_libraries(opexpand_cli PRIVATE -Wl,--push-state,--no-as-needed TBB::tbbmalloc_proxy -Wl,--pop-state)
endif()
