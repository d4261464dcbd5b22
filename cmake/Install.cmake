# `cmake --install` and CPack. The result stands alone and can be moved: the libraries that opexpand was built on go
# with it, in a folder of their own, where they can't shadow the system's.
include(CMakePackageConfigHelpers)

set(private_libraries lib/opexpand)
set(package_folder lib/cmake/opexpand)

set_target_properties(opexpand_library opexpand_onnx opexpand_ort_worker PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(opexpand_cli PROPERTIES EXPORT_NAME cli INSTALL_RPATH $ORIGIN/../${private_libraries})
# The build tree has the installed layout and search paths. To change them on installing, CMake would pad them with
# empty entries, which make the loader look in the current folder.
set_target_properties(opexpand_library opexpand_onnx opexpand_ort_worker opexpand_cli PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                      INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS opexpand_onnx EXPORT opexpand LIBRARY DESTINATION ${private_libraries})
install(TARGETS opexpand_ort_worker RUNTIME DESTINATION ${private_libraries})
install(TARGETS opexpand_library opexpand_cli EXPORT opexpand RUNTIME_DEPENDENCY_SET dependencies
        RUNTIME DESTINATION bin LIBRARY DESTINATION ${private_libraries}
        INCLUDES DESTINATION include)
install(CODE "if(POLICY CMP0207)\n  cmake_policy(SET CMP0207 NEW)\nendif()")  # Normalise the paths that it finds.
install(RUNTIME_DEPENDENCY_SET dependencies DESTINATION ${private_libraries}
        PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|util|resolv)\\.so"
        POST_EXCLUDE_REGEXES "^(/usr)?/lib(64)?/")

include(cmake/PublicHeaders.cmake)
foreach(header IN LISTS OPEXPAND_PUBLIC_HEADERS)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES opexpand/${header} DESTINATION include/opexpand/${folder})
endforeach()
get_target_property(fmt_headers fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
install(DIRECTORY ${fmt_headers}/fmt DESTINATION include/opexpand/third_party)

install(EXPORT opexpand NAMESPACE opexpand:: FILE opexpandTargets.cmake DESTINATION ${package_folder})
configure_package_config_file(cmake/opexpandConfig.cmake.in opexpandConfig.cmake INSTALL_DESTINATION ${package_folder}
                              PATH_VARS private_libraries)
write_basic_package_version_file(opexpandConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/opexpandConfig.cmake ${PROJECT_BINARY_DIR}/opexpandConfigVersion.cmake
              cmake/Plugin.cmake DESTINATION ${package_folder})
install(FILES LICENSE DESTINATION share/doc/opexpand)
file(GLOB onnx_licences ${OPEXPAND_ONNX_SOURCES}/onnx-*.dist-info/licenses/* ${OPEXPAND_ONNX_SOURCES}/LICENSE)
install(FILES ${onnx_licences} DESTINATION share/doc/opexpand/third_party/onnx)
if(OPEXPAND_ORT_LIBRARY)
  file(REAL_PATH ${OPEXPAND_ORT_LIBRARY} ort)
  install(FILES ${ort} DESTINATION ${private_libraries} RENAME libopexpand_ort.so)
  cmake_path(GET ort PARENT_PATH ort)
  install(FILES ${ort}/../LICENSE ${ort}/../ThirdPartyNotices.txt DESTINATION share/doc/opexpand/third_party/onnxruntime OPTIONAL)
endif()
find_path(OPEXPAND_CONDA_RECORDS history PATHS ${fmt_headers}/../conda-meta NO_DEFAULT_PATH)
if(OPEXPAND_CONDA_RECORDS)
  install(CODE "set(conda_records [[${OPEXPAND_CONDA_RECORDS}]])")
  install(SCRIPT cmake/InstallLicenses.cmake)
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
include(CPack)
