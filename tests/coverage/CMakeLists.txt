opexpand_tests(coverage test_support)

# ONNX's node tests come with its Python package. CTest asks for its place, since it may be installed after configuring.
file(CONFIGURE OUTPUT find_node_tests.cmake @ONLY CONTENT [[
execute_process(COMMAND "@OPEXPAND_PYTHON@" -B -c "import onnx; print(onnx.__path__[0])"
                OUTPUT_VARIABLE package OUTPUT_STRIP_TRAILING_WHITESPACE)
set(ENV{ONNX_NODE_TESTS} "${package}/backend/test/data/node")
]])
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/find_node_tests.cmake)
