opexpand_tests(analysis test_support)
