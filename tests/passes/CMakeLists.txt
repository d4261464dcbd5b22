opexpand_tests(passes test_support)
