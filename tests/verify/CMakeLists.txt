opexpand_tests(verify test_support)
