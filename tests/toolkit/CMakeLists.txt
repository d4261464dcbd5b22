opexpand_tests(toolkit test_support)
