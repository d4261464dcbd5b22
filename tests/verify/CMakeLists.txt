opexpand_tests(verify test_support)

if(OPEXPAND_PYTHON)
  add_test(NAME mutation WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND ${OPEXPAND_PYTHON} -B tools/mutation_run.py examples/transformer_block.onnxtxt tests/verify/tokens.onnxtxt
                   --tool $<TARGET_FILE:opexpand_cli> --mutants 40 --at-least 1)
endif()
