# opexpand_add_plugin(NAME sources...): builds NAME.so, for `opexpand --plugin`.
function(opexpand_add_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE opexpand::opexpand)
  set_target_properties(${name} PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden)
endfunction()
