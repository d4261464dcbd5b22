# The extension opexpand._native, on Python's stable ABI. tools/wheel/pack.py puts it into the wheel.
execute_process(COMMAND ${OPEXPAND_PYTHON} -c "import sysconfig; print(sysconfig.get_path('include'))"
                OUTPUT_VARIABLE python_headers OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(opexpand_python MODULE ${sources})
target_include_directories(opexpand_python SYSTEM PRIVATE ${python_headers})
target_compile_definitions(opexpand_python PRIVATE Py_LIMITED_API=0x030A0000 PY_SSIZE_T_CLEAN)
target_link_libraries(opexpand_python PRIVATE opexpand_commands opexpand::opexpand)
opexpand_compile_options(opexpand_python 1)
opexpand_keep_templates_private(opexpand_python)
add_dependencies(opexpand_python opexpand_ort_worker)
set_target_properties(opexpand_python PROPERTIES PREFIX "" OUTPUT_NAME _native.abi3 CXX_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/opexpand BUILD_WITH_INSTALL_RPATH ON
                      INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS opexpand_python LIBRARY DESTINATION lib/opexpand)
