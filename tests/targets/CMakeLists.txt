opexpand_tests(targets test_support)
