# The library starts this program, and loads ONNX Runtime, from its own folder.
set(folder ${PROJECT_BINARY_DIR}/lib/opexpand)
add_executable(opexpand_ort_worker main.cc)
target_link_libraries(opexpand_ort_worker PRIVATE opexpand::opexpand)
opexpand_compile_options(opexpand_ort_worker 0)
set_target_properties(opexpand_ort_worker PROPERTIES OUTPUT_NAME opexpand-ort RUNTIME_OUTPUT_DIRECTORY ${folder})
add_dependencies(opexpand_cli opexpand_ort_worker)

set_target_properties(opexpand_library opexpand_onnx PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
if(OPEXPAND_ORT_LIBRARY)
  file(MAKE_DIRECTORY ${folder})
  # Under its own name, a program that links another ONNX Runtime would find this one on its search path.
  file(CREATE_LINK ${OPEXPAND_ORT_LIBRARY} ${folder}/libopexpand_ort.so SYMBOLIC)
endif()
