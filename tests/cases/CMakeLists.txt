opexpand_tests(cases test_support)
