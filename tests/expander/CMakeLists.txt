opexpand_tests(expander test_support)
