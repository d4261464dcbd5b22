# ONNX's node tests come with its Python package.
execute_process(
  COMMAND ${OPEXPAND_PYTHON} -B -c "import onnx; print(onnx.__path__[0])"
  OUTPUT_VARIABLE onnx_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
opexpand_tests(coverage test_support)
# Passed at run time, so that the objects do not depend on where the checkout is.
set_tests_properties(coverage PROPERTIES ENVIRONMENT ONNX_NODE_TESTS=${onnx_package}/backend/test/data/node)
