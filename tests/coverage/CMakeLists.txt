opexpand_tests(coverage test_support)

set(node_tests ${PROJECT_BINARY_DIR}/onnx_node_tests)
add_test(NAME write_node_tests COMMAND ${OPEXPAND_PYTHON} -B ${PROJECT_SOURCE_DIR}/tools/node_tests.py ${node_tests})
set_tests_properties(write_node_tests PROPERTIES FIXTURES_SETUP node_tests)
set_tests_properties(coverage PROPERTIES FIXTURES_REQUIRED node_tests ENVIRONMENT ONNX_NODE_TESTS=${node_tests})
