if(OPEXPAND_PYTHON)
  add_test(NAME layout COMMAND ${OPEXPAND_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/layout_test.py)
endif()
